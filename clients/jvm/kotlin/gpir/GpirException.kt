package gpir

import java.io.IOException

/** Why a call failed. Every gpir client has these kinds, and docs/clients.md says what to do about each. */
public enum class ErrorKind {
    USAGE,
    CONNECTION,
    DEADLINE,
    REFUSED,
    MALFORMED,
    PIN_MISMATCH,
    OUT_OF_RANGE,
    CHECKSUM,
    SECRET_DISCARDED,
    STORAGE,
    OTHER,
}

/**
 * Any failure of a call. The client has already made every retry that is safe. Never retry after [ErrorKind.CHECKSUM]:
 * a server can corrupt chosen records, and watch who comes back.
 *
 * @property status The HTTP status of [ErrorKind.REFUSED], and otherwise null.
 */
public class GpirException(
    public val kind: ErrorKind,
    override val message: String,
    public val status: Int? = null,
) : IOException(message)
