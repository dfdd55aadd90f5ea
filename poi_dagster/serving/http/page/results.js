// The list of suggestions, the method's texts, the visits, and what went wrong.

import { $, button, element } from "./dom.js";
import { counted, nameOf, percent, placeLabel, worded } from "./words.js";

const WRITERS = { rules: "the rules", llm: "the chat model", adapter: "the trained model" };

/** Takes the last answer off the screen, so that it never stands under a new selection. */
export function showWaiting(user, hasImagined) {
  // What has the focus is about to go. From the title, the next Tab reaches the new first row.
  if (document.activeElement.closest("#results, .leaflet-pane")) $("title").focus();
  $("title").textContent = user === undefined ? "Suggestions" : `Suggestions for ${user ?? "someone new"}`;
  for (const id of ["suggestions", "rest", "visits"]) $(id).replaceChildren();
  for (const id of ["problem", "short", "texts"]) $(id).hidden = true;
  $("visits-title").textContent = "Latest visits";
  $("undo").hidden = !hasImagined;
  setStatus("Waiting for the answer", true);
}

export function showProblem(message, mayPass) {
  setStatus("");
  $("problem").hidden = false;
  $("problem").firstChild.textContent = mayPass ? `${message} The page keeps trying.` : message;
  $("retry").hidden = !mayPass;
}

/** `before` is the time that was asked about, if one was. */
export function showVisits(visits, before) {
  if (before) $("visits-title").textContent = `Visits before ${worded(before)}`;
  const items = visits.toReversed().map((visit) => element(
    "li", visit.isImagined ? "imagined" : "",
    placeLabel(visit),
    element("small", "", `${visit.isImagined ? "imagined, " : ""}${worded(visit.time)}`),
  ));
  $("visits").replaceChildren(...(items.length ? items : [element("li", "quiet", "There are none.")]));
}

/** `onPoint` is given a row's index, or null once none is pointed at. `onLocate` is too, and `onGo` the row. */
export function showSuggestions(rows, { onPoint, onLocate, onGo }) {
  const [first] = rows;
  setStatus(first?.earliest
    ? `80% likely between ${worded(first.earliest)} and ${worded(first.latest)}.`
    : "");
  $("suggestions").replaceChildren(...rows.map((row, index) => {
    const place = button(
      "place", () => onLocate(index),
      element("span", "rank", String(row.rank)), placeLabel(row), element("span", "", percent(row.probability)),
      row.expected_time ? element("small", "when", `Around ${worded(row.expected_time)}`) : "",
      element("small", "", row.reason),
    );
    const go = Object.assign(button("go", () => onGo(row), "Go"), { ariaLabel: `Go to ${nameOf(row)}` });
    const item = element("li", "", place, go);
    for (const type of ["mousemove", "focusin"]) item.addEventListener(type, () => onPoint(index));
    item.addEventListener("focusout", () => onPoint(null));
    return item;
  }));
  if (!first) return;
  const left = Math.max(0, 1 - rows.reduce((sum, row) => sum + row.probability, 0));
  $("rest").textContent = `None of these: ${percent(left)}. Method: ${first.method}.`;
  if (first.context) showTexts(first.method, first.context);
}

export function pointAtRow(index, shouldScroll) {
  [...$("suggestions").children].forEach((item, other) => item.classList.toggle("pointed", other === index));
  if (shouldScroll) $("suggestions").children[index].scrollIntoView({ block: "nearest" });
}

/** Says why there are `count` places, which is fewer than were asked for. */
export function showShortList(count, filters) {
  const places = count ? `Only ${counted(count, "place")}` : "No place";
  $("short").firstChild.textContent = filters.length
    ? `${places} can be offered with these filters. ${filters.join(". ")}.`
    : `${places} can be offered. The city's others are private or closed, if it has any.`;
  $("short").hidden = false;
  $("unfilter").hidden = !filters.length;
}

/** Each value of `context` is a text with its writer, or a list. */
function showTexts(method, context) {
  $("texts").querySelector("summary").textContent = `What ${method} worked from`;
  $("texts").querySelector("dl").replaceChildren(...Object.entries(context).flatMap(([title, value]) => [
    element(
      "dt", "", title.replaceAll("_", " "),
      value?.text ? element("small", "", `, written by ${WRITERS[value.writer] ?? value.writer}`) : "",
    ),
    element("dd", "", (Array.isArray(value) ? value.join("; ") : String(value?.text ?? value ?? "")) || "None."),
  ]));
  $("texts").hidden = false;
}

function setStatus(text, isWaiting = false) {
  Object.assign($("status"), { textContent: text, className: isWaiting ? "waiting" : "" });
  $("suggestions").ariaBusy = String(isWaiting);
}
