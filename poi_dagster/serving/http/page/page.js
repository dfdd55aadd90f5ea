// Every text from the service goes in as `textContent` or a value, never as markup.

import { CityMap } from "./map.js";

const SHOWN_VISITS = 8;
const $ = (id) => document.getElementById(id);
const nameOf = (place) => place.name || (place.category ? `${place.category} (${place.poi_id})` : place.poi_id);
const map = new CityMap($("map"), (place) => attempt(() => goTo(place)), nameOf);

let key = "", cities = [], latestAsk = 0;
/** The story: a user's stored visits, if there is a user, then the ones chosen here. */
let user = null, stored = [], imagined = [];
let expectedTime = null;

async function call(path, body) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  const answer = await response.json();
  $("key-form").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(key ? "That is not the key." : "This service needs its API key.");
  if (!response.ok) throw new Error(answer.detail.map(({ loc, msg }) => [...loc.slice(1, 2), msg].join(": ")).join(" "));
  return answer;
}

const inCity = (path, body) => call(`cities/${$("city").value}/${path}`, body);

async function attempt(work) {
  $("error").hidden = true;
  try {
    await work();
  } catch (error) {
    Object.assign($("error"), { textContent: error.message, hidden: false });
  }
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function fill(list, values, anyText) {
  list.replaceChildren(...(anyText ? [new Option(anyText, "")] : []), ...values.map((value) => new Option(value, value)));
}

// Times stay on the user's wall clock, whatever the browser's zone is.
const wallClock = (time, hoursOn = 0) => new Date(Date.parse(`${time.slice(0, 16)}Z`) + hoursOn * 3600_000);
const later = (time, hours) => wallClock(time, hours).toISOString().slice(0, 16);
const worded = (time) => wallClock(time).toLocaleString("en-GB", {
  timeZone: "UTC", weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit",
});
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const city = () => cities.find((facts) => facts.city === $("city").value);
const story = () => [...stored, ...imagined];
const question = () => $("options").elements.question.value;

async function start() {
  ({ cities, tiles: map.tiles } = await call("cities"));
  if (!cities.length) throw new Error("No city has a release yet. Build one with `poi run`.");
  fill($("city"), cities.map((facts) => facts.city));
  await openCity();
}

async function openCity() {
  const { users, checkins, release, methods, synthetic } = city();
  $("facts").textContent = `${synthetic ? "Synthetic: " : ""}${users.toLocaleString("en")} users, ` +
    `${checkins.toLocaleString("en")} check-ins, release ${release}`;
  $("options").reset();
  map.places = await inCity("places");
  fill($("method"), methods, "Best on validation");
  fill($("category"), [...new Set(map.places.map((place) => place.category))].filter(Boolean).sort(), "Any");
  await openUser((await listUsers(""))[0] ?? null);
}

async function listUsers(prefix) {
  const ids = await inCity(`users?prefix=${encodeURIComponent(prefix)}`);
  fill($("users"), ids);
  return ids;
}

async function openUser(id) {
  stored = id === null ? [] : await inCity(`users/${encodeURIComponent(id)}`);
  [user, imagined, $("user").value] = [id, [], id ?? ""];
  await storyChanged();
}

async function goTo(place) {
  const last = story().at(-1);
  const time = question() === "at-time" ? $("at").value : expectedTime;
  imagined.push({ ...place, time: time || later(last?.time ?? city().latest, 1), isImagined: true });
  await storyChanged();
}

async function storyChanged() {
  expectedTime = null;
  $("at").value = later(story().at(-1)?.time ?? city().latest, 2);
  $("undo").hidden = !imagined.length;
  $("visits").replaceChildren(...story().slice(-SHOWN_VISITS).reverse().map((visit) => element(
    "li", visit.isImagined ? "imagined" : "", element("span", "", nameOf(visit)), element("small", "", worded(visit.time)),
  )));
  await ask();
}

function filters() {
  const ids = (input) => input.value.split(",").map((id) => id.trim()).filter(Boolean);
  const last = story().at(-1), among = ids($("among")), exclude = ids($("exclude"));
  $("within").disabled = !last;
  return {
    ...($("category").value && { category: $("category").value }),
    ...(last && $("within").value && { near: [last.latitude, last.longitude], within_km: Number($("within").value) }),
    ...(among.length && { among }),
    ...(exclude.length && { exclude }),
    ...($("method").value && { method: $("method").value }),
  };
}

async function ask() {
  const number = ++latestAsk, chosen = filters();
  $("at-label").hidden = question() !== "at-time";
  $("active").textContent = Object.keys(chosen).length ? "(on)" : "";
  let rows = null;
  try {
    rows = await inCity("recommendations", {
      user_id: user,
      checkins: imagined.map(({ poi_id, time }) => ({ poi_id, time })),
      k: Number($("k").value),
      new: question() === "new",
      ...(question() === "at-time" && { at: $("at").value }),
      ...chosen,
    });
  } finally {
    if (number === latestAsk) show(rows);
  }
}

/** `rows` is null if the request failed. */
function show(rows) {
  const [first] = rows ?? [];
  expectedTime = first?.expected_time;
  $("when").textContent = expectedTime
    ? `Around ${worded(expectedTime)}; 80% between ${worded(first.earliest)} and ${worded(first.latest)}.` : "";
  $("suggestions").replaceChildren(...(rows ?? []).map((row) => {
    const button = element(
      "button", "", element("span", "rank", String(row.rank)), element("b", "", nameOf(row)),
      element("span", "", percent(row.probability)), element("small", "", row.reason),
    );
    button.onclick = () => attempt(() => goTo(row));
    return element("li", "", button);
  }));
  $("rest").textContent = first
    ? `None of these: ${percent(1 - rows.reduce((sum, row) => sum + row.probability, 0))}. Method: ${first.method}.`
    : rows ? "No place that may be offered meets these filters." : "";
  map.show(story().slice(-SHOWN_VISITS), rows ?? []);
}

function on(id, type, work) {
  $(id).addEventListener(type, (event) => {
    if (type === "submit") event.preventDefault();
    attempt(work);
  });
}

on("key-form", "submit", () => ((key = $("key").value.trim()), start()));
on("city", "change", openCity);
on("user", "input", () => listUsers($("user").value));
on("user-form", "submit", () => openUser($("user").value.trim() || null));
on("restart", "click", () => openUser(null));
on("undo", "click", () => (imagined.pop(), storyChanged()));
on("options", "change", ask);
on("options", "submit", ask);
attempt(start);
