// What `rust/lib.rs` calls to make its results. The arrays that it passes are views of its memory.

import type { Info } from "./api.js";

export type Step = ReturnType<
  typeof send | typeof wait | typeof save | typeof discard | typeof done
>;
export type Request = ReturnType<typeof send>;

export const send = (path: string, keyId: string, body: Uint8Array | undefined, limit: number) =>
  ({ step: "send", path, keyId, body: body?.slice(), limit }) as const;

export const wait = (milliseconds: number) => ({ step: "wait", milliseconds }) as const;

export const save = (name: string, keys: Uint8Array) =>
  ({ step: "save", name, keys: keys.slice() }) as const;

export const discard = (name: string) => ({ step: "discard", name }) as const;

export const done = (results: unknown[]) => ({ step: "done", results }) as const;

export const record = (bytes: Uint8Array) => bytes.slice();

/** Unlike assignment, this takes `__proto__` for a name like any other. */
export const row = (names: string[], texts: string[]) =>
  Object.fromEntries(names.map((name, at) => [name, texts[at]]));

export const info = (version: string, keyed: boolean, columns: string[]): Info => ({
  version,
  keyed,
  columns,
});
