// The form that shapes the question: its time, the position, the filters and the method.

import { $, button, element } from "./dom.js";
import { Problem } from "./service.js";

const FILTERS = ["within_km", "elsewhere", "category", "exclude_category", "among", "exclude"];
const form = $("options");
export const fields = form.elements;
/** For each field that takes many values, the row of those that were added. */
const chips = new Map();

export const labelOf = (name) => fields[name]?.labels?.[0].querySelector("span").textContent;
export const isTimed = () => fields.question.value === "at-time";

/** Calls `onChange` whenever the form asks for something else. */
export function watchOptions(onChange) {
  for (const input of form.querySelectorAll("[data-many]")) {
    chips.set(input.name, element("div", "chips"));
    input.labels[0].after(chips.get(input.name));
  }
  form.onchange = ({ target }) => {
    if (chips.has(target.name)) addChip(target, onChange);
    onChange();
  };
}

function addChip(input, onRemove) {
  const value = input.value.trim();
  input.value = "";
  if (!value || valueOf(input.name)?.includes(value)) return;
  const chip = button("", () => {
    input.focus();
    chip.remove();
    onRemove();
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

export function resetOptions() {
  form.reset();
  for (const row of chips.values()) row.replaceChildren();
}

/** Shows the fields that the question needs, and how many others are set. */
export function showOptions() {
  const count = [...FILTERS, "position", "likes", "new_share", "method"].filter(valueOf).length;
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
  const invalid = [...fields].find((field) => field.type === "number" && !field.validity.valid);
  if (invalid) throw new Problem(invalid.validationMessage, { field: invalid.name });
  if (isTimed() && !fields.at.value) throw new Problem("Give a date and a time.", { field: "at" });
  const given = [...FILTERS, "likes", "k", "method"].filter(valueOf).map((name) => [name, valueOf(name)]);
  const position = chosenPosition(), near = position ?? (last && [last.latitude, last.longitude]);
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

function chosenPosition() {
  if (!valueOf("position")) return null;
  const numbers = valueOf("position").split(/\s*,\s*|\s+/).map(parseFloat);
  if (numbers.length === 2 && Math.abs(numbers[0]) <= 90 && Math.abs(numbers[1]) <= 180) return numbers;
  throw new Problem("Write a latitude and a longitude, such as 40.758, -73.985.", { field: "position" });
}

/** Something false if the field is not set. */
function valueOf(name) {
  const field = fields[name], added = [...chips.get(name)?.children ?? []].map((chip) => chip.value);
  if (chips.has(name)) return added.length ? added : null;
  if (field.type === "checkbox") return field.checked;
  return field.type === "number" ? field.valueAsNumber : field.value.trim();
}
