// The client: it does the I/O for the Rust session, which holds the cryptography and retry rules.

import init, { Session } from "../wasm/gpir.js";
import { sleep, unlessAborted } from "./abort.js";
import type { CallOptions, Field, GpirClient, Info, Mode, Options, Row } from "./api.js";
import {
  convertEach,
  toByteLimit,
  toDeadline,
  toIndex,
  toKey,
  toMode,
  toPublicKey,
  toSignal,
} from "./arguments.js";
import { describe, GpirError } from "./error.js";
import { Interruption } from "./interruption.js";
import { CALL_OPTIONS, CONNECT_OPTIONS, warnOfUnknown } from "./options.js";
import { type KeyStore, SavedKeys } from "./saved-keys.js";
import type { Request } from "./steps.js";
import { Transport } from "./transport.js";
import { Turns } from "./turns.js";

/** The most calls under way at once. A `Promise.all` of thousands would overflow a server's queue. */
const MAX_CALLS = 64;

/** What differs between browsers and Node. */
export interface Platform {
  loadModule(): Promise<Response | Uint8Array>;
  keyStore(location: string): KeyStore;
  /** Whether a request can ask for its connection to be closed. In a browser it cannot. */
  canCloseConnections: boolean;
  /** Throws if requests to `url` would bypass a proxy that the user relies on. */
  checkProxy?(url: URL): void;
}

/** The WebAssembly module's load, which all clients share. A failed load is tried again. */
let loading: Promise<unknown> | undefined;

/** Implements `connect` for either platform. */
export async function open(
  platform: Platform,
  url: string | URL,
  options: Options,
): Promise<GpirClient> {
  warnOfUnknown(options, CONNECT_OPTIONS, "connect");
  const [signal, deadlineMs] = [toSignal(options.signal), toDeadline(options.deadlineMs)];
  const keepAlive = options.keepAlive === true || !platform.canCloseConnections;
  const transport = new Transport(String(url), options, keepAlive);
  platform.checkProxy?.(new URL(url));
  const { keyStore, fallbackKeyStore } = options;
  const location = keyStore ?? fallbackKeyStore;
  if (location === "") throw new GpirError("usage", "the key store needs a name");
  const store = location === undefined ? undefined : platform.keyStore(location);
  const wanted = toMode(options.mode);
  const mode = wanted === "auto" && keyStore !== undefined ? "stored-keys" : wanted;
  loading ??= init({ module_or_path: platform.loadModule() }).catch((error) => {
    loading = undefined;
    throw new GpirError("other", `cannot load the WebAssembly module: ${describe(error)}`);
  });
  const interruption = new Interruption(transport.origin, signal, deadlineMs);
  let client: SessionClient | undefined;
  try {
    await unlessAborted(loading, interruption.signal);
    const savedKeys = new SavedKeys(store, keyStore === undefined);
    client = new SessionClient(transport, savedKeys, mode, options);
    return await client.connect(mode, interruption);
  } catch (error) {
    await client?.close();
    throw error;
  } finally {
    interruption.disarm();
  }
}

class SessionClient implements GpirClient {
  info!: Required<Info>;
  /** The Rust session. It makes no call itself: each call has a sibling of it. */
  readonly #session: Session;
  /** The calls that are under way, or wait for their turn. */
  readonly #calls = new Set<Promise<unknown>>();
  readonly #turns = new Turns(MAX_CALLS);
  /** Set by `close`, and resolved once the session is freed. */
  #closing: Promise<void> | undefined;
  readonly #deadlineMs: number | undefined;
  readonly #transport: Transport;
  readonly #savedKeys: SavedKeys;
  readonly #onExchange: Options["onExchange"];

