package gpir

import java.nio.file.Path
import java.time.Duration

/** Which kind of query a client sends. */
public enum class Mode {
    /** Stateless wherever the server offers that, unless there is a key folder. */
    AUTO,

    /** Lookups that upload no evaluation keys, and leave nothing behind. */
    STATELESS,

    /** Lookups under uploaded evaluation keys, which link them. */
    STORED_KEYS,
}

/**
 * How a client reaches its server, as in `Options().withToken(token).withPadTo(8)`. Options are immutable, so each
 * method returns a copy. `connect` checks them, and a bad one is an [ErrorKind.USAGE] error.
 */
public class Options private constructor(
    @get:JvmSynthetic internal val native: gpir.ffi.Options,
) {
    /** The defaults. */
    public constructor() : this(gpir.ffi.Options())

    /** A bearer token for every request. */
    public fun withToken(token: String): Options = Options(native.copy(token = token))

    /** Pins the public key of the database's OPRF, as the 64 hex digits that `gpir keygen` prints. */
    public fun withOprfPublicKey(hex: String): Options = Options(native.copy(oprfPublicKey = hex))

    /** The longest that `connect` and each call may take, retries included. By default there is no limit. */
    public fun withDeadline(deadline: Duration): Options = Options(native.copy(deadlineSeconds = seconds(deadline)))

    /** The longest that one request and its response may take. By default 60 seconds. */
    public fun withTimeout(timeout: Duration): Options = Options(native.copy(timeoutSeconds = seconds(timeout)))

    /** Which kind of query to send. A mode that the server declines is an [ErrorKind.REFUSED] error. */
    public fun withMode(mode: Mode): Options = Options(native.copy(mode = mode.rustName))

    /** A private folder that keeps the secret and evaluation keys between runs. [Mode.AUTO] then means stored keys. */
    public fun withKeyDir(folder: Path): Options = Options(native.copy(keyDir = folder.toString()))

    /** A PEM file of the only certificate authorities to trust. By default Mozilla's, never the JVM's trust store. */
    public fun withCaCert(file: Path): Options = Options(native.copy(caCert = file.toString()))

    /** Each call adds dummy lookups up to a multiple of this, from 1 to 10,000. By default 1. */
    public fun withPadTo(multiple: Int): Options = Options(native.copy(padTo = multiple))

    /** The size of the largest reply to one lookup. By default, any that gpir itself can build. */
    public fun withMaxReplyBytes(bytes: Long): Options = Options(native.copy(maxReplyBytes = bytes))

    /** The most bytes that one call may send and receive. By default there is no limit. */
    public fun withMaxCallBytes(bytes: Long): Options = Options(native.copy(maxCallBytes = bytes))

    /**
     * Whether to keep connections for the next call, as by default. Turn it off in a program that makes one call and
     * exits, so that the server cannot time the decoding.
     */
    public fun withKeepAlive(keepAlive: Boolean): Options = Options(native.copy(keepAlive = keepAlive))

    private fun seconds(time: Duration): Double = time.seconds + time.nano / 1e9
}
