// An operator's day in a real browser, against the broker at HTTP_URL and AMQP_URL.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, afterEach, before, test } from "node:test";

import amqp from "amqplib";
import { chromium } from "playwright-core";

const { HTTP_URL, AMQP_URL, UI_SCREENSHOTS } = process.env;
const MARKUP = `<img src=x onerror="document.title='run'"> 100%/#?`;

let browser, page, connection, channel;
const faults = [];

before(async () => {
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath });
  page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error));
  page.on("console", (line) => /Content Security/.test(line.text()) && faults.push(line.text()));
  page.on("dialog", (dialog) => dialog.accept());
  connection = await amqp.connect(AMQP_URL, { clientProperties: { connection_name: "till" } });
  channel = await connection.createConfirmChannel();
  await page.goto(HTTP_URL);
});

afterEach(async ({ name }) => {
  const path = `${UI_SCREENSHOTS}/${name.replaceAll(/\W+/g, "-")}.png`;
  if (UI_SCREENSHOTS) await page.screenshot({ path, fullPage: true });
  assert.deepEqual(faults.splice(0), []);
});

after(() => Promise.allSettled([browser?.close(), connection?.close()]));

const panel = (name) => page.getByRole("region", { name, exact: true });
const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
const sees = (text, within = page) => within.getByText(text).first().waitFor();
const row = (text, within = page) => within.getByRole("row").filter({ hasText: text });

async function go(section, name) {
  await page.getByRole("navigation").getByText(section).click();
  await page.locator("nav [aria-current]", { hasText: section }).waitFor();
  if (!name) return;
  await panel(section).getByRole("searchbox").fill(name);
  await panel(section).getByRole("link", { name, exact: true }).click();
  await page.getByRole("heading", { level: 1 }).filter({ hasText: name }).waitFor();
}

async function submit(verb, values) {
  const form = page.locator(`form[aria-label="${verb}"]`);
  await form.evaluate((form) => form.closest("details")?.setAttribute("open", ""));
  for (const [label, value] of Object.entries(values)) {
    const control = form.getByLabel(label, { exact: true });
    const isChoice = await control.evaluate((control) => control.tagName === "SELECT");
    await (isChoice ? control.selectOption(value) : control.fill(value));
  }
  await press(verb, form);
}

async function fill(queue, bodies, options) {
  await channel.assertQueue(queue, options);
  bodies.forEach((body) => channel.sendToQueue(queue, Buffer.from(body)));
  await channel.waitForConfirms();
}

async function drain(queue) {
  const message = await channel.get(queue, { noAck: true });
  return message ? [`${message.content}`, ...(await drain(queue))] : [];
}

test("a wrong password is refused and the right one shows the overview", async () => {
  await submit("Log in", { User: "guest", Password: "nope" });
  await sees("The login was refused.");
  await submit("Log in", { User: "guest", Password: "guest" });

  await fill("orders", ["one", "two", "three"]);

  await page.locator(".figures div", { hasText: /^3Ready$/ }).waitFor();
  assert.equal(await page.locator(".chart canvas").count(), 4);
  assert.equal(await panel("Shards").locator("tbody tr").count(), 2);
});

test("queues are paged, sorted and filtered", async () => {
  for (let number = 100; number < 220; number++) await channel.assertQueue(`batch-${number}`);
  await go("Queues");
  await sees("Page 1 of 3 · 121 in all");

  await press("Next");
  await sees("batch-150");
  await press("Ready");
  await page.locator("tbody tr:first-child", { hasText: "orders" }).waitFor();
  await page.getByRole("searchbox").fill("CH-21");

  await sees("Page 1 of 1 · 10 in all");
});

test("chosen messages are deleted and moved, and the rest are undisturbed", async () => {
  await go("Queues", "orders");
  await row("two").getByRole("checkbox").check();
  await press("Delete messages");
  await sees("1 deleted.");
  await row("three").getByRole("checkbox").check();
  await page.getByLabel("Queue to move to").fill("batch-100");
  await press("Move");
  await sees("1 moved.");

  assert.equal((await channel.get("orders", { noAck: true })).fields.redelivered, false);
  assert.deepEqual([await drain("orders"), await drain("batch-100")], [[], ["three"]]);
});

test("dead letters are sent back", async () => {
  await channel.assertQueue("failed");
  await fill("jobs", ["dig"], { deadLetterExchange: "", deadLetterRoutingKey: "failed" });
  channel.reject(await channel.get("jobs"), false);
  while ((await channel.checkQueue("failed")).messageCount === 0);

  await go("Queues", "failed");
  await sees("rejected", row("dig"));
  await page.getByLabel("All, on every page").check();
  await press("Send back");
  await sees("1 sent back");

  assert.deepEqual(await drain("jobs"), ["dig"]);
});

