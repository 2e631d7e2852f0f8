// Logs in, and shows the page that the address names.

import { get, hasLogin, logIn, logOut, Refusal } from "./api.js";
import { fill, h, link } from "./dom.js";
import { form } from "./form.js";
import { policies, users, vhosts } from "./pages/admin.js";
import { connection, connections, consumers } from "./pages/clients.js";
import { cluster } from "./pages/cluster.js";
import { exchange, exchanges } from "./pages/exchanges.js";
import { links } from "./pages/links.js";
import { overview } from "./pages/overview.js";
import { queue, queues } from "./pages/queues.js";
import { View } from "./view.js";

/** @import { Child } from "./dom.js" */
/** @typedef {(view: View) => Child[] | Promise<Child[]>} Page */

/** Each section's title, the tag that it needs, its list, and the page of one of its things.
 * @type {Record<string, [string, string, Page, Page?]>} */
const SECTIONS = {
  "": ["Overview", "", overview],
  queues: ["Queues", "", queues, queue],
  exchanges: ["Exchanges", "", exchanges, exchange],
  connections: ["Connections", "", connections, connection],
  consumers: ["Consumers", "", consumers],
  links: ["Links", "monitoring", links],
  cluster: ["Cluster", "monitoring", cluster],
  policies: ["Policies", "policymaker", policies],
  vhosts: ["Vhosts", "administrator", vhosts],
  users: ["Users", "administrator", users],
};

/** @type {View | undefined} */
let showing;

async function show() {
  if (!hasLogin()) return askForLogin("");
  const route = location.hash;
  try {
    const user = await get("whoami");
    if (route === location.hash) await showPage(user);
  } catch (error) {
    const isWrong = error instanceof Refusal && error.needsLogin;
    askForLogin(isWrong ? "The login was refused." : /** @type {Error} */ (error).message);
  }
}

/** @param {import("./api.js").Row} user */
async function showPage(user) {
  const [, section = "", ...names] = location.hash.split("/").map(decodeURIComponent);
  const [title, , list, one] = Object.hasOwn(SECTIONS, section) ? SECTIONS[section] : SECTIONS[""];
  showing?.close();
  const view = (showing = new View(names, user.tags, () => askForLogin("Log in again.")));

  const tabs = Object.entries(SECTIONS).map(([route, [name, tag]]) => {
    const ariaCurrent = route === section ? "page" : null;
    return (!tag || view.may(tag)) && Object.assign(link(route, name), { ariaCurrent });
  });
  const leave = h("button", { onclick: () => askForLogin("") }, "Log out");
  const header = h("header", {}, h("b", {}, "Leveret"), h("nav", {}, ...tabs), user.name, leave);
  const main = h("main", {});
  fill(document.body, header, main, view.notice);
  document.title = `${names.at(-1) || title} · Leveret`;
  try {
    fill(main, ...(await (one && names.length > 0 ? one : list)(view)));
    await view.refresh();
  } catch (error) {
    view.fail(error);
  }
}

/** @param {string} reason */
function askForLogin(reason) {
  showing?.close();
  logOut();
  const fields = { user: { label: "User" }, password: { label: "Password", type: "password" } };
  const login = form("Log in", fields, (read) => {
    logIn(read().user, read().password);
    show();
  });
  const complaint = h("p", { role: "alert", className: "error" }, reason);
  fill(document.body, h("main", { className: "login" }, h("h1", {}, "Leveret"), login, complaint));
}

addEventListener("hashchange", show);
show();
