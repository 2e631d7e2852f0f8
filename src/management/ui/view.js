// The page that is showing: it keeps its live parts fresh, and reports how actions went.

import { Refusal } from "./api.js";
import { fill, h } from "./dom.js";

const REFRESH_MS = 2000;
/** @type {KeyframeAnimationOptions} */
const FADE = { delay: 5000, duration: 500, fill: "forwards" };

export class View {
  /** @type {(() => Promise<void>)[]} */
  #parts = [];
  #timer = 0;
  #isClosed = false;
  #hasLostTouch = false;
  notice = h("p", { role: "status" });

  /** @param {string[]} names What the route names. @param {string[]} tags The user's.
   * @param {() => void} onLoginRefused */
  constructor(names, tags, onLoginRefused) {
    this.names = names;
    this.tags = tags;
    this.onLoginRefused = onLoginRefused;
  }

  /** @param {string} tag */
  may(tag) {
    return this.tags.includes(tag) || this.tags.includes("administrator");
  }

  /** @param {() => Promise<void>} update */
  live(update) {
    this.#parts.push(update);
  }

  async refresh() {
    try {
      if (!document.hidden) await Promise.all(this.#parts.map((update) => update()));
      if (this.#hasLostTouch) this.#say("");
    } catch (error) {
      this.fail(error);
      this.#hasLostTouch = true;
    }
    clearTimeout(this.#timer);
    if (!this.#isClosed) this.#timer = setTimeout(() => this.refresh(), REFRESH_MS);
  }

  /** @param {() => Promise<unknown>} action May return the words that report it. */
  async act(action) {
    try {
      const report = await action();
      this.#say(typeof report === "string" ? report : "Done.");
    } catch (error) {
      this.fail(error);
    }
    if (!this.#isClosed) await this.refresh();
  }

  /** @param {string} label @param {() => Promise<unknown>} action
   * @param {string} [question] Asked first, for what cannot be undone. */
  button(label, action, question) {
    const onclick = () => (!question || confirm(question)) && this.act(action);
    return h("button", { type: "button", className: question ? "danger" : "", onclick }, label);
  }

  /** @param {unknown} error */
  fail(error) {
    if (error instanceof Refusal && error.needsLogin && !this.#isClosed) this.onLoginRefused();
    this.#say(error instanceof Error ? error.message : `${error}`, "error");
  }

  close() {
    this.#isClosed = true;
    clearTimeout(this.#timer);
  }

  /** @param {string} words */
  #say(words, className = "") {
    this.#hasLostTouch = false;
    fill(this.notice, words).className = `notice ${className}`;
    this.notice.getAnimations().forEach((earlier) => earlier.cancel());
    if (words && !className) this.notice.animate({ opacity: 0 }, FADE);
  }
}
