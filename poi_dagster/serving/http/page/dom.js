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

/** Keeps the choice if it is still offered, and an open list open if nothing has changed. */
export function setOptions(list, values, anyText) {
  const options = [...(anyText ? [new Option(anyText, "")] : []), ...values.map((value) => new Option(value, value))];
  const chosen = list.value, valuesOf = (some) => JSON.stringify([...some].map((option) => option.value));
  if (valuesOf(options) === valuesOf(list.options)) return;
  list.replaceChildren(...options);
  if (values.includes(chosen)) list.value = chosen;
}
