// The list of ids, for someone who knows none.

import { $, button, element } from "./dom.js";

const LISTED_USERS = 20;

export class UserList {
  #request = new AbortController();

  /** `fetchIds(query, signal)` asks the service, and `onPick` is given the id that was chosen. */
  constructor(fetchIds, onPick) {
    Object.assign(this, { fetchIds, onPick });
    $("browse").onclick = () => ($("users").hidden ? this.#open("") : this.close());
    $("user").oninput = () => this.#open($("user").value.trim());
  }

  close() {
    this.#request.abort();
    this.#show();
    $("users").hidden = true;
    $("browse").ariaExpanded = "false";
  }

  async #open(prefix, after = "") {
    this.#request.abort();
    const { signal } = this.#request = new AbortController();
    $("users").hidden = false;
    $("browse").ariaExpanded = "true";
    this.#show(element("small", "waiting", "Looking for users"));
    try {
      const ids = await this.fetchIds(new URLSearchParams({ prefix, after }), signal);
      this.#show(
        ...ids.map((id) => button("", () => ($("browse").focus(), this.onPick(id)), id)),
        ids.length ? "" : element("small", "", after ? "There are no more." : "No id starts like that."),
        ids.length < LISTED_USERS ? "" : button("more", () => this.#open(prefix, ids.at(-1)), "More…"),
      );
    } catch (problem) {
      if (!signal.aborted) this.#show(element("small", "", problem.message));
    }
  }

  #show(...children) {
    if ($("users").contains(document.activeElement)) $("browse").focus();
    $("users").replaceChildren(...children);
  }
}
