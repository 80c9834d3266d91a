// What lies between the public classes and the bindings that UniFFI generates.
package gpir

import gpir.ffi.Failure
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.ExperimentalCoroutinesApi
import kotlinx.coroutines.withContext
import java.nio.charset.CharacterCodingException

/**
 * The threads that start native calls and convert their results. The caller's own context will not do: one with no
 * dispatcher, as in `suspend fun main`, would resume inside the native callback, and call back into it there. These
 * threads do not count against the limit of [Dispatchers.IO], so blocking calls that fill it cannot starve them. There
 * are many, so that a call does not wait for the conversion of another's rows.
 */
@OptIn(ExperimentalCoroutinesApi::class)
private val nativeDispatcher = Dispatchers.IO.limitedParallelism(64)

internal suspend fun <T> callNative(call: suspend () -> T): T =
    withContext(nativeDispatcher) {
        translateErrors { call() }
    }

internal inline fun <T> translateErrors(call: () -> T): T =
    try {
        call()
    } catch (failure: Failure.Failed) {
        throw GpirException(enumNamed<ErrorKind>(failure.kind) ?: ErrorKind.OTHER, failure.text, failure.status)
    } catch (_: CharacterCodingException) {
        throw GpirException(ErrorKind.USAGE, "a key, URL or option has half a surrogate pair, so is not valid Unicode")
    }

/** The Rust client's name for a constant: `stored-keys` for `STORED_KEYS`. */
internal val Enum<*>.rustName: String get() = name.lowercase().replace('_', '-')

internal inline fun <reified E : Enum<E>> enumNamed(name: String): E? = enumValues<E>().find { it.rustName == name }
