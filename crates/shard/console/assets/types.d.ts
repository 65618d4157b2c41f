// What the console uses of the replies in crates/common/admin.

interface Page<T> {
  items: T[];
  next: string | null;
}

interface Status {
  name: string;
  namespace: string;
  servedBy: number;
  time: string;
  copies: number;
  subscriptions: number;
  backlog: number;
  deadLetters: number;
  lastValues: number | null;
  shards: Shard[];
  problems: string[];
}

interface Shard {
  ordinal: number;
  report: ShardReport | null;
}

interface ShardReport {
  phase: string;
  connections: number;
  diskUsedBytes: number;
  diskLimitBytes: number;
  published: number;
  delivered: number;
  forwardedBytes: number;
  peers: Link[];
}

interface Link {
  ordinal: number;
  inSync: boolean;
  linked: boolean;
  lagBytes: number;
}

interface Connection {
  id: string;
  remote: string;
  tls: boolean;
  opened: string;
  user: string | null;
  name: string | null;
  product: string | null;
  state: string;
  consumers: number;
  unacked: number;
  published: number;
  delivered: number;
}

interface Subscription {
  name: string;
  durable: boolean;
  exclusive: boolean;
  autoDelete: boolean;
  arguments: Record<string, unknown>;
  home: number;
  backlog: number;
  consumers: number;
  deadLetters: number;
  oldest: string | null;
}

interface SubscriptionDetail extends Subscription {
  bindings: { exchange: string; key: string; arguments: Record<string, unknown> }[];
  notes: string[];
}

interface Consumer {
  shard: number;
  connection: string | null;
  remote: string | null;
  name: string | null;
  unacked: number;
  prefetch: number;
}

interface Group {
  id: string;
  ageMs: number;
  pieces: number;
  size: number | null;
  gaps: string;
}

interface Message {
  id: string;
  time: string;
  exchange: string;
  routingKey: string;
  properties: Record<string, unknown>;
  headers: Record<string, unknown>;
  sizeBytes: number;
  body: string;
  encoding: "text" | "base64";
  truncated: boolean;
}

interface DeadLetter {
  id: string;
  reason: string;
  detail: string;
  time: string;
  deliveries: number;
  message: Message | null;
}

interface LastValue {
  key: string;
  message: Message | null;
}

interface Reads {
  "/status": Status;
  "/connections": Page<Connection>;
  "/subscriptions": Page<Subscription>;
  "/subscriptions/show": SubscriptionDetail;
  "/subscriptions/consumers": Consumer[];
  "/subscriptions/peek": Message[];
  "/groups": Page<Group>;
  "/dead-letters": Page<DeadLetter>;
  "/dead-letters/show": DeadLetter;
  "/last-values": Page<LastValue>;
  "/last-values/show": LastValue;
}

interface Changes {
  "/publish": { confirmed: number; unroutable: number; rejected: number };
  "/connections/close": { count: number };
  "/subscriptions/purge": { count: number };
  "/subscriptions/delete": { count: number };
  "/dead-letters/redrive": { count: number };
  "/dead-letters/purge": { count: number };
  "/last-values/remove": { count: number };
}

// The console's own shapes.

/** Text is always inserted as text. `null` and `false` stand for nothing. */
type Content = Node | string | null | false | Content[];

/** One page. It is built once, and refreshed with each new status. */
interface View {
  title: string;
  content: Content;
  refresh?(status: Status): Promise<void>;
}

interface Column<T> {
  title: string;
  cell(row: T): Content;
  kind?: "number" | "code" | "tight";
}

interface Cursor {
  after: string | null;
  limit: number;
}

/** A time in milliseconds, and a value. */
type Point = [number, number];
