package gpir

import gpir.ffi.Value

/**
 * A client of one database, for coroutines. Java and threads use [BlockingClient].
 *
 * Coroutines may share a client. Their calls run side by side, on threads of the library's own, so any dispatcher may
 * make one. Cancelling a coroutine ends its call, and leaves the client usable. Every failure is a [GpirException],
 * never an empty result.
 */
public class Client private constructor(
    private val native: gpir.ffi.Client,
) : AutoCloseable {
    /** What the server last said of its database. Do not use it to decide whether to ask. */
    public val info: Info get() = Info(translateErrors { native.info() })

    /** The rows of a key, in file order. An absent key has none. A binary key is given in hex or base64. */
    public suspend fun lookup(key: String): List<Row> = lookupMany(listOf(key)).single()

    /** The rows of a key that is given as its bytes. */
    public suspend fun lookup(key: ByteArray): List<Row> = lookupManyBytes(listOf(key)).single()

    /** The rows of each key, in that order, and all from one version of the database. */
    public suspend fun lookupMany(keys: Iterable<String>): List<List<Row>> = rows(keys.map(Value::Text))

    /** As [lookupMany], for keys that are given as their bytes. */
    public suspend fun lookupManyBytes(keys: Iterable<ByteArray>): List<List<Row>> = rows(keys.map(Value::Bytes))

    /** The record at an index, counted from 0, in a database without keys. */
    public suspend fun get(index: Long): ByteArray = getMany(index).single()

    /** The records at some indices, in that order, and all from one version of the database. */
    public suspend fun getMany(vararg indices: Long): List<ByteArray> = call { it.get(indices.asList()) }

    /** Refuses new calls. When those under way have ended, the connections close and any secret in memory is wiped. */
    override fun close(): Unit = native.disconnect()

    private suspend fun rows(keys: List<Value>): List<List<Row>> =
        call { it.lookup(keys) }.map { found -> found.rows.map { Row(found.columns, it) } }

    /** A call takes a handle of its own before it first suspends, so that a later [close] cannot refuse it. */
    private suspend fun <T> call(body: suspend (gpir.ffi.Client) -> T): T =
        translateErrors { native.share() }.use { own -> callNative { body(own) } }

    public companion object {
        /** Fetches the layout of the database at an http or https URL. */
        public suspend fun connect(
            url: String,
            options: Options = Options(),
        ): Client = Client(callNative { gpir.ffi.connect(url, options.native) })
    }
}
