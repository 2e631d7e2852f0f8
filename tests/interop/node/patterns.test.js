// amqplib goes through the seven messaging patterns against the broker at AMQP_URL.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import { EventEmitter, on, once } from "node:events";
import { env } from "node:process";
import { test } from "node:test";

import { connect } from "amqplib";

/** @import { TestContext } from "node:test" */
/** @import { Channel, ConsumeMessage, Options } from "amqplib" */

/**
 * A connection that is closed when the test ends.
 * @param {TestContext} t
 */
async function dial(t) {
  assert(env.AMQP_URL, "AMQP_URL must name the broker");
  const connection = await connect(env.AMQP_URL);
  t.after(() => connection.close());
  return connection;
}

/**
 * A channel on a connection of its own.
 * @param {TestContext} t
 */
async function open(t) {
  return (await dial(t)).createChannel();
}

/** @param {Channel} channel */
async function privateQueue(channel) {
  return (await channel.assertQueue("", { exclusive: true })).queue;
}

/**
 * Starts a consumer and returns a function that waits for its next delivery.
 * @param {Channel} channel
 * @param {string} queue
 * @param {Options.Consume} [options]
 * @returns {Promise<() => Promise<ConsumeMessage>>}
 */
async function consume(channel, queue, options) {
  const consumer = new EventEmitter();
  const deliveries = on(consumer, "delivery");
  await channel.consume(queue, (message) => consumer.emit("delivery", message), options);
  return async () => (await deliveries.next()).value[0];
}

/**
 * Binds a queue with each list of keys, publishes `keys`, and returns what each queue received.
 * @param {TestContext} t
 * @param {string} type
 * @param {string[][]} bindings
 * @param {string[]} keys
 */
async function route(t, type, bindings, keys) {
  const publisher = await (await dial(t)).createConfirmChannel();
  const { exchange } = await publisher.assertExchange(randomUUID(), type, { autoDelete: true });
  const subscribers = [];
  for (const bindingKeys of bindings) {
    const channel = await open(t);
    const queue = await privateQueue(channel);
    for (const key of bindingKeys) await channel.bindQueue(queue, exchange, key);
    subscribers.push({ channel, queue });
  }

  for (const key of keys) publisher.publish(exchange, key, Buffer.from(key));
  await publisher.waitForConfirms();

  return Promise.all(subscribers.map(({ channel, queue }) => drain(channel, queue)));
}

/**
 * @param {Channel} channel
 * @param {string} queue
 */
async function drain(channel, queue) {
  const bodies = [];
  for (let message; (message = await channel.get(queue, { noAck: true })); ) {
    bodies.push(message.content.toString());
  }
  return bodies;
}

test("hello world", async (t) => {
  const [sender, receiver] = [await open(t), await open(t)];
  const queue = await privateQueue(receiver);
  const next = await consume(receiver, queue, { noAck: true });
  const headers = { count: 3, ratio: 0.5, tags: ["a", true], nested: { raw: Buffer.of(0, 255) } };

  sender.sendToQueue(queue, Buffer.from("Hello, hare!"), { contentType: "text/plain", headers });

  const { content, properties } = await next();
  assert.equal(content.toString(), "Hello, hare!");
  assert.equal(properties.contentType, "text/plain");
  assert.deepEqual(properties.headers, headers);
});

test("work queue", async (t) => {
  const [manager, slow, quick] = [await open(t), await open(t), await open(t)];
  const { queue } = await manager.assertQueue(randomUUID(), { durable: true });
  for (const job of ["dig", "sow", "water"]) {
    manager.sendToQueue(queue, Buffer.from(job), { persistent: true });
  }
  await Promise.all([slow.prefetch(1), quick.prefetch(1)]);

  const nextForSlow = await consume(slow, queue);
  assert.equal((await nextForSlow()).content.toString(), "dig");
  const nextForQuick = await consume(quick, queue);
  const work = async () => {
    const job = await nextForQuick();
    quick.ack(job);
    return [job.content.toString(), job.fields.redelivered];
  };
  assert.deepEqual(await work(), ["sow", false]);
  assert.deepEqual(await work(), ["water", false]);

  await slow.close();
  assert.deepEqual(await work(), ["dig", true]);
  await quick.close();
  assert.equal((await manager.deleteQueue(queue)).messageCount, 0);
});

test("publish/subscribe", async (t) => {
  const forecasts = ["frost", "thaw"];
  assert.deepEqual(await route(t, "fanout", [[""], [""]], forecasts), [forecasts, forecasts]);
});

test("routing", async (t) => {
  const bindings = [["apple"], ["apple", "pear"]];
  assert.deepEqual(await route(t, "direct", bindings, ["apple", "nettle", "pear"]), bindings);
});

test("topics", async (t) => {
  const keys = ["barn.heat", "barn.loft.heat", "field.heat", "field.rain", "barn"];
  assert.deepEqual(await route(t, "topic", [["barn.#"], ["*.heat", "field.*"]], keys), [
    ["barn.heat", "barn.loft.heat", "barn"],
    ["barn.heat", "field.heat", "field.rain"],
  ]);
});

test("RPC", async (t) => {
  const server = await open(t);
  const requests = await privateQueue(server);
  await server.consume(requests, (request) => {
    assert(request);
    const { replyTo, correlationId } = request.properties;
    const answer = Buffer.from(request.content.toString().toUpperCase());
    server.sendToQueue(replyTo, answer, { correlationId });
    server.ack(request);
  });

  const client = await open(t);
  for (const replyTo of [await privateQueue(client), "amq.rabbitmq.reply-to"]) {
    const nextReply = await consume(client, replyTo, { noAck: true });
    const correlationId = randomUUID();
    client.sendToQueue(requests, Buffer.from("hare"), { replyTo, correlationId });

    const { content, properties } = await nextReply();
    assert.deepEqual([content.toString(), properties.correlationId], ["HARE", correlationId]);
  }
});

test("publisher confirms", async (t) => {
  const channel = await (await dial(t)).createConfirmChannel();
  const { queue } = await channel.assertQueue(randomUUID(), { durable: true });

  for (let order = 0; order < 1000; order++) {
    channel.sendToQueue(queue, Buffer.from(`order ${order}`), { persistent: true });
  }
  await channel.waitForConfirms();
  assert.equal((await channel.deleteQueue(queue)).messageCount, 1000);

  channel.sendToQueue(queue, Buffer.from("too late"), { mandatory: true });
  const [[returned]] = await Promise.all([once(channel, "return"), channel.waitForConfirms()]);
  assert.deepEqual([returned.fields.replyCode, returned.content.toString()], [312, "too late"]);
});
