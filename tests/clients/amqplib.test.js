// amqplib across three shards. test_amqplib.py runs this, and passes their URLs.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { test } from "node:test";
import amqp from "amqplib";

const urls = process.env.AMQP_URLS.split(" ");

async function channelOn(context, shard, query = "") {
  const connection = await amqp.connect(urls[shard] + query, { noDelay: true });
  context.after(() => connection.close());
  return connection.createConfirmChannel();
}

/** Starts a consumer. `all` resolves to its first `count` deliveries. */
async function collect(channel, queue, count, options = {}) {
  const messages = [];
  let done;
  const all = new Promise((resolve) => (done = resolve));
  const receive = (message) => {
    if (message && !options.noAck) channel.ack(message);
    if (messages.push(message) === count) done(messages);
  };
  await channel.consume(queue, receive, options);
  return { all };
}

test("a burst of confirmed messages arrives in order", async (context) => {
  const [publisher, consumer] = [await channelOn(context, 0), await channelOn(context, 1)];
  const { exchange } = await publisher.assertExchange(randomUUID(), "topic");
  const { queue } = await publisher.assertQueue(randomUUID());
  await consumer.bindQueue(queue, exchange, "eur.#");
  await consumer.prefetch(50);
  const { all } = await collect(consumer, queue, 1000);

  const sent = Array.from({ length: 1000 }, (_, number) => `${number}`);
  for (const body of sent) publisher.publish(exchange, "eur.usd", Buffer.from(body));
  await publisher.waitForConfirms();
  assert.deepEqual((await all).map((message) => `${message.content}`), sent);
});

test("headers and a large body survive small frames", async (context) => {
  const publisher = await channelOn(context, 2, "?frameMax=8192");
  const consumer = await channelOn(context, 0, "?frameMax=8192");
  const { queue } = await consumer.assertQueue("", { exclusive: true });
  const headers = { byte: 1, short: -300, long: 2 ** 40, real: 0.5, none: null, list: [true, {}] };
  const body = Buffer.alloc(300_000, "topicmesh");
  publisher.sendToQueue(queue, body, { headers });
  const [message] = await (await collect(consumer, queue, 1)).all;
  assert.deepEqual(message.properties.headers, headers);
  assert.ok(message.content.equals(body));
});

test("an expired message is dead-lettered", async (context) => {
  const [first, second] = [await channelOn(context, 1), await channelOn(context, 2)];
  const dead = await second.assertQueue(randomUUID());
  const options = { messageTtl: 10, deadLetterExchange: "", deadLetterRoutingKey: dead.queue };
  const { queue } = await first.assertQueue(randomUUID(), options);
  second.sendToQueue(queue, Buffer.from("late"));
  const [message] = await (await collect(first, dead.queue, 1)).all;
  const [death] = message.properties.headers["x-death"];
  assert.deepEqual([death.queue, death.reason, death.count], [queue, "expired", 1]);
});

test("a direct reply comes back from another shard", async (context) => {
  const [server, caller] = [await channelOn(context, 0), await channelOn(context, 2)];
  const { queue } = await server.assertQueue("", { exclusive: true });
  await server.consume(queue, ({ properties }) => {
    server.sendToQueue(properties.replyTo, Buffer.from("pong"));
  });
  const { all } = await collect(caller, "amq.rabbitmq.reply-to", 1, { noAck: true });
  caller.sendToQueue(queue, Buffer.from("ping"), { replyTo: "amq.rabbitmq.reply-to" });
  assert.equal(`${(await all)[0].content}`, "pong");
});

test("returns, cancels and errors reach the application", async (context) => {
  const [first, second] = [await channelOn(context, 0), await channelOn(context, 1)];
  const queue = randomUUID();
  first.sendToQueue(queue, Buffer.from("lost"), { mandatory: true });
  assert.equal((await once(first, "return"))[0].fields.replyCode, 312);

  await first.assertQueue(queue);
  const { all } = await collect(second, queue, 1);
  await first.deleteQueue(queue);
  assert.deepEqual(await all, [null]);

  second.on("error", () => {});
  await assert.rejects(second.checkQueue(queue), { code: 404 });
});
