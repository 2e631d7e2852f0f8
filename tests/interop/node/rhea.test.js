// rhea speaks AMQP 1.0 to the broker at AMQP_URL, and exchanges messages with amqplib.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes, randomUUID } from "node:crypto";
import { on, once } from "node:events";
import { env } from "node:process";
import { test } from "node:test";
import { URL } from "node:url";

import { connect } from "amqplib";
import rhea from "rhea";

/** @import { TestContext } from "node:test" */
/** @import { Connection, EventContext, Message, ReceiverOptions } from "rhea" */

const url = new URL(env.AMQP_URL ?? assert.fail("AMQP_URL must name the broker"));

/**
 * A connection in each protocol, and a queue that goes when the test ends.
 * @param {TestContext} t
 */
async function setUp(t) {
  const old = await connect(url.href);
  const channel = await old.createConfirmChannel();
  const { queue } = await channel.assertQueue(`rhea-${randomUUID()}`);
  const { hostname: host, username, password } = url;
  const options = { host, port: Number(url.port), username, password, max_frame_size: 4096 };
  const connection = rhea.create_container().connect({ ...options, reconnect: false });
  await once(connection, "connection_open");
  t.after(async () => {
    connection.close();
    await once(connection, "connection_close");
    await channel.deleteQueue(queue);
    await old.close();
  });
  return { connection, channel, queue, address: `/queues/${queue}` };
}

/**
 * Returns once the broker has accepted each.
 * @param {Connection} connection @param {string} address @param {Message[]} messages
 */
async function send(connection, address, ...messages) {
  const sender = connection.open_sender(address);
  await once(sender, "sendable");
  for (const message of messages) {
    sender.send(message);
    await once(sender, "accepted");
  }
}

/**
 * Attaches a receiver, and returns it with a function that waits for its next delivery.
 * @param {Connection} connection @param {ReceiverOptions} options
 */
async function receive(connection, options) {
  const receiver = connection.open_receiver(options);
  const events = on(receiver, "message");
  await once(receiver, "receiver_open");
  /** @returns {Promise<Required<EventContext>>} */
  const next = async () => (await events.next()).value[0];
  return { receiver, next };
}

test("a message of many frames comes back as it went", async (t) => {
  const { connection, address } = await setUp(t);
  const sent = { subject: "big", application_properties: { n: 1 }, body: { noise: randomBytes(300_000) } };

  await send(connection, address, sent);

  const { message } = await (await receive(connection, { source: address })).next();
  const { subject, application_properties, body } = message;
  assert.deepEqual({ subject, application_properties, body }, sent);
});

test("a drain gives what there is and uses up the rest of the credit", async (t) => {
  const { connection, address } = await setUp(t);
  await send(connection, address, { body: "only" });
  const { receiver, next } = await receive(connection, { source: address, credit_window: 0 });

  receiver.add_credit(10);
  receiver.drain_credit();

  const [{ message }] = await Promise.all([next(), once(receiver, "receiver_drained")]);
  assert.equal(message.body, "only");
  assert.equal(receiver.has_credit(), false);
});

test("a released message comes again", async (t) => {
  const { connection, address } = await setUp(t);
  await send(connection, address, { body: "job" });
  const { next } = await receive(connection, { source: address, autoaccept: false });

  (await next()).delivery.release();

  const { message } = await next();
  assert.deepEqual([message.body, message.first_acquirer], ["job", false]);
});

test("a reply comes to a dynamic node", async (t) => {
  const { connection } = await setUp(t);
  const source = /** @type {import("rhea").Source} */ ({ dynamic: true });
  const { receiver, next } = await receive(connection, { source });

  await send(connection, receiver.source.address, { body: "reply" });

  assert.equal((await next()).message.body, "reply");
});

test("a message goes from 0-9-1 to 1.0 and back", async (t) => {
  const { connection, channel, queue, address } = await setUp(t);
  const properties = { messageId: "m", replyTo: "a b", contentType: "text/plain", timestamp: 7 };
  channel.sendToQueue(queue, Buffer.from("hello"), { ...properties, headers: { n: 1, "x-a": "b" } });
  const { receiver, next } = await receive(connection, { source: address });

  const { message } = await next();
  assert.deepEqual(
    [message.reply_to, message.creation_time, message.application_properties],
    ["/queues/a%20b", new Date(7000), { n: 1 }],
  );
  receiver.close();
  await once(receiver, "receiver_close");
  await send(connection, address, message);

  const got = (await channel.get(queue)) || assert.fail("the queue is empty");
  const { messageId, replyTo, contentType, timestamp, headers } = got.properties;
  assert.deepEqual({ messageId, replyTo, contentType, timestamp }, properties);
  assert.deepEqual([got.content.toString(), headers], ["hello", { n: 1, "x-a": "b" }]);
});
