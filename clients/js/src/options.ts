// Warns of options that the client does not know. A misspelt `padTo` or `mode` would otherwise
// cost privacy without a word.

import type { CallOptions, Options } from "./api.js";

// As records, these fail to compile when they lack an option.
export const CALL_OPTIONS: Record<keyof CallOptions, true> = { signal: true, deadlineMs: true };
export const CONNECT_OPTIONS: Record<keyof Options, true> = {
  token: true,
  mode: true,
  keyStore: true,
  fallbackKeyStore: true,
  timeoutMs: true,
  deadlineMs: true,
  padTo: true,
  maxReplyBytes: true,
  maxCallBytes: true,
  keepAlive: true,
  oprfPublicKey: true,
  onUpload: true,
  onExchange: true,
  signal: true,
};

/** Warns of each name in `options` that is not in `known`. It shows no value: one may be a token. */
export function warnOfUnknown(options: unknown, known: object, functionName: string): void {
  if (typeof options !== "object" || options === null) return;
  const names = Object.keys(known);
  for (const name of Object.keys(options).filter((name) => !names.includes(name))) {
    const meant = names.find((candidate) => lettersOf(candidate) === lettersOf(name));
    const advice = meant ? `did you mean "${meant}"?` : `it takes ${names.join(", ")}`;
    const quoted = JSON.stringify(name);
    console.warn(`gpir: ${functionName} ignores the unknown option ${quoted}; ${advice}`);
  }
}

const lettersOf = (name: string) => name.toLowerCase().replace(/[^a-z]/g, "");