test("a queue is paused, published to, limited and resumed", async () => {
  await go("Queues", "orders");
  await press("Pause");
  await sees("paused");
  await fill("orders", ["old"]);
  await submit("Publish a message", { Body: "new" });
  await sees("Published.");
  await submit("Change arguments", { Arguments: '{"x-max-length": 1}' });
  await sees("x-max-length: 1");
  assert.deepEqual(await drain("orders"), []);

  await press("Resume");
  await page.getByRole("button", { name: "Pause" }).waitFor();

  assert.deepEqual(await drain("orders"), ["new"]);
});

test("markup in names and bodies stays text", async () => {
  await fill(MARKUP, [MARKUP]);
  await go("Queues", MARKUP);
  await sees(MARKUP, panel("Messages"));
  assert.equal(await page.locator("img").count(), 0);

  await press("Delete");
  await sees("123 in all");
});

test("an exchange is made and bound, and its delayed message is cancelled", async () => {
  await go("Exchanges");
  const type = { Type: "x-delayed-message", Arguments: '{"x-delayed-type": "topic"}' };
  await submit("Add an exchange", { Name: "later", ...type });
  await sees("Done.");
  channel.publish("later", "a.b", Buffer.from("reminder"), { headers: { "x-delay": 3_600_000 } });
  await channel.waitForConfirms();

  await go("Exchanges", "later");
  await submit("Add a binding", { Named: "orders", "Routing key": "a.#" });
  await press("Unbind", row("a.#"));
  await sees("None.", panel("Bindings from it"));
  await row("reminder").getByRole("checkbox").check();
  await press("Cancel messages");

  await sees("1 cancelled.");
});

test("a policy is refused with its reason, and then takes effect", async () => {
  await go("Policies");
  await submit("Set policy", { Name: "cap", Pattern: "^jobs$", Definition: '{"max-lenght": 1}' });
  await sees("max-lenght is not a recognised policy setting");
  await submit("Set policy", { Definition: '{"max-length": 7}' });
  await row("max-length: 7").waitFor();

  await go("Queues", "jobs");
  await sees("max-length: 7", panel("Details"));
});

test("a shovel and an upstream are set, watched and deleted", async () => {
  await fill("outbox", ["letter"]);
  await go("Links");
  await submit("Set shovel", { Name: MARKUP, Source: "outbox", Target: "sent", "To URI": "far" });
  await sees("dest-uri: a URI must begin with amqp://");
  await submit("Set shovel", { "To URI": "amqp://" });
  await row(MARKUP).getByRole("cell", { name: "1", exact: true }).waitFor();
  await press("Restart", row(MARKUP));
  assert.deepEqual(await drain("sent"), ["letter"]);

  await submit("Set upstream", { Name: "far", URI: "amqp://ann:s3cret@/absent" });
  await sees("uri: amqp:///absent", panel("Upstreams"));
  await go("Policies");
  const Definition = '{"federation-upstream": "far"}';
  await submit("Set policy", { Name: "fetch", Pattern: "^sent$", Definition });
  await row("fetch").waitFor();
  await go("Links");
  await sees("ACCESS_REFUSED", panel("Federation links"));

  await press("Delete", row(MARKUP));
  await sees("None.", panel("Shovels"));
  await press("Delete", panel("Upstreams"));
  await sees("None.", panel("Federation links"));
});

test("a consumer is listed and its connection is closed", async () => {
  const other = await amqp.connect(AMQP_URL, { clientProperties: { connection_name: "worker" } });
  const closed = new Promise((resolve) => other.on("close", resolve));
  await (await other.createChannel()).consume("jobs", () => {}, { consumerTag: "digger" });

  await go("Consumers");
  await row("digger").getByRole("link", { name: "->" }).click();
  await sees("connection_name: worker");
  await press("Close");

  assert.equal((await closed).code, 320);
  await row("till").waitFor();
});

test("a new user sees only the vhost that it was given", async () => {
  await go("Vhosts");
  await submit("Set vhost", { Name: "shop" });
  await row("shop").waitFor();
  await go("Users");
  await submit("Set user", { Name: "zoë", Password: "pâté", "Tags, with commas": "management" });
  await row("zoë").waitFor();
  await submit("Set permission", { Vhost: "shop", User: "zoë" });
  await row("zoë", panel("Permissions")).waitFor();

  await go("Overview");
  await press("Log out");
  await submit("Log in", { User: "zoë", Password: "pâté" });
  await go("Queues");

  await sees("0 in all");
  assert.equal(await page.getByRole("navigation").getByText("Users").count(), 0);
});
