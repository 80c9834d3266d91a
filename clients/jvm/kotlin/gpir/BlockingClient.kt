package gpir

import kotlinx.coroutines.runBlocking

/**
 * A client of one database, whose calls block their thread. Coroutines use [Client].
 *
 * Threads may share a client, and their calls run side by side. Interrupting a thread, as `Future.cancel(true)` does,
 * ends its call with an [InterruptedException], and leaves the client usable. Every failure is a [GpirException],
 * never an empty result.
 */
public class BlockingClient private constructor(
    private val client: Client,
) : AutoCloseable {
    /** What the server last said of its database. Do not use it to decide whether to ask. */
    @get:Throws(GpirException::class)
    public val info: Info get() = client.info

    /** The rows of a key, in file order. An absent key has none. A binary key is given in hex or base64. */
    @Throws(GpirException::class, InterruptedException::class)
    public fun lookup(key: String): List<Row> = blocking { client.lookup(key) }

    /** The rows of a key that is given as its bytes. */
    @Throws(GpirException::class, InterruptedException::class)
    public fun lookup(key: ByteArray): List<Row> = blocking { client.lookup(key) }

    /** The rows of each key, in that order, and all from one version of the database. */
    @Throws(GpirException::class, InterruptedException::class)
    public fun lookupMany(keys: Iterable<String>): List<List<Row>> = blocking { client.lookupMany(keys) }

    /** As [lookupMany], for keys that are given as their bytes. */
    @Throws(GpirException::class, InterruptedException::class)
    public fun lookupManyBytes(keys: Iterable<ByteArray>): List<List<Row>> = blocking { client.lookupManyBytes(keys) }

    /** The record at an index, counted from 0, in a database without keys. */
    @Throws(GpirException::class, InterruptedException::class)
    public fun get(index: Long): ByteArray = blocking { client.get(index) }

    /** The records at some indices, in that order, and all from one version of the database. */
    @Throws(GpirException::class, InterruptedException::class)
    public fun getMany(vararg indices: Long): List<ByteArray> = blocking { client.getMany(*indices) }

    /** Refuses new calls. When those under way have ended, the connections close and any secret in memory is wiped. */
    override fun close(): Unit = client.close()

    public companion object {
        /** Fetches the layout of the database at an http or https URL. */
        @JvmStatic
        @JvmOverloads
        @Throws(GpirException::class, InterruptedException::class)
        public fun connect(
            url: String,
            options: Options = Options(),
        ): BlockingClient = BlockingClient(blocking { Client.connect(url, options) })

        /** Waits for a call. A thread that is already interrupted sends nothing. */
        private fun <T> blocking(call: suspend () -> T): T {
            if (Thread.interrupted()) throw InterruptedException()
            return runBlocking { call() }
        }
    }
}
