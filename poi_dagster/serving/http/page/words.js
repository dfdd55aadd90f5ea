// How places, times and numbers are written. Times stay on the user's wall clock, whatever the browser's zone is.

import { element } from "./dom.js";

export const nameOf = (place) => place.name || place.category || place.poi_id;

/** The name and, since many places share theirs, the id. */
export const placeLabel = (place) => element(
  "span", "label", element("b", "", nameOf(place)), " ", element("small", "", nameOf(place) === place.poi_id ? "" : place.poi_id),
);

export const percent = (share) => (share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** The time without its zone, as a Date to be read in UTC. */
export const wallClock = (time) => new Date(`${time.slice(0, 19)}Z`);
export const later = (time, hours) => new Date(+wallClock(time) + hours * 3600_000).toISOString().slice(0, 16);

export const worded = (time) => wallClock(time).toLocaleString("en-GB", {
  timeZone: "UTC", weekday: "short", day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit",
}).replaceAll(",", "");