  constructor(
    transport: Transport,
    savedKeys: SavedKeys,
    mode: Mode,
    { padTo = 1, maxReplyBytes, maxCallBytes, deadlineMs, oprfPublicKey, onExchange }: Options,
  ) {
    if (padTo !== padTo >>> 0) throw new GpirError("usage", "the padding must be a whole number");
    this.#session = new Session(
      transport.origin,
      padTo,
      mode,
      toByteLimit(maxReplyBytes, "maxReplyBytes"),
      toByteLimit(maxCallBytes, "maxCallBytes"),
      toPublicKey(oprfPublicKey),
    );
    this.#deadlineMs = deadlineMs;
    this.#transport = transport;
    this.#savedKeys = savedKeys;
    this.#onExchange = onExchange;
  }

  /** Fetches the layout. */
  async connect(mode: Mode, interruption: Interruption): Promise<this> {
    // The first request then has the key id, and reaches the replica that holds the keys.
    if (mode === "stored-keys") await this.#savedKeys.restore(this.#session);
    // A call with no indices fetches the layout and sends no query.
    await this.#run((session) => session.start(new BigUint64Array()), interruption);
    return this;
  }

  async get(index: number | bigint, options?: CallOptions): Promise<Uint8Array> {
    return (await this.getMany([index], options))[0]!;
  }

  async getMany(indices: Iterable<number | bigint>, options?: CallOptions): Promise<Uint8Array[]> {
    const checked = BigUint64Array.from(convertEach(indices, toIndex));
    return (await this.#call((session) => session.start(checked), options)) as Uint8Array[];
  }

  async lookup<Value extends Field = string>(
    key: Field,
    options?: CallOptions,
  ): Promise<Row<Value>[]> {
    return (await this.lookupMany<Value>([key], options))[0]!;
  }

  async lookupMany<Value extends Field = string>(
    keys: Iterable<Field>,
    options?: CallOptions,
  ): Promise<Row<Value>[][]> {
    const checked = convertEach(keys, toKey);
    return (await this.#call((session) => session.startKeys(checked), options)) as Row<Value>[][];
  }

  close(): Promise<void> {
    this.#closing ??= Promise.allSettled(this.#calls).then(() => this.#session.free());
    return this.#closing;
  }

  /** Makes a call, which `start` starts on a session, and gives its results. */
  #call(start: (session: Session) => void, options?: CallOptions): Promise<unknown[]> {
    warnOfUnknown(options, CALL_OPTIONS, "a call");
    const signal = toSignal(options?.signal);
    const deadlineMs = toDeadline(options?.deadlineMs) ?? this.#deadlineMs;
    if (this.#closing) throw new GpirError("usage", "the client is closed");
    const interruption = new Interruption(this.#transport.origin, signal, deadlineMs);
    return this.#run(start, interruption).finally(() => interruption.disarm());
  }

  /** Runs a call on a session of its own, once it has its turn. */
  #run(start: (session: Session) => void, interruption: Interruption): Promise<unknown[]> {
    const call = this.#turns.run(async () => {
      interruption.signal.throwIfAborted();
      const session = this.#session.sibling();
      try {
        start(session);
        return await this.#runSteps(session, interruption);
      } finally {
        session.free();
      }
    });
    const forget = () => this.#calls.delete(call);
    this.#calls.add(call);
    call.then(forget, forget);
    return unlessAborted(call, interruption.signal);
  }

  /**
   * Carries out the session's steps until it has results. An interruption ends only a request or a
   * wait, so it never keeps key files from being saved or deleted.
   */
  async #runSteps(session: Session, interruption: Interruption): Promise<unknown[]> {
    for (;;) {
      // What the replies hold must not decide whether the deadline passes: the caller may retry then.
      if (session.hasAllReplies()) interruption.disarm();
      if (session.usesStoredKeys()) await this.#savedKeys.restore(session);
      const next = session.step();
      switch (next.step) {
        case "send":
          await this.#send(session, next, interruption);
          break;
        case "wait":
          await sleep(next.milliseconds, interruption.signal);
          break;
        case "save":
          await this.#savedKeys.save(next.name, next.keys);
          break;
        case "discard":
          await this.#savedKeys.discard(session);
          break;
        case "done":
          return next.results;
      }
    }
  }

  async #send(session: Session, request: Request, interruption: Interruption): Promise<void> {
    const outcome = await this.#transport.send(request, interruption.signal);
    if ("cause" in outcome) {
      interruption.lastFailure = outcome.cause;
      return session.connectionFailed(outcome.cause);
    }
    const { path, keyId, body: sent = new Uint8Array() } = request;
    const { status, retryAfter, body } = outcome;
    interruption.lastFailure = status === 200 ? undefined : `status ${status}`;
    this.#onExchange?.({ path, keyId, sent, status, receivedBytes: body.length });
    session.receive(status, retryAfter, body);
    this.info = session.info() ?? this.info;
  }
}
