import gpir.BlockingClient
import gpir.Client
import gpir.ErrorKind
import gpir.FieldType
import gpir.GpirException
import gpir.Info
import gpir.Mode
import gpir.Options
import gpir.Row
import kotlinx.coroutines.CoroutineStart
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.runBlocking
import org.junit.AfterClass
import org.junit.Assert.assertArrayEquals
import org.junit.Assert.assertEquals
import org.junit.Assert.assertNotEquals
import org.junit.Assert.assertNull
import org.junit.Assert.assertThrows
import org.junit.Assert.assertTrue
import org.junit.BeforeClass
import org.junit.ClassRule
import org.junit.Rule
import org.junit.Test
import org.junit.rules.TemporaryFolder
import org.junit.rules.Timeout
import java.nio.file.Path
import java.time.Duration
import java.util.concurrent.CyclicBarrier
import kotlin.io.path.listDirectoryEntries

/** What is particular to the JVM. The conformance suite tests what all clients share. */
class ApiTest {
    /** Ends a test that has deadlocked. */
    @get:Rule
    val timeout: Timeout = Timeout.seconds(120)

    private fun assertFails(
        kind: ErrorKind,
        words: String,
        call: () -> Unit,
    ) {
        val error = assertThrows(GpirException::class.java, call)
        assertEquals(error.message, kind, error.kind)
        assertTrue(error.message, words in error.message)
        assertNull(error.status)
    }

    @Test
    fun infoDescribesTheDatabase() {
        val info = BlockingClient.connect(url).use { it.info }
        assertTrue(info.isKeyed && info.version.matches(Regex("[0-9a-f]{64}")))
        assertEquals(listOf("id", "note"), info.columns)
        assertEquals(listOf(FieldType.HEX, FieldType.TEXT), info.columnTypes)
        assertEquals(listOf(FieldType.HEX, Mode.STATELESS), listOf(info.keyType, info.mode))
        assertEquals(publicKey, info.oprfPublicKey)
    }

    @Test
    fun rowsGiveTextAndBytesAndCompareByContent() {
        BlockingClient.connect(url, Options().withKeepAlive(false)).use { client ->
            val (first, second) = client.lookup("ff00")
            assertEquals(listOf("id", "note"), first.fields.keys.toList())
            assertEquals("é", first["note"])
            assertArrayEquals("é".toByteArray(), first.bytes("note"))
            assertArrayEquals(byteArrayOf(-1, 0), first.bytes("id"))
            assertThrows(IllegalArgumentException::class.java) { first["id"] }
            assertEquals(listOf(null, null), listOf(second["note"], second.bytes("note")))
            assertNotEquals(first, second)
            assertEquals(hashSetOf(first, second), client.lookup(byteArrayOf(-1, 0)).toHashSet())
        }
    }

    @Test
    fun badArgumentsNameTheirCause() {
        val badOptions =
            mapOf(
                "deadline" to Options().withDeadline(Duration.ofMillis(-1)),
                "timeout" to Options().withTimeout(Duration.ZERO),
                "padding" to Options().withPadTo(-1),
                "a reply" to Options().withMaxReplyBytes(0),
                "a call" to Options().withMaxCallBytes(-1),
            )
        for ((words, options) in badOptions) {
            assertFails(ErrorKind.USAGE, words) { BlockingClient.connect(url, options) }
        }
        val absentFile = Options().withCaCert(Path.of("absent.pem"))
        assertFails(ErrorKind.STORAGE, "absent.pem") { BlockingClient.connect(url, absentFile) }
        BlockingClient.connect(url).use { client ->
            assertFails(ErrorKind.USAGE, "negative") { client.get(-1) }
            assertFails(ErrorKind.USAGE, "Unicode") { client.lookup("\uD800") }
        }
    }

    @Test
    fun limitsReachTheClient() {
        fun lookupWith(options: Options) = BlockingClient.connect(url, options).use { it.lookup("00") }
        assertFails(ErrorKind.USAGE, "each reply") { lookupWith(Options().withMaxReplyBytes(1000)) }
        assertFails(ErrorKind.USAGE, "budget") { lookupWith(Options().withMaxCallBytes(1000)) }
        assertEquals(emptyList<Row>(), lookupWith(Options().withDeadline(Duration.ofSeconds(Long.MAX_VALUE))))
    }

