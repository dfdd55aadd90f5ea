// The one thing that the page stores: that a real user has dismissed a place, or no longer has.

import { $, button, element, once } from "./dom.js";
import { nameOf, placeLabel } from "./words.js";

const WORDS = {
  dismissed: {
    verb: "Dismiss",
    effect: "This is stored, as if the user had dismissed it in your app. The place leaves their real lists until it is brought back.",
    done: "is dismissed",
  },
  cleared: {
    verb: "Bring back",
    effect: "This is stored, even if the user dismissed it themselves. The place can be in their real lists again.",
    done: "is brought back",
  },
};

/** Asks first, and then calls `send` and `onStored`. The dialog stays until that has worked, or is called off. */
export function confirmFeedback(kind, place, user, send, onStored) {
  const { verb, effect, done } = WORDS[kind], dialog = $("confirm"), fault = dialog.querySelector(".fault");
  dialog.querySelector("h2").textContent = `${verb} this place for ${user}?`;
  dialog.querySelector(".what").replaceChildren(placeLabel(place));
  dialog.querySelector(".effect").textContent = effect;
  fault.replaceChildren();
  $("store").textContent = `${verb} and store`;
  $("store").onclick = once(async () => {
    $("store").disabled = $("cancel").disabled = true;
    try {
      if ((await send()).forgotten) throw new Error("The user has been forgotten.");
      dialog.close();
      onStored();
      $("stored").textContent = `Stored: ${nameOf(place)} ${done} for ${user}.`;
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
