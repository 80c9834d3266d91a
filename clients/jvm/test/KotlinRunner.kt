// The conformance runner for the suspending client. clients/conformance/README.md has its protocol.
@file:JvmName("KotlinRunner")

import gpir.Client
import gpir.GpirException
import gpir.Mode
import gpir.Options
import gpir.Row
import kotlinx.coroutines.CancellationException
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.coroutineScope
import kotlinx.coroutines.delay
import kotlinx.coroutines.runBlocking
import java.time.Duration

private lateinit var client: Client

private fun wireName(constant: Enum<*>) = constant.name.lowercase().replace('_', '-')

private fun withOption(
    options: Options,
    word: String,
): Options {
    val (name, value) = word.split("=", limit = 2)
    return when (name) {
        "token" -> options.withToken(value)
        "mode" -> options.withMode(Mode.entries.single { wireName(it) == value })
        "pad_to" -> options.withPadTo(value.toInt())
        "timeout_ms" -> options.withTimeout(Duration.ofMillis(value.toLong()))
        "deadline_ms" -> options.withDeadline(Duration.ofMillis(value.toLong()))
        "oprf_public_key" -> options.withOprfPublicKey(value)
        else -> error("no option is named $name")
    }
}

private fun encode(value: Any) =
    if (value is ByteArray) "b${value.toHexString()}" else "t${(value as String).toByteArray().toHexString()}"

private fun encodeRows(rows: List<Row>) =
    rows.joinToString("", "[", "]") { row ->
        row.fields.entries.joinToString("", "{", "}") { (name, value) -> "$name=${encode(value)};" }
    }

private suspend fun lookup(keys: List<String>): List<String> {
    val bytes = keys.map { it.drop(1).hexToByteArray() }
    val areBytes = keys.first().startsWith("b")
    val found = if (areBytes) client.lookupManyBytes(bytes) else client.lookupMany(bytes.map { it.decodeToString() })
    return found.map(::encodeRows)
}

private suspend fun run(
    command: String,
    words: List<String>,
): List<String> =
    coroutineScope {
        when (command) {
            "connect" -> {
                if (::client.isInitialized) client.close()
                client = Client.connect(words.first(), words.drop(1).fold(Options(), ::withOption))
                emptyList()
            }

            "mode" -> {
                listOf(wireName(client.info.mode))
            }

            "get" -> {
                client.getMany(*words.map { it.toLong() }.toLongArray()).map(::encode)
            }

            "lookup" -> {
                lookup(words)
            }

            "parallel" -> {
                words.map { async { lookup(listOf(it)).single() } }.awaitAll()
            }

            "cancel" -> {
                val call = async { lookup(words.drop(1)) }
                delay(words.first().toLong())
                call.cancel()
                call.await()
            }

            else -> {
                error("no command is named $command")
            }
        }
    }

// One thread runs every coroutine, so a call that blocked it would hold up the others.
fun main() =
    runBlocking {
        for (line in generateSequence(::readLine)) {
            val words = line.split(" ")
            val answer =
                try {
                    listOf("ok") + run(words.first(), words.drop(1))
                } catch (error: GpirException) {
                    listOf("error", wireName(error.kind), error.status ?: 0, error.message)
                } catch (error: CancellationException) {
                    listOf("error", "cancelled", 0, error)
                }
            println(answer.joinToString(" "))
        }
        if (::client.isInitialized) client.close()
    }
