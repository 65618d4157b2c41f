// Written by `make generate` from crates/common/admin.

interface Reads {
  "/status": AddressStatus;
  "/connections": Page<Connection>;
  "/subscriptions": Page<Subscription>;
  "/subscriptions/show": SubscriptionDetail;
  "/subscriptions/consumers": Array<Consumer>;
  "/subscriptions/peek": Array<Message>;
  "/vhosts": Array<string>;
  "/subscriptions/messages": Page<string>;
  "/subscriptions/delayed": Array<Delayed>;
  "/subscriptions/forecast": Forecast;
  "/groups": Page<Group>;
  "/dead-letters": Page<DeadLetter>;
  "/dead-letters/show": DeadLetter;
  "/last-values": Page<LastValue>;
  "/last-values/show": LastValue;
}

interface Changes {
  "/logout": Count;
  "/connections/close": Count;
  "/subscriptions/move": Moved;
  "/subscriptions/purge": Count;
  "/subscriptions/delete": Count;
  "/subscriptions/rewind": Rewound;
  "/groups/fail": Count;
  "/dead-letters/redrive": Count;
  "/dead-letters/purge": Count;
  "/last-values/remove": Count;
  "/publish": Published;
}

type Reasons = ["rejected", "delivery_limit", "expired", "maxlen", "group_timeout", "group_failed", "bad_sequence", "late_sequence"];

type AddressStatus = {
  name: string,
  namespace: string,
  /**
   * The shard that answered.
   */
  servedBy: number,
  time: string,
  /**
   * How many shards store a message before it is confirmed, in the view that is in force.
   */
  copies: number,
  /**
   * Absent until the address is founded.
   */
  view: View | null,
  user: string,
  /**
   * Otherwise the totals cover only the queues that the user may administer.
   */
  administersAddress: boolean,
  subscriptions: number,
  /**
   * Over all subscriptions.
   */
  backlog: number,
  deadLetters: number,
  /**
   * Absent unless the address keeps last values.
   */
  lastValues: number | null,
  /**
   * Messages that are not due yet, over all subscriptions.
   */
  delayed: number,
  /**
   * What each shard keeps for replay. Absent without retention.
   */
  retainedBytes: number | null,
  /**
   * Those that the user may connect to.
   */
  virtualHosts: Array<VirtualHost>,
  shards: Array<Shard>,
  /**
   * What is wrong, and what to do about it.
   */
  problems: Array<string>,
};

type Binding = {
  exchange: string,
  key: string,
  arguments: { [key in string]: JsonValue },
};

type Connection = {
  /**
   * The shard's ordinal and a number, as in `1.42`. No restart uses it again.
   */
  id: string,
  shard: number,
  remote: string,
  tls: boolean,
  opened: string,
  user: string | null,
  vhost: string | null,
  protocol: string,
  heartbeatSeconds: number,
  name: string | null,
  product: string | null,
  /**
   * `opening`, `running`, `blocked` or `closing`.
   */
  state: string,
  channels: number,
  consumers: number,
  unacked: number,
  unconfirmed: number,
  published: number,
  delivered: number,
};

type Consumer = {
  shard: number,
  /**
   * The id of its [`Connection`](crate::Connection). A tail has none.
   */
  connection: string | null,
  remote: string | null,
  /**
   * The connection's name, or else its client library's.
   */
  name: string | null,
  unacked: number,
  /**
   * It is sent no more while this many are unacknowledged. 0 is no limit.
   */
  prefetch: number,
  /**
   * The size of a whole group that its prefetch keeps it from getting all of.
   */
  stuckInGroup: number | null,
};

type Count = {
  count: number,
};

type DeadGroup = {
  /**
   * The id of its first row.
   */
  first: string,
  rows: number,
};

type DeadLetter = {
  id: string,
  queue: string,
  /**
   * One of [`REASONS`].
   */
  reason: string,
  /**
   * More about the reason, such as a group's missing numbers.
   */
  detail: string,
  time: string,
  deliveries: number,
  /**
   * Absent if it was not asked for, or has not reached this shard yet.
   */
  message: Message | null,
  /**
   * If it failed with a group, whose rows are redriven and purged together.
   */
  group: DeadGroup | null,
};

type Delayed = {
  due: string,
  id: string,
  time: string,
  exchange: string,
  routingKey: string,
  /**
   * Those that are set, such as `contentType`.
   */
  properties: { [key in string]: JsonValue },
  headers: { [key in string]: JsonValue },
  /**
   * Of the whole body.
   */
  sizeBytes: number,
  body: string,
  encoding: Encoding,
  /**
   * Whether `body` is only the start.
   */
  truncated: boolean,
};

type Encoding = "text" | "base64";

