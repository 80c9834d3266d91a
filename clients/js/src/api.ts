export { type ErrorKind, GpirError } from "./error.js";

/** A row's text, by the name of its column. */
export type Row = Record<string, string>;

export interface Options {
  /** A bearer token for every request. */
  token?: string | undefined;
  /**
   * Where keys outlast this client, so that the next one uploads nothing: in Node a folder, and in
   * a browser the name of an IndexedDB database. By default they are kept in memory alone.
   */
  keyStore?: string | undefined;
  /** The longest that one request and its response may take. By default 60,000. */
  timeoutMs?: number | undefined;
  /** Each call adds dummy lookups up to a multiple of this, from 1 to 10,000. By default 1. */
  padTo?: number | undefined;
  /** Told of the bytes sent as the keys are uploaded. Node reports only the start and the end. */
  onUpload?: ((sent: number, total: number) => void) | undefined;
  /** Told of each request that got a response. */
  onExchange?: ((exchange: Exchange) => void) | undefined;
}

/** What the server saw of one request. */
export interface Exchange {
  /** `/v1/info`, `/v1/keys` or `/v1/query`. */
  path: string;
  /** Links all requests that are made with the same keys. */
  keyId: string;
  /** The request's body. */
  sent: Uint8Array;
  status: number;
  /** The length of the response's body. */
  receivedBytes: number;
}

/** What the server last said of its database. Do not use it to decide whether to ask. */
export interface Info {
  /** The hash of the content, in hex. */
  version: string;
  /** Whether it is read with `lookup`, not with `get`. */
  keyed: boolean;
  /** The names in each row, in order. */
  columns: string[];
}

/**
 * A client of one database. Calls may overlap, and take turns.
 *
 * Lost keys, a new version and a busy server are dealt with. Do not retry after a `checksum` or
 * `out-of-range` error: a server can spoil chosen records, and watch who comes back.
 */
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
  /** Waits for the calls under way, then wipes the secret in memory. Stored keys stay. */
  close(): Promise<void>;
}
