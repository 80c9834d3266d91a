// The package's public types, which are the same in browsers and in Node.

export { DeadlineError, type ErrorKind, GpirError, PinMismatchError } from "./error.js";

/** A key, or a field of a row. A binary column's fields are bytes, and all others are text. */
export type Field = string | Uint8Array;

/** One row of a keyed database: each field, by the name of its column. */
export type Row<Value extends Field = string> = Record<string, Value>;

/**
 * What a column or the key holds. All but `text` are binary. A `hex` or `base64` key can also be
 * given as text in that encoding, and a `bytes` key as the text whose UTF-8 it is.
 */
export type FieldType = "text" | "hex" | "base64" | "bytes";

/**
 * Which kind of query a client sends. A `stateless` query carries all that it needs, and neither
 * side keeps anything. With `stored-keys`, the client uploads evaluation keys, which link its
 * lookups. `auto` is stateless wherever the server offers that, unless there is a `keyStore`.
 */
export type Mode = "auto" | "stateless" | "stored-keys";

/** The options of one call. */
export interface CallOptions {
  /** Cancels the call, which then rejects with the signal's reason. The client stays usable. */
  signal?: AbortSignal | undefined;
  /** Takes the place of the client's `deadlineMs`, for this call. */
  deadlineMs?: number | undefined;
}

/** The options of `connect`. An unknown one is ignored, with a warning on the console. */
export interface Options {
  /** A bearer token for every request. */
  token?: string | undefined;
  /**
   * By default `auto`. With another mode, a server that declines it gives a `refused` error.
   * `stateless` never makes evaluation keys, and opens no key store.
   */
  mode?: Mode | undefined;
  /**
   * Where to store the secret and its evaluation keys, so that the next client uploads nothing: in
   * Node a folder, and in a browser the name of an IndexedDB database. Naming one makes `auto` mean
   * `stored-keys`. By default they are kept in memory only.
   */
  keyStore?: string | undefined;
  /**
   * A key store to use if there is no `keyStore`. It leaves the mode open: `auto` touches it only
   * after the server has declined stateless lookups. It is skipped where a browser blocks storage.
   */
  fallbackKeyStore?: string | undefined;
  /** The longest that one request and its response may take. By default 60,000. */
  timeoutMs?: number | undefined;
  /**
   * The longest that `connect`, and each later call, may take with all its retries. Past it, the
   * call rejects with a `DeadlineError`. By default there is none.
   */
  deadlineMs?: number | undefined;
  /** Each call adds dummy lookups up to a multiple of this, from 1 to 10,000. By default 1. */
  padTo?: number | undefined;
  /** The size of the largest reply to one lookup. By default, the largest that gpir builds. */
  maxReplyBytes?: number | undefined;
  /**
   * A budget for each call: the bytes of its evaluation keys, queries and replies, dummies and
   * retries included. By default there is none.
   */
  maxCallBytes?: number | undefined;
  /**
   * In Node, keeps connections open between requests. That saves a handshake, but lets the server
   * link lookups and time their decoding. By default false. A browser decides this itself.
   */
  keepAlive?: boolean | undefined;
  /**
   * The public key, in hex, that the database must be encrypted under. With another or none,
   * `connect` and every call reject with a `PinMismatchError`. By default any is taken.
   */
  oprfPublicKey?: string | undefined;
  /** Called as the evaluation keys are uploaded. Node reports only the start and the end. */
  onUpload?: ((sent: number, total: number) => void) | undefined;
  /** Called for each request that got a response. */
  onExchange?: ((exchange: Exchange) => void) | undefined;
  /** Cancels `connect`, which then rejects with the signal's reason. Later calls take their own. */
  signal?: AbortSignal | undefined;
}

/** What the server saw of one request. */
export interface Exchange {
  /** `/v1/info`, `/v1/keys`, `/v1/oprf` or `/v1/query`. */
  path: string;
  /**
   * The hash of the evaluation keys, which lets the server link all requests that use them. It is
   * empty if the request had none, as with stateless lookups.
   */
  keyId: string;
  /** The request's body. */
  sent: Uint8Array;
  status: number;
  /** The length of the response's body. */
  receivedBytes: number;
}

/** What the server last said of its database. Do not use it to decide whether to ask. */
export interface Info {
  /** The hash of the database's content, in hex. */
  version: string;
  /** Whether the database is read with `lookup`, not with `get`. */
  keyed: boolean;
  /** The names of the database's columns, in order. */
  columns: string[];
  /** The type of each of `columns`. */
  columnTypes?: FieldType[];
  /** The type of the keys, or `null` if the database is not keyed. */
  keyType?: FieldType | null;
  /** Whether keys match in any case. */
  ignoresCase?: boolean;
  /** The mode that the client has taken. Under `auto`, the server can change it in any call. */
  mode?: Exclude<Mode, "auto">;
  /** The public key of an encrypted database, in hex, or `null` for a plain one. */
  oprfPublicKey?: string | null;
}

/**
 * A client of one database. Up to 64 calls run side by side, and further ones wait for their turn.
 *
 * The client retries when the server is busy, has a new version of the database, or has lost the
 * evaluation keys. Do not retry after a `checksum` or `out-of-range` error: a server can corrupt
 * chosen records, and watch who comes back.
 */
export type GpirClient = FullCalls & Client;

/** The basic calls of a `GpirClient`, which are all that a test double needs. */
export interface Client {
  readonly info: Info;
  /** The record at an index, counted from 0. */
  get(index: number | bigint): Promise<Uint8Array>;
  /** The records at some indices, in that order, and all from one version of the database. */
  getMany(indices: Iterable<number | bigint>): Promise<Uint8Array[]>;
  /** The rows of a key, in file order. An absent key has none. */
  lookup(key: string): Promise<Row[]>;
  /** The rows of each key, in that order, and all from one version of the database. */
  lookupMany(keys: Iterable<string>): Promise<Row[][]>;
  /** Waits for the calls under way, then wipes any secret in memory. The key store is unchanged. */
  close(): Promise<void>;
}

/** The calls of `Client` with options and binary data, and an `info` that has every field. */
interface FullCalls {
  readonly info: Required<Info>;
  /** The record at an index, counted from 0. */
  get(index: number | bigint, options?: CallOptions): Promise<Uint8Array>;
  /** The records at some indices, in that order, and all from one version of the database. */
  getMany(indices: Iterable<number | bigint>, options?: CallOptions): Promise<Uint8Array[]>;
  /**
   * The rows of a key, in file order. An absent key has none. For a database with binary columns,
   * name the fields' type: `lookup<Uint8Array>(key)`, or `lookup<Field>(key)` if some are text.
   */
  lookup<Value extends Field = string>(key: Field, options?: CallOptions): Promise<Row<Value>[]>;
  /** The rows of each key, in that order, and all from one version of the database. */
  lookupMany<Value extends Field = string>(
    keys: Iterable<Field>,
    options?: CallOptions,
  ): Promise<Row<Value>[][]>;
}
