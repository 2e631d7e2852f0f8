// Calls to the management API, as the user who has logged in.

/** @typedef {Record<string, any>} Row An object as the API sends it. */

const LOGIN = "leveret-login";

export class Refusal extends Error {
  /** @param {number} status @param {Row} body */
  constructor(status, body) {
    super(status === 404 && body.reason === "Not Found" ? "It does not exist." : body.reason);
    /** The login itself is wrong, and not only short of a tag or a permission. */
    this.needsLogin = body.error === "not_authorized";
  }
}

/** The login lasts as long as the tab, and no other site's request carries it.
 * @param {string} user @param {string} password */
export function logIn(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  sessionStorage.setItem(LOGIN, btoa(String.fromCharCode(...bytes)));
}

export const logOut = () => sessionStorage.removeItem(LOGIN);
export const hasLogin = () => sessionStorage.getItem(LOGIN) !== null;

/** A path whose parts are names, each escaped.
 * @param {TemplateStringsArray} fixed @param {...(string | number)} names */
export function path(fixed, ...names) {
  return String.raw(fixed, ...names.map(encodeURIComponent));
}

/** @param {string} method @param {string} target @param {unknown} [body] @returns {Promise<any>} */
export async function call(method, target, body) {
  const response = await fetch(`api/${target}`, {
    method,
    credentials: "omit",
    headers: {
      Authorization: `Basic ${sessionStorage.getItem(LOGIN)}`,
      "Content-Type": "application/json",
      "X-Requested-With": "Leveret",
    },
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => {
    throw new Error("The broker does not answer.");
  });
  const answer = await response.json().catch(() => ({ reason: response.statusText }));
  if (!response.ok) throw new Refusal(response.status, answer);
  return answer;
}

/** @param {string} target */
export const get = (target) => call("GET", target);
