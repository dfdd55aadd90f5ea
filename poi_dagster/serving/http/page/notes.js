// Says where an answer is not what the form seems to ask for.

import { filtersInWords, labelOf } from "./options.js";
import { counted, worded } from "./words.js";

const isNew = (row) => row.reason_facts.some(({ kind }) => kind === "new" || kind === "no_history");
const wordsOf = (text) => ` ${text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "")} `.replace(/[\p{P}\p{Z}]+/gu, " ");

/** Why the list is shorter than `request` asked, or has fewer new places. It is empty if neither is so. */
export function shortfall(request, rows) {
  const filters = filtersInWords(), fresh = rows.filter(isNew).length, share = request.new_share ?? 0;
  const isShort = rows.length < request.k, lacksNew = fresh < share * rows.length - 1e-9;
  if (!isShort && !lacksNew) return "";
  const places = only(rows.length, "place"), newPlaces = only(fresh, "new place");
  const offered = isShort && lacksNew ? `${places}, and ${newPlaces.toLowerCase()},` : isShort ? places : newPlaces;
  const cause = filters.length
    ? ` with these filters. ${filters.join(". ")}`
    : ". The city's others are private, closed, dismissed or of a withheld kind, if it has any";
  return `${lacksNew ? `The share of ${Math.round(100 * share)}% new places cannot be met. ` : ""}${offered} can be offered${cause}.`;
}

const only = (count, noun) => (count ? `Only ${counted(count, noun)}` : `No ${noun}`);

/** The service lets these pass, since an app may send one list to many cities. Here they are likely to be slips. */
export function unmatched(request, places, categories) {
  const kinds = [...new Set([...categories, ...[...places.values()].map((place) => place.category)])].map(wordsOf);
  const lacking = (names, isKnown, words) => names.flatMap((name) => (request[name] ?? [])
    .filter((value) => !isKnown(value)).map((value) => `${labelOf(name)}: ${words} '${value}'.`));
  return [
    ...lacking(["exclude_category", "likes"], (name) => kinds.some((kind) => kind.includes(wordsOf(name))), "no place has the category"),
    ...lacking(["among", "exclude"], (id) => places.has(id), "no place on the map has the id"),
  ];
}

/** For the visits that come after the time which was asked about, oldest first. */
export function notCounted(visits) {
  return [false, true].flatMap((isImagined) => {
    const last = visits.findLast((visit) => Boolean(visit.isImagined) === isImagined);
    const what = isImagined ? "Imagined visits" : "Real check-ins";
    return last ? [`${what} from this time on do not count. The latest is on ${worded(last.time)}.`] : [];
  });
}
