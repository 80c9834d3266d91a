/** What went wrong. An absent key is not an error. */
export type ErrorKind =
  | "usage"
  | "connection"
  | "refused"
  | "malformed"
  | "out-of-range"
  | "checksum"
  | "secret-discarded"
  | "storage"
  | "other";

/** The error for every failure, except those below. An argument of the wrong type is a `TypeError`. */
export class GpirError extends Error {
  override readonly name = "GpirError";

  constructor(
    readonly kind: ErrorKind,
    message: string,
    /** The HTTP status, if the kind is `refused`. */
    readonly status?: number,
  ) {
    super(message);
  }
}

// These two kinds have classes of their own, so that a program's exhaustive handling of `ErrorKind`
// stays exhaustive. Each arises only from its option.

/** The error of a call that has passed its `deadlineMs`. */
export class DeadlineError extends Error {
  override readonly name = "DeadlineError";
  readonly kind = "deadline";
}

/** The error for a database that is not encrypted under the pinned `oprfPublicKey`. */
export class PinMismatchError extends Error {
  override readonly name = "PinMismatchError";
  readonly kind = "pin-mismatch";
}

/** Makes the error for a failure of the Rust session. */
export const failure = (kind: ErrorKind | "pin-mismatch", message: string, status?: number) =>
  kind === "pin-mismatch" ? new PinMismatchError(message) : new GpirError(kind, message, status);

/** An error's message, followed by its causes: Node's `fetch` puts the real reason in `cause`. */
export function describe(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const message = error.message || ("code" in error ? String(error.code) : error.name);
  return error.cause instanceof Error ? `${message}: ${describe(error.cause)}` : message;
}
