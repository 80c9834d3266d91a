// Checks of the caller's arguments. Without them, the WebAssembly glue would wrap an index modulo
// 2^64 and replace a string's lone surrogates, and so look up something else.

import type { Field, Mode } from "./api.js";
import { GpirError } from "./error.js";

export function toIndex(index: unknown): bigint {
  if (typeof index !== "number" && typeof index !== "bigint") {
    throw new TypeError("an index must be a number or a bigint");
  }
  if (typeof index === "number" && !Number.isSafeInteger(index)) {
    throw new GpirError("usage", "an index must be a whole number, and a bigint past 2^53 - 1");
  }
  if (index < 0 || index >= 2n ** 64n) {
    throw new GpirError("usage", "an index must be from 0 to 2^64 - 1");
  }
  return BigInt(index);
}

/** Checks a key. It copies bytes, since the caller may reuse them while the call is queued. */
export function toKey(key: unknown): Field {
  if (isBytes(key)) return new Uint8Array(key);
  if (typeof key !== "string") throw new TypeError("a key must be a string or a Uint8Array");
  if (/\p{Surrogate}/u.test(key)) throw new GpirError("usage", "a key must be valid Unicode");
  return key;
}

/** Unlike `instanceof`, this also knows an array from another frame or from a test runner's VM. */
function isBytes(value: unknown): value is Uint8Array {
  return Object.prototype.toString.call(value) === "[object Uint8Array]";
}

/** Checks an option that limits a number of bytes. `Infinity` is the largest limit. */
export function toByteLimit(limit: unknown, option: string): bigint | undefined {
  if (limit === undefined) return undefined;
  if (typeof limit !== "number") throw new TypeError(`${option} must be a number`);
  if (!(limit >= 0)) throw new GpirError("usage", `${option} must be a number of bytes, from 0`);
  return BigInt(Math.floor(Math.min(limit, Number.MAX_SAFE_INTEGER)));
}

/** Checks a mode's type. The session refuses a name that it does not know. */
export function toMode(mode: unknown = "auto"): Mode {
  if (typeof mode !== "string") throw new TypeError("a mode must be a string");
  return mode as Mode;
}

/** Checks a pin's type. The glue would take `null`, as from a plain database's info, for no pin. */
export function toPublicKey(key: unknown): string | undefined {
  if (key === undefined || typeof key === "string") return key;
  throw new TypeError("oprfPublicKey must be a string");
}

export function toDeadline(milliseconds: unknown): number | undefined {
  if (milliseconds === undefined) return undefined;
  if (typeof milliseconds !== "number") throw new TypeError("deadlineMs must be a number");
  if (milliseconds > 0) return milliseconds;
  throw new GpirError("usage", "the deadline must be a positive number of milliseconds");
}

export function toSignal(signal: unknown): AbortSignal | undefined {
  if (signal === undefined || signal === null) return undefined;
  if (signal instanceof AbortSignal) return signal;
  throw new TypeError("a signal must be an AbortSignal");
}

/** Checks and converts each value of an iterable. */
export function convertEach<T>(values: Iterable<unknown>, convert: (value: unknown) => T): T[] {
  // A string can be iterated, but whoever passes one does not mean its characters.
  if (typeof values === "string") {
    throw new TypeError("expected an array or another iterable, not a string");
  }
  return [...values].map(convert);
}