type Forecast = {
  count: number,
  /**
   * Otherwise there are more, which there was no time to count.
   */
  exact: boolean,
  /**
   * The time that `to` stands for, so that the rewind can be to the same.
   */
  to: string,
};

type Group = {
  queue: string,
  id: string,
  ageMs: number,
  pieces: number,
  /**
   * Known once the group is closed.
   */
  size: number | null,
  /**
   * The missing sequence numbers, as in `2, 5-7`.
   */
  gaps: string,
};

type JsonValue = number | string | boolean | Array<JsonValue> | { [key in string]: JsonValue } | null;

type LastValue = {
  key: string,
  /**
   * Absent while it is being fetched from another shard.
   */
  message: Message | null,
};

type Link = {
  ordinal: number,
  inSync: boolean,
  /**
   * Whether the forwarder reaches it.
   */
  linked: boolean,
  /**
   * What it does not have yet.
   */
  lagBytes: number,
  clockSkewMs: number,
};

type Message = {
  id: string,
  time: string,
  exchange: string,
  routingKey: string,
  /**
   * Those that are set, such as `contentType`.
   */
  properties: { [key in string]: JsonValue },
  headers: { [key in string]: JsonValue },
  /**
   * Of the whole body.
   */
  sizeBytes: number,
  body: string,
  encoding: Encoding,
  /**
   * Whether `body` is only the start.
   */
  truncated: boolean,
};

type Moved = {
  count: number,
  /**
   * How many stay because no `to` was given, and their `x-death` names no other queue.
   */
  unaddressed: number,
};

type Page<T> = {
  items: Array<T>,
  /**
   * The `after` for the next page; absent on the last.
   */
  next: string | null,
};

type Published = {
  confirmed: number,
  /**
   * Of those confirmed, how many reached no queue.
   */
  unroutable: number,
  /**
   * Refused by a full queue.
   */
  rejected: number,
};

type Rewound = {
  to: string,
};

type Shard = {
  ordinal: number,
  /**
   * Absent if the shard did not answer.
   */
  report: ShardReport | null,
};

type ShardReport = {
  /**
   * `starting`, `rebuilding`, `serving`, `draining` or `stopping`.
   */
  phase: string,
  connections: number,
  diskUsedBytes: number,
  diskLimitBytes: number,
  published: number,
  delivered: number,
  forwardedBytes: number,
  peers: Array<Link>,
  problems: Array<string>,
};

type Subscription = {
  vhost: string,
  name: string,
  durable: boolean,
  exclusive: boolean,
  autoDelete: boolean,
  arguments: { [key in string]: JsonValue },
  /**
   * The name of the one that applies.
   */
  policy: string | null,
  home: number,
  epoch: number,
  /**
   * Messages that are due and not yet acknowledged, whether or not a consumer has them.
   */
  backlog: number,
  /**
   * Messages that are not due yet.
   */
  delayed: number,
  consumers: number,
  deadLetters: number,
  /**
   * When the oldest message of the backlog was published, or became due.
   */
  oldest: string | null,
};

type SubscriptionDetail = {
  bindings: Array<Binding>,
  /**
   * What its policy defines.
   */
  policyDefinition: { [key in string]: JsonValue },
  /**
   * Those of that which only tune RabbitMQ.
   */
  keysWithoutEffect: Array<string>,
  /**
   * Its own arguments, with what its policy adds or tightens.
   */
  inForce: { [key in string]: JsonValue },
  /**
   * Whether the address retains messages, and the user may rewind it.
   */
  mayRewind: boolean,
  /**
   * Why it may be behind, in plain words.
   */
  notes: Array<string>,
  vhost: string,
  name: string,
  durable: boolean,
  exclusive: boolean,
  autoDelete: boolean,
  arguments: { [key in string]: JsonValue },
  /**
   * The name of the one that applies.
   */
  policy: string | null,
  home: number,
  epoch: number,
  /**
   * Messages that are due and not yet acknowledged, whether or not a consumer has them.
   */
  backlog: number,
  /**
   * Messages that are not due yet.
   */
  delayed: number,
  consumers: number,
  deadLetters: number,
  /**
   * When the oldest message of the backlog was published, or became due.
   */
  oldest: string | null,
};

type VhostRights = {
  queues: boolean,
  lastValues: boolean,
  publish: boolean,
  publishToQueues: boolean,
};

type View = {
  name: string,
  /**
   * It rises with each change.
   */
  epoch: number,
  members: Array<number>,
  /**
   * The member that writes queues, exchanges and bindings.
   */
  leader: number,
};

type VirtualHost = {
  name: string,
  subscriptions: number,
  backlog: number,
  deadLetters: number,
  rights: VhostRights,
};
