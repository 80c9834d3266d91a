// The constructors that `rust/lib.rs` calls to make JavaScript values. The byte arrays that it
// passes are views of the WebAssembly memory, so each is copied.

import type { Field, FieldType, Info } from "./api.js";

/** What the session needs its caller to do next. */
export type Step = ReturnType<
  typeof send | typeof wait | typeof save | typeof discard | typeof done
>;
export type Request = ReturnType<typeof send>;

/** An HTTP request. `limit` is the most bytes of the response's body to read. */
export const send = (path: string, keyId: string, body: Uint8Array | undefined, limit: number) =>
  ({ step: "send", path, keyId, body: body?.slice(), limit }) as const;

export const wait = (milliseconds: number) => ({ step: "wait", milliseconds }) as const;

export const save = (name: string, keys: Uint8Array) =>
  ({ step: "save", name, keys: keys.slice() }) as const;

/** The key files must be deleted. The session asks once for each preset, and each time all go. */
export const discard = () => ({ step: "discard" }) as const;

export const done = (results: unknown[]) => ({ step: "done", results }) as const;

export const copy = (bytes: Uint8Array) => bytes.slice();

/** The glue copies this function's result into the WebAssembly memory. */
export const bytesOf = (array: Uint8Array) => array;

/** Makes a row. Unlike assignment, `fromEntries` treats `__proto__` as an ordinary column name. */
export const row = (names: string[], fields: Field[]) =>
  Object.fromEntries(names.map((name, at) => [name, fields[at]]));

export const info = (
  version: string,
  keyed: boolean,
  ignoresCase: boolean,
  columns: string[],
  keyType: FieldType | undefined,
  columnTypes: FieldType[],
  mode: Required<Info>["mode"],
  oprfPublicKey: string | undefined,
): Required<Info> => ({
  version,
  keyed,
  ignoresCase,
  columns,
  keyType: keyType ?? null,
  columnTypes,
  mode,
  oprfPublicKey: oprfPublicKey ?? null,
});
