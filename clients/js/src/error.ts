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

/** Every fault but an argument of the wrong type, which is a `TypeError`. */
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

/** An error's message, with the cause that Node's `fetch` puts behind it. */
export function describe(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const message = error.message || ("code" in error ? String(error.code) : error.name);
  return error.cause instanceof Error ? `${message}: ${describe(error.cause)}` : message;
}
