// Every text from the service goes in through `element` or as `textContent`, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function button(className, onClick, ...children) {
  return Object.assign(element("button", className, ...children), { type: "button", onclick: once(onClick) });
}

/** A handler that ignores the second click of a double click, which may land on a button that has just appeared. */
export const once = (onClick) => (event) => {
  if (event.detail < 2) onClick();
};

/** Keeps an open list open if nothing has changed. A choice that is no longer offered stays, to be refused by name. */
export function setOptions(list, values, anyText) {
  const chosen = list.value, offered = chosen && !values.includes(chosen) ? [...values, chosen] : values;
  const options = [...(anyText ? [new Option(anyText, "")] : []), ...offered.map((value) => new Option(value, value))];
  const textsOf = (some) => JSON.stringify([...some].map((option) => option.text));
  if (textsOf(options) === textsOf(list.options)) return;
  list.replaceChildren(...options);
  if (chosen) list.value = chosen;
}

/** Chooses the value, offered or not. */
export function choose(list, value) {
  if (![...list.options].some((option) => option.value === value)) list.append(new Option(value, value));
  list.value = value;
}
