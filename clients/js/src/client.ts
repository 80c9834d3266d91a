// Drives the Rust session, which holds the cryptography and the retry rules.

import init, { Session } from "../wasm/gpir.js";
import type { Client, Info, Options, Row } from "./api.js";
import { each, toIndex, toKey } from "./arguments.js";
import { describe, GpirError } from "./error.js";
import type { Request } from "./steps.js";
import { Transport } from "./transport.js";

export interface KeyStore {
  /** For messages. */
  where(name: string): string;
  load(name: string): Promise<Uint8Array | undefined>;
  save(name: string, keys: Uint8Array): Promise<void>;
  delete(name: string): Promise<void>;
}

export interface Platform {
  loadModule(): Promise<Response | Uint8Array>;
  keyStore(place: string): KeyStore;
}

let loading: Promise<unknown> | undefined;

export async function open(
  platform: Platform,
  url: string | URL,
  options: Options,
): Promise<Client> {
  const transport = new Transport(String(url), options);
  if (options.keyStore === "") throw new GpirError("usage", "the key store needs a name");
  const store = options.keyStore === undefined ? undefined : platform.keyStore(options.keyStore);
  await (loading ??= init({ module_or_path: platform.loadModule() }).catch((error) => {
    loading = undefined;
    throw new GpirError("other", `cannot load the WebAssembly module: ${describe(error)}`);
  }));
  const client = new Driver(transport, store, options);
  try {
    return await client.connect();
  } catch (error) {
    await client.close();
    throw error;
  }
}

class Driver implements Client {
  info!: Info;
  /** Gone once it is closed. */
  #session: Session | undefined;
  #lastTurn: Promise<unknown> = Promise.resolve();
  readonly #transport: Transport;
  readonly #store: KeyStore | undefined;
  readonly #onExchange: Options["onExchange"];

  constructor(
    transport: Transport,
    store: KeyStore | undefined,
    { padTo = 1, onExchange }: Options,
  ) {
    if (padTo !== padTo >>> 0) throw new GpirError("usage", "the padding must be a whole number");
    this.#session = new Session(transport.origin, padTo);
    this.#transport = transport;
    this.#store = store;
    this.#onExchange = onExchange;
  }

  async connect(): Promise<this> {
    for (const name of this.#session?.keyFiles() ?? []) {
      await this.#withStore("use", name, async (store) => {
        const keys = await store.load(name);
        try {
          if (keys) this.#session?.restore(name, keys);
        } catch (error) {
          throw new GpirError(
            "storage",
            `${describe(error)}; delete it, and new keys will be made`,
          );
        } finally {
          keys?.fill(0);
        }
      });
    }
    await this.getMany([]);
    return this;
  }

  async get(index: number | bigint): Promise<Uint8Array> {
    return (await this.getMany([index]))[0]!;
  }

  async getMany(indices: Iterable<number | bigint>): Promise<Uint8Array[]> {
    const checked = BigUint64Array.from(each(indices, toIndex));
    return (await this.#call((session) => session.start(checked))) as Uint8Array[];
  }

  async lookup(key: string): Promise<Row[]> {
    return (await this.lookupMany([key]))[0]!;
  }

  async lookupMany(keys: Iterable<string>): Promise<Row[][]> {
    const checked = each(keys, toKey);
    return (await this.#call((session) => session.startKeys(checked))) as Row[][];
  }

  close(): Promise<void> {
    return this.#inTurn(() => {
      this.#session?.free();
      this.#session = undefined;
    });
  }

  /** A session has room for one call. */
  #inTurn<T>(work: () => T | Promise<T>): Promise<T> {
    const turn = this.#lastTurn.then(work);
    const forget = () => {};
    this.#lastTurn = turn.then(forget, forget);
    return turn;
  }

  #call(start: (session: Session) => void): Promise<unknown[]> {
    return this.#inTurn(async () => {
      const session = this.#session;
      if (!session) throw new GpirError("usage", "the client is closed");
      start(session);
      for (;;) {
        const next = session.step();
        switch (next.step) {
          case "send":
            await this.#send(session, next);
            break;
          case "wait":
            await new Promise((resolve) => setTimeout(resolve, next.milliseconds));
            break;
          case "save":
            await this.#withStore("write", next.name, (store) =>
              store.save(next.name, next.keys),
            ).finally(() => next.keys.fill(0));
            break;
          case "discard":
            await this.#withStore("delete, after a failed checksum,", next.name, (store) =>
              store.delete(next.name),
            );
            break;
          case "done":
            return next.results;
        }
      }
    });
  }

  async #send(session: Session, request: Request): Promise<void> {
    const outcome = await this.#transport.send(request);
    if ("cause" in outcome) return session.connectionFailed(outcome.cause);
    const { path, keyId, body: sent = new Uint8Array() } = request;
    const { status, retryAfter, body } = outcome;
    this.#onExchange?.({ path, keyId, sent, status, receivedBytes: body.length });
    session.receive(status, retryAfter, body);
    this.info = session.info() ?? this.info;
  }

  async #withStore(action: string, name: string, work: (store: KeyStore) => Promise<void>) {
    if (!this.#store) return;
    try {
      await work(this.#store);
    } catch (error) {
      const where = this.#store.where(name);
      throw new GpirError("storage", `cannot ${action} ${where}: ${describe(error)}`);
    }
  }
}
