// The view in the address. It stands after the #, which a browser sends to no server.

import { formAsParameters, setForm } from "./options.js";

const VISIT = /^(\d{4}-\d\d-\d\dT\d\d:\d\d[\d:.+Z-]*) (.+)$/s;

/** Sets the form. Returns the rest of the view, and the parts of the address that could not be used. */
export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = {
    city: given.get("city") ?? "",
    user: given.has("user") ? given.get("user") || null : undefined,
    likeId: given.get("like") || null,
    imagined: [],
  };
  for (const text of given.getAll("went")) {
    const [, time, poi_id] = VISIT.exec(text) ?? [];
    if (!Date.parse(time)) continue;
    view.imagined.push({ poi_id, time, isImagined: true });
    given.delete("went", text);
  }
  for (const name of ["city", "user", "like"]) given.delete(name);
  return { ...view, unused: setForm(given) };
}

/** Another city, user or list is a step that the browser's Back button takes back. */
export function writeAddress({ city, user, likeId, imagined }) {
  const old = new URLSearchParams(location.hash.slice(1)), now = new URLSearchParams([
    ...(city ? [["city", city]] : []),
    ...(user === undefined ? [] : [["user", user ?? ""]]),
    ...(likeId ? [["like", likeId]] : []),
    ...formAsParameters(),
    ...imagined.map(({ time, poi_id }) => ["went", `${time} ${poi_id}`]),
  ]);
  const isStep = old.has("user") && ["city", "user", "like"].some((name) => old.get(name) !== now.get(name));
  if (`${old}` !== `${now}`) history[isStep ? "pushState" : "replaceState"](null, "", `#${now}`);
}
