// The console's own types. Those of the admin routes are in types.d.ts.

/** Text is always inserted as text. `null` and `false` stand for nothing. */
type Content = Node | string | null | false | Content[];

/** One page. It is built once, and refreshed with each new status. */
interface Pane {
  title: string;
  content: Content;
  refresh?(status: AddressStatus): Promise<void>;
}

interface Column<T> {
  title: string;
  cell(row: T): Content;
  kind?: "number" | "code" | "tight";
  /** A phone does without it. */
  minor?: boolean;
}

interface Cursor {
  after: string | null;
  limit: number;
}

/** A time in milliseconds, and a value. */
type Point = [number, number];

/** Numbers that a `number` cannot hold are kept as their text. */
interface JSON {
  rawJSON(text: string): object;
}
