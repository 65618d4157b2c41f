// rhea against three shards, alone and paired with amqplib. AMQP_URLS names the shards.

const assert = require("node:assert/strict");
const { randomBytes, randomUUID } = require("node:crypto");
const { on, once } = require("node:events");
const { test } = require("node:test");
const amqplib = require("amqplib");
const rhea = require("rhea");

const urls = process.env.AMQP_URLS.split(" ");

async function connect(t, shard, options = {}) {
  const { hostname: host, port, username, password } = new URL(urls[shard]);
  const container = rhea.create_container({ id: options.id });
  const login = options.anonymous ? {} : { username, password };
  const connection = container.connect({ host, port, reconnect: false, ...login });
  await once(connection, "connection_open");
  t.after(() => connection.close());
  return connection;
}

async function channel(t, shard) {
  const connection = await amqplib.connect(urls[shard]);
  t.after(() => connection.close());
  return connection.createConfirmChannel();
}

/** An attached receiver, with `next()` for its messages. */
async function receiver(connection, options) {
  const link = connection.open_receiver(options);
  const events = on(link, "message");
  link.next = async () => (await events.next()).value[0];
  await once(link, "receiver_open");
  return link;
}

/** Resolves once all are accepted. */
async function send(connection, target, messages) {
  const link = connection.open_sender({ target });
  const accepted = on(link, "accepted");
  for (const message of messages) {
    while (!link.sendable()) await once(link, "sendable");
    link.send(message);
  }
  for (const _ of messages) await accepted.next();
}

test("messages keep their order past the session window, with no SASL", async (t) => {
  const topic = `prices/${randomUUID()}`;
  const link = await receiver(await connect(t, 1, { anonymous: true }), topic);
  const messages = Array.from({ length: 5000 }, (_, n) => ({ body: { n } }));
  const sent = send(await connect(t, 0), topic, messages);
  for (const { body } of messages) assert.deepEqual((await link.next()).message.body, body);
  await sent;
});

test("a durable subscription with a selector resumes through another shard", async (t) => {
  const [id, address] = [randomUUID(), `prices/${randomUUID()}`];
  const filter = rhea.filter.selector("price BETWEEN 1 AND 2");
  const options = { name: "audit", source: { address, filter, durable: 2, expiry_policy: "never" } };
  const first = await connect(t, 0, { id });
  const link = await receiver(first, options);
  link.detach();
  await once(link, "receiver_close");
  const quotes = [3, 1.5, 0, 2].map((price) => ({ application_properties: { price }, body: price }));
  await send(first, address, quotes);

  const resumed = await receiver(await connect(t, 2, { id }), options);
  assert.equal((await resumed.next()).message.body, 1.5);
  assert.equal((await resumed.next()).message.body, 2);
});

test("a bad selector is refused with its place", async (t) => {
  const source = { address: "prices", filter: rhea.filter.selector("price >> 1") };
  const link = (await connect(t, 0)).open_receiver({ source });
  await once(link, "receiver_error");
  assert.match(link.error.description, /at character 8/);
});

test("drain and outcomes", async (t) => {
  const [connection, address] = [await connect(t, 0), `/queue/${randomUUID()}`];
  await send(connection, address, [{ body: "job" }]);
  const options = { source: address, credit_window: 0, autoaccept: false };
  const link = await receiver(await connect(t, 1), options);
  link.add_credit(2);
  (await link.next()).delivery.modified({ delivery_failed: true });
  const again = await link.next();
  assert.equal(again.message.delivery_count, 1);
  again.delivery.accept();
  link.add_credit(5);
  link.drain_credit();
  await once(link, "receiver_drained");
  assert.equal(link.credit, 0);
});

test("an orderly close fails nothing, though the source's default outcome would", async (t) => {
  const address = `/queue/${randomUUID()}`;
  await send(await connect(t, 0), address, [{ body: "unseen" }]);
  // As Qpid JMS attaches.
  const default_outcome = rhea.message.modified({ delivery_failed: true }).described();
  const options = { source: { address, default_outcome }, autoaccept: false };
  for (const ending of ["receiver", "connection", "receiver"]) {
    const connection = await connect(t, 1);
    const link = await receiver(connection, options);
    assert.equal((await link.next()).message.delivery_count ?? 0, 0);
    const closing = ending === "receiver" ? link : connection;
    closing.close();
    await once(closing, `${ending}_close`);
  }
});

test("a large request goes to amqplib, and its reply comes to a dynamic address", async (t) => {
  const [key, body] = [randomUUID(), randomBytes(1 << 20)];
  const server = await channel(t, 2);
  const { queue } = await server.assertQueue("", { exclusive: true });
  await server.bindQueue(queue, "prices", key);
  await server.consume(queue, ({ content, properties }) => {
    const { replyTo, correlationId, headers } = properties;
    server.sendToQueue(replyTo, content, { correlationId, headers: { next: headers.n + 1 } });
  });

  const client = await connect(t, 0);
  const replies = await receiver(client, { source: { dynamic: true } });
  const request = {
    body: rhea.message.data_section(body),
    reply_to: replies.source.address,
    correlation_id: "c1",
    application_properties: { n: 70000 },
  };
  await send(client, undefined, [{ ...request, to: `prices/${key}` }]);
  const { message } = await replies.next();
  assert.deepEqual([message.correlation_id, message.application_properties], ["c1", { next: 70001 }]);
  assert.ok(message.body.content.equals(body));
});
