// The web worker that runs the client, so that its cryptography never stalls the page.
//
// The server sees every request, so none may follow from the typed text or from a reply's content.
// Requests follow only from the user's actions, and from what the server says in the open.

import { connect, type Exchange, type Field, type GpirClient, GpirError } from "../src/browser.js";
import { describe, PinMismatchError } from "../src/error.js";
import { databaseUrl, listDatabases } from "./databases.js";
import type { Answer, Fault, FromWorker, Report, Target, Task, ToWorker } from "./messages.js";

/** The IndexedDB database for evaluation keys, where a server declines stateless lookups. */
const KEY_STORE = "gpir";
/** No database has this many records, so the client sends a dummy for it. */
const LAST_INDEX = 2n ** 64n - 1n;

/** The client, and as JSON the URL, the token and the pin that it was made with. */
let current: { settings: string; client: GpirClient } | undefined;
/** The requests of the current lookup, for the page's account of what the server saw. */
let exchanges: Exchange[] = [];
/** The id of the task that is running. */
let runningId = 0;

function tell(report: Report): void {
  postMessage({ id: runningId, report, info: current?.client.info } satisfies FromWorker);
}

async function disconnect(): Promise<void> {
  await current?.client.close();
  current = undefined;
}

/** Returns the current client, or connects a new one if the URL, the token or the pin has changed. */
async function clientOf(target: Target, signal: AbortSignal): Promise<GpirClient> {
  const [url, { token, oprfPublicKey }] = [databaseUrl(target), target];
  const settings = JSON.stringify([url, token, oprfPublicKey]);
  if (current?.settings === settings) return current.client;
  await disconnect();
  const client = await connect(url, {
    token,
    oprfPublicKey,
    signal,
    fallbackKeyStore: KEY_STORE,
    onUpload: (sent, total) => tell({ report: "upload", sent, total }),
    onExchange: (exchange) => exchanges.push(exchange),
  });
  current = { settings, client };
  return client;
}

/**
 * Fetches the record at a typed index. Text that is no index is sent as a dummy, which also tells
 * the client if the database has come to be read by key.
 */
async function getRecord(
  client: GpirClient,
  text: string,
  signal: AbortSignal,
): Promise<Uint8Array> {
  const index = /^\s*\d+\s*$/.test(text) ? BigInt(text) : undefined;
  try {
    const sent = index !== undefined && index < LAST_INDEX ? index : LAST_INDEX;
    return await client.get(sent, { signal });
  } catch (error) {
    if (index !== undefined || toFault(error).kind !== "out-of-range") throw error;
    throw new GpirError("usage", "this database is read by index: type a whole number, from 0");
  }
}

async function ask(target: Target, asked: string, signal: AbortSignal): Promise<Answer> {
  exchanges = [];
  const start = performance.now();
  // The second attempt may need a new client, and the third the other kind of lookup.
  for (let attempt = 1; ; attempt++) {
    const client = await clientOf(target, signal);
    const { keyed } = client.info;
    try {
      const found = await (keyed
        ? client.lookup<Field>(asked, { signal })
        : getRecord(client, asked, signal));
      const milliseconds = performance.now() - start;
      return { report: "answer", info: client.info, asked, found, milliseconds, exchanges };
    } catch (error) {
      const { kind } = toFault(error);
      // An earlier lookup's reply was damaged, and this lookup has sent nothing yet.
      const needsNewClient = kind === "secret-discarded";
      // The server has replaced a keyed database with one that is read by index, or the reverse.
      const needsOtherKind = kind === "usage" && client.info.keyed !== keyed;
      if (attempt === 3 || !(needsNewClient || needsOtherKind)) throw error;
      if (needsNewClient) await disconnect();
    }
  }
}

async function forget(): Promise<void> {
  await disconnect();
  await new Promise((onsuccess, reject) => {
    const onerror = () => reject(new GpirError("storage", "the evaluation keys cannot be deleted"));
    Object.assign(indexedDB.deleteDatabase(KEY_STORE), { onsuccess, onerror });
  });
}

/** Runs `work` on the target. If the server has no such database, it lists those that it has. */
async function orList(target: Target, signal: AbortSignal, work: () => Promise<Report>) {
  try {
    return await work();
  } catch (error) {
    const databases = toFault(error).status === 404 && (await listDatabases(target, signal));
    if (!databases || databases.some(({ name }) => name === target.database)) throw error;
    return { report: "listing", url: target.url, databases, missing: target.database } as const;
  }
}

async function perform(task: Task, signal: AbortSignal): Promise<Report> {
  switch (task.task) {
    case "connect":
      await disconnect();
      return orList(task.target, signal, async () => {
        const { info } = await clientOf(task.target, signal);
        return { report: "connected", info };
      });
    case "ask":
      return orList(task.target, signal, () => ask(task.target, task.text, signal));
    case "forget":
      await forget();
      return { report: "forgotten" };
    case "cancel":
      return { report: "cancelled" };
  }
}

function toFault(error: unknown): Fault {
  if (error instanceof PinMismatchError) {
    return { report: "fault", kind: error.kind, message: error.message };
  }
  const { kind, status } = error instanceof GpirError ? error : new GpirError("other", "");
  return { report: "fault", kind, status, message: describe(error) };
}

let lastTask = { controller: new AbortController(), ended: Promise.resolve() };

addEventListener("message", ({ data: { id, task } }: MessageEvent<ToWorker>) => {
  lastTask.controller.abort();
  const controller = new AbortController();
  const ended = lastTask.ended.then(async () => {
    runningId = id;
    tell(await perform(task, controller.signal).catch(toFault));
  });
  lastTask = { controller, ended };
});
