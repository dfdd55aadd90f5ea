// The form that shapes the question: its time, the position, the filters and the method.

import { $, button, choose, element } from "./dom.js";
import { parsePosition } from "./position.js";
import { Problem } from "./service.js";

const FILTERS = ["within_km", "elsewhere", "category", "exclude_category", "among", "exclude"];
const FOLDED = [...FILTERS, "position", "likes", "new_share", "method"];
const form = $("options"), fold = form.querySelector("details");
export const fields = form.elements;
/** For each field that takes many values, the row of those that were added. */
const chips = new Map();
let onChange;

export const labelOf = (name) => fields.namedItem(name)?.labels?.[0]?.querySelector("span").textContent;
export const isTimed = () => fields.question.value === "at-time";
/** It is empty unless the question has one. */
export const timeAsked = () => (isTimed() ? fields.at.value : "");

/** Calls `listener` with a field's name whenever the form asks for something else. */
export function watchOptions(listener) {
  onChange = listener;
  for (const input of form.querySelectorAll("[data-many]")) {
    chips.set(input.name, element("div", "chips"));
    input.labels[0].after(chips.get(input.name));
  }
  form.onchange = ({ target }) => {
    if (chips.has(target.name)) addChip(target);
    onChange(target.name);
  };
}

function addChip(input) {
  const value = input.value.trim();
  input.value = "";
  if (!value || valueOf(input.name)?.includes(value)) return;
  const chip = button("", () => {
    input.focus();
    chip.remove();
    onChange(input.name);
  }, `${value} ×`);
  chips.get(input.name).append(Object.assign(chip, { value, ariaLabel: `Remove ${value}` }));
}

export function clearFilters() {
  for (const name of FILTERS) {
    Object.assign(fields[name], fields[name].type === "checkbox" ? { checked: false } : { value: "" });
    chips.get(name)?.replaceChildren();
  }
  if (fields.question.value === "new") fields.question.value = "next";
}

/** The fields that are not as the form starts, as pairs of a name and a text. */
export function formAsParameters() {
  const textsOf = (name) => (fields[name].type === "number" ? [fields[name].value] : [valueOf(name) || []].flat());
  return [
    ...(fields.question.value === "next" ? [] : [["question", fields.question.value]]),
    ...[...(isTimed() ? ["at"] : []), ...FOLDED, "k"].flatMap((name) => textsOf(name)
      .filter((text) => text && text !== fields[name].defaultValue).map((text) => [name, text])),
  ];
}

/** The reverse of `formAsParameters`. Returns those that no field takes, as they were written. */
export function setForm(parameters) {
  form.reset();
  choose(fields.method, "");
  for (const row of chips.values()) row.replaceChildren();
  return [...parameters].filter(([name, text]) => !setField(name, text)).map((pair) => `'${pair.join("=")}'`);
}

function setField(name, text) {
  if (![...FOLDED, "question", "at", "k"].includes(name)) return false;
  const field = fields[name];
  if (field.type === "checkbox") return (field.checked = text === "true") || text === "false";
  if (name === "method") choose(field, text);
  else field.value = text;
  const isTaken = name === "question" ? field.value === text : Boolean(field.value) || !text;
  if (chips.has(name)) addChip(field);
  return isTaken;
}

export function foldAway() {
  if (fold.contains(document.activeElement)) fold.querySelector("summary").focus();
  fold.open = false;
}

/** Shows the fields that the question needs, how many others are set, and the one that is at fault, if any. */
export function showOptions(atFault) {
  for (const field of fields) field.ariaInvalid = field.name === atFault ? "true" : null;
  fold.open ||= Boolean(fold.querySelector("[aria-invalid]"));
  const count = FOLDED.filter(valueOf).length;
  $("active").textContent = count ? `(${count} set)` : "";
  $("at-label").hidden = !isTimed();
}

/** The filters that are on, in the form's own words. */
export function filtersInWords() {
  const worded = (name) => labelOf(name) + (valueOf(name) === true ? "" : `: ${[valueOf(name)].flat().join(", ")}`);
  return [...(fields.question.value === "new" ? ["Somewhere new"] : []), ...FILTERS.filter(valueOf).map(worded)];
}

/** The form as a request's fields. `last` is the visit that the question follows, if there is one. */
export function requestFields(last) {
  checkNumbers();
  if (isTimed() && !fields.at.value) throw new Problem("Give a date and a time.", { field: "at" });
  const given = [...FILTERS, "likes", "k", "method"].filter(valueOf).map((name) => [name, valueOf(name)]);
  const position = chosenPosition(), near = position ?? (last?.latitude !== undefined && [last.latitude, last.longitude]);
  if (valueOf("within_km") && !near) {
    throw new Problem("There is no visit to measure from, so choose where the user is.", { field: "within_km" });
  }
  return {
    ...Object.fromEntries(given),
    ...(fields.question.value === "new" && { new: true }),
    ...(isTimed() && { at: fields.at.value }),
    ...(position && { position }),
    ...(valueOf("within_km") && { near }),
    ...(valueOf("new_share") && { new_share: valueOf("new_share") / 100 }),
  };
}

export function listLength() {
  checkNumbers();
  return valueOf("k");
}

function checkNumbers() {
  const invalid = [...fields].find((field) => field.type === "number" && !field.validity.valid);
  if (invalid) throw new Problem(invalid.validationMessage, { field: invalid.name });
}

function chosenPosition() {
  if (!valueOf("position")) return null;
  const position = parsePosition(valueOf("position"));
  if (position) return position;
  throw new Problem("Write a latitude and a longitude, such as 40.758, -73.985 or 40.758N 73.985W.", { field: "position" });
}

/** Something false if the field is not set. */
function valueOf(name) {
  const field = fields[name], added = [...chips.get(name)?.children ?? []].map((chip) => chip.value);
  if (chips.has(name)) return added.length ? added : null;
  if (field.type === "checkbox") return field.checked;
  return field.type === "number" ? field.valueAsNumber : field.value.trim();
}
