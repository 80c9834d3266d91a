// The runner for the conformance suite. clients/conformance/README.md has its protocol.

import { createInterface } from "node:readline";
import { connect, DeadlineError, GpirError, PinMismatchError } from "gpir";
import type { Field, GpirClient, Mode, Row } from "gpir";

let client: GpirClient | undefined;

function decode(word: string): Field {
  const bytes = Buffer.from(word.slice(1), "hex");
  return word.startsWith("t") ? bytes.toString() : bytes;
}

const encode = (value: Field) =>
  (typeof value === "string" ? "t" : "b") + Buffer.from(value).toString("hex");

function encodeRows(rows: Row<Field>[]): string {
  const fields = (row: Row<Field>) =>
    Object.entries(row).map(([name, value]) => `${name}=${encode(value)};`);
  return `[${rows.map((row) => `{${fields(row).join("")}}`).join("")}]`;
}

async function reconnect([url, ...words]: string[]): Promise<void> {
  await client?.close();
  const given = new Map(words.map((word) => word.split(/=(.*)/, 2) as [string, string]));
  const number = (name: string) => (given.has(name) ? Number(given.get(name)) : undefined);
  client = await connect(url, {
    token: given.get("token"),
    mode: given.get("mode") as Mode | undefined,
    oprfPublicKey: given.get("oprf_public_key"),
    padTo: number("pad_to"),
    timeoutMs: number("timeout_ms"),
    deadlineMs: number("deadline_ms"),
  });
}

async function perform([command, ...words]: string[]): Promise<string[]> {
  switch (command) {
    case "connect":
      await reconnect(words);
      return [];
    case "mode":
      return [client!.info.mode];
    case "get":
      return (await client!.getMany(words.map(BigInt))).map(encode);
    case "lookup":
      return (await client!.lookupMany<Field>(words.map(decode))).map(encodeRows);
    case "parallel": {
      const calls = words.map((word) => client!.lookup<Field>(decode(word)));
      await Promise.allSettled(calls);
      const found = [];
      for (const call of calls) found.push(encodeRows(await call));
      return found;
    }
    case "cancel": {
      const [keys, signal] = [words.slice(1).map(decode), AbortSignal.timeout(Number(words[0]))];
      return (await client!.lookupMany<Field>(keys, { signal })).map(encodeRows);
    }
    default:
      throw new Error(`there is no command ${command}`);
  }
}

function report(error: unknown): string {
  if (error instanceof GpirError)
    return `error ${error.kind} ${error.status ?? 0} ${error.message}`;
  if (error instanceof DeadlineError || error instanceof PinMismatchError)
    return `error ${error.kind} 0 ${error.message}`;
  if (error instanceof DOMException) return `error cancelled 0 ${error.message}`;
  throw error;
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(await perform(line.split(" ")).then((words) => ["ok", ...words].join(" "), report));
}
await client?.close();
