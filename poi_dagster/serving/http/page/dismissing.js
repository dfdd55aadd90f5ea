// The one thing that the page stores: that a real user has dismissed a place, or no longer has.

import { $, button, element, once } from "./dom.js";
import { placeLabel } from "./words.js";

const WORDS = {
  dismissed: ["Dismiss", "This is stored, as if the user had dismissed it in your app. The place leaves their real lists until it is brought back."],
  cleared: ["Bring back", "This is stored, even if the user dismissed it themselves. The place can be in their real lists again."],
};

/** Asks first, and then calls `send` and `onStored`. The dialog stays until that has worked, or is called off. */
export function confirmFeedback(kind, place, user, send, onStored) {
  const [verb, effect] = WORDS[kind], dialog = $("confirm"), fault = dialog.querySelector(".fault");
  dialog.querySelector("h2").textContent = `${verb} for ${user}?`;
  dialog.querySelector(".what").replaceChildren(placeLabel(place));
  dialog.querySelector(".effect").textContent = effect;
  fault.replaceChildren();
  $("store").textContent = `${verb} and store`;
  $("store").onclick = once(async () => {
    $("store").disabled = $("cancel").disabled = true;
    try {
      await send();
      dialog.close();
      onStored();
    } catch (problem) {
      const text = problem.mayPass ? `${problem.message} It may not be stored; trying again is safe.` : `It was not stored. ${problem.message}`;
      fault.replaceChildren(Object.assign(element("span", "", text), { role: "alert" }));
      if (!dialog.open) dialog.showModal();
    }
    $("store").disabled = $("cancel").disabled = false;
  });
  $("cancel").onclick = once(() => dialog.close());
  dialog.showModal();
}

export function showDismissed(places, onBringBack) {
  $("dismissed").hidden = !places.length;
  $("dismissed").querySelector("ol").replaceChildren(...places.map((place) => element(
    "li", "", placeLabel(place), button("", () => onBringBack(place), "Bring back"),
  )));
}