    @Test
    fun aKeyFolderKeepsTheEvaluationKeys() {
        val keys = folder.root.toPath().resolve("keys")
        BlockingClient.connect(url, Options().withKeyDir(keys)).use { client ->
            assertEquals(2, client.lookup("ff00").size)
            assertEquals(Mode.STORED_KEYS, client.info.mode)
        }
        assertEquals(1, keys.listDirectoryEntries("*.key").size)
    }

    @Test
    fun aClosedClientRefusesCalls() {
        val client = BlockingClient.connect(url)
        repeat(2) { client.close() }
        assertFails(ErrorKind.USAGE, "closed") { client.lookup("00") }
        assertFails(ErrorKind.USAGE, "closed") { client.info }
    }

    @Test
    fun aCallThatHasStartedOutlastsClose() {
        runBlocking {
            repeat(10) {
                val client = Client.connect(url)
                val call = async(start = CoroutineStart.UNDISPATCHED) { client.lookup("00") }
                client.close()
                assertEquals(emptyList<Row>(), call.await())
            }
        }
    }

    @Test
    fun anInterruptedThreadMakesNoCall() {
        BlockingClient.connect(url).use { client ->
            Thread.currentThread().interrupt()
            assertThrows(InterruptedException::class.java) { client.lookup("00") }
            assertEquals(emptyList<Row>(), client.lookup("00"))
        }
    }

    @Test
    fun anUnconfinedCoroutineCanCall() {
        runBlocking(Dispatchers.Unconfined) {
            Client.connect(url).use { client -> assertEquals(2, client.lookup("ff00").size) }
        }
    }

    @Test
    fun blockingCallsMayFillTheIoDispatcher() {
        val threads = 64
        val allHaveStarted = CyclicBarrier(threads)
        BlockingClient.connect(url).use { client ->
            fun call(): List<List<Row>> {
                allHaveStarted.await()
                return client.lookupMany(emptyList())
            }
            val found = runBlocking { List(threads) { async(Dispatchers.IO) { call() } }.awaitAll() }
            assertEquals(List(threads) { emptyList<Row>() }, found)
        }
    }

    @Test
    fun javaSeesPlainNamesAndDeclaredExceptions() {
        fun methodsOf(type: Class<*>) = type.methods.filter { it.declaringClass == type && !it.isSynthetic }
        val types = listOf(BlockingClient::class, Options::class, Row::class, Info::class, GpirException::class)
        val methods = types.flatMap { methodsOf(it.java) }
        val unfit = methods.filter { !it.name.all(Char::isLetter) || Regex("kotlin|ffi") in it.toGenericString() }
        assertEquals(emptyList<Any>(), unfit)
        val undeclared =
            methodsOf(
                BlockingClient::class.java,
            ).filter { GpirException::class.java !in it.exceptionTypes }
        assertEquals(listOf("close"), undeclared.map { it.name })
    }

    companion object {
        @JvmField
        @ClassRule
        val folder = TemporaryFolder()
        private lateinit var server: Process
        private lateinit var url: String
        private lateinit var publicKey: String

        private fun gpir(words: String): Process =
            ProcessBuilder(listOf(System.getenv("GPIR_BIN")) + words.split(" "))
                .directory(folder.root)
                .redirectError(ProcessBuilder.Redirect.INHERIT)
                .apply { environment().remove("GPIR_TOKEN") }
                .start()

        @JvmStatic
        @BeforeClass
        fun serve() {
            folder.newFile("rows.jsonl").writeText("""{"id": "ff00", "note": "é"}${"\n"}{"id": "ff00"}""")
            publicKey = gpir("keygen -o key").inputReader().readText().trim()
            assertEquals(0, gpir("build rows.jsonl -o rows.gpir --key id --binary id=hex --oprf-key key").waitFor())
            server = gpir("serve rows.gpir --oprf-key key --listen 127.0.0.1:0 --backend cpu --preset scan")
            val lines = server.inputReader().lineSequence()
            url = lines.first { it.startsWith("listening on") }.substringAfterLast(' ')
        }

        @JvmStatic
        @AfterClass
        fun stop() {
            server.destroyForcibly().waitFor()
        }
    }
}
