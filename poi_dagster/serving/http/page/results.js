// The list of suggestions, the method's texts, the visits, and what went wrong.

import { $, button, element } from "./dom.js";
import { counted, nameOf, percent, placeLabel, worded } from "./words.js";

const WRITERS = { rules: "the rules", llm: "the chat model", adapter: "the trained model" };

/** Takes the last answer off the screen, so that it never stands under a new selection. */
export function showWaiting(title, isOfSimilar, imaginedCount) {
  // What has the focus is about to go. From the title, the next Tab reaches the new first row.
  if (document.activeElement.closest(`#results, #problem, .leaflet-pane${imaginedCount ? "" : ", #imagined"}`)) $("title").focus();
  $("title").textContent = title;
  for (const id of ["suggestions", "notes", "rest", "visits"]) $(id).replaceChildren();
  for (const id of ["problem", "short", "texts"]) $(id).hidden = true;
  $("back").hidden = $("like-legend").hidden = !isOfSimilar;
  $("here-legend").hidden = isOfSimilar;
  $("visits-title").textContent = "Latest visits";
  $("imagined").hidden = !imaginedCount;
  $("imagined").firstChild.textContent = `${counted(imaginedCount, "imagined visit")}, not stored`;
  setStatus("Waiting for the answer", true);
}

export function showProblem(message, mayPass) {
  setStatus("No answer. The red bar says why.");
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

/** `onPoint` is given a row's index, or null once none is pointed at. `onLocate` is too, and the others the row. */
export function showRows(rows, { onPoint, onLocate, onGo, onLike, onDismiss }) {
  $("suggestions").replaceChildren(...rows.map((row, index) => {
    const place = button(
      "place", () => onLocate(index),
      element("span", "rank", String(row.rank)), placeLabel(row),
      element("span", "", "probability" in row ? percent(row.probability) : ""),
      row.expected_time ? element("small", "when", `Around ${worded(row.expected_time)}`) : "",
      element("small", "", row.reason),
    );
    const action = (className, onClick, text, ariaLabel) => Object.assign(button(className, () => onClick(row), text), { ariaLabel });
    const item = element("li", "", place, element(
      "div", "actions",
      action("go", onGo, "Go", `Go to ${nameOf(row)}`),
      action("like", onLike, "More like this", `More like this: ${nameOf(row)}`),
      onDismiss ? action("dismiss", onDismiss, "Dismiss…", `Dismiss ${nameOf(row)}`) : "",
    ));
    for (const type of ["mousemove", "focusin"]) item.addEventListener(type, () => onPoint(index));
    item.addEventListener("focusout", () => onPoint(null));
    return item;
  }));
}

export function showSimilar(rows) {
  setStatus(rows.length ? "These are the same for every user, and no filter applies." : "No other place can be offered.");
}

/** What stands around the rows. `shortfall` says why they are not what was asked for, or is empty. */
export function showSuggestions(rows, shortfall, hasFilters) {
  const [first] = rows;
  setStatus(first?.earliest
    ? `80% likely between ${worded(first.earliest)} and ${worded(first.latest)}.`
    : "");
  $("short").firstChild.textContent = shortfall;
  [$("short").hidden, $("unfilter").hidden] = [!shortfall, !hasFilters];
  if (!first) return;
  const left = Math.max(0, 1 - rows.reduce((sum, row) => sum + row.probability, 0));
  $("rest").textContent = `None of these: ${percent(left)}. Method: ${first.method}, release ${first.release}.`;
  if (first.context) showTexts(first.method, first.context);
}

export function pointAtRow(index, shouldScroll) {
  [...$("suggestions").children].forEach((item, other) => item.classList.toggle("pointed", other === index));
  if (shouldScroll) $("suggestions").children[index].scrollIntoView({ block: "nearest" });
}

export function showNotes(notes) {
  $("notes").replaceChildren(...notes.map((note) => element("li", "", note)));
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
