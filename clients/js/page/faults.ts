// Puts an error in words for somebody who is using the page, not programming the client.

import type { Fault, Info } from "./messages.js";

const CHECKSUM_FAILED = "The reply failed its check";
/** The headline for each kind of error. */
const HEADLINES: Record<Fault["kind"], string> = {
  usage: "That cannot be asked",
  connection: "The server cannot be reached",
  refused: "The server refused",
  malformed: "The server's answer makes no sense",
  "pin-mismatch": "The database does not have the public key that you gave",
  "out-of-range": "The database has no record at that index",
  checksum: CHECKSUM_FAILED,
  "secret-discarded": CHECKSUM_FAILED,
  storage: "Your saved evaluation keys cannot be used",
  other: "Something went wrong",
};
/** Headlines for the statuses that say more than that the server refused. */
const STATUS_HEADLINES: Record<number, string> = {
  401: "The server needs a valid token",
  404: "There is no database at this URL",
  429: "The server is busy",
  502: HEADLINES.connection,
  503: "The server cannot answer now",
  504: HEADLINES.connection,
};
/** The start of an error page from a proxy or a web server. gpir's own errors are plain text. */
const WEB_PAGE = /<(!doctype|!--|\?xml|html|head|body|title|h1)/i;

export function explain({ kind, status, message }: Fault, info: Info | undefined) {
  const headline = STATUS_HEADLINES[status ?? 0] ?? HEADLINES[kind];
  if (headline === CHECKSUM_FAILED) return { headline, detail: checksumAdvice(info) };
  if (status === 502 || status === 504) {
    const detail = `A proxy in front of it answered with status ${status}. Try again later.`;
    return { headline, detail };
  }
  if (status !== undefined && WEB_PAGE.test(message)) {
    return { headline, detail: `A web server or proxy answered with status ${status}.` };
  }
  return { headline, detail: `${message.charAt(0).toUpperCase()}${message.slice(1)}.` };
}

function checksumAdvice(info: Info | undefined): string {
  const keys =
    info?.mode === "stored-keys"
      ? "Your evaluation keys are deleted, and the next lookup makes new ones. "
      : "";
  return (
    `It was damaged on its way, or the server is at fault. ${keys}` +
    "You can ask again, but that could tell a hostile server what you asked."
  );
}
