package gpir

import gpir.ffi.Field
import gpir.ffi.Value

/** One row of a keyed database. A row from JSON Lines may lack some columns, and a set's member has no fields. */
public class Row internal constructor(
    columns: List<String>,
    nativeFields: List<Field>,
) {
    /** Each field under its column's name, in order. It is a [String], or a [ByteArray] in a binary column. */
    public val fields: Map<String, Any> =
        nativeFields.associate { (column, value) ->
            columns[column] to
                when (value) {
                    is Value.Text -> value.text
                    is Value.Bytes -> value.bytes
                }
        }

    /**
     * The text in a column, or null if the row has no such field.
     *
     * @throws IllegalArgumentException if the column is binary.
     */
    public operator fun get(column: String): String? {
        val field = fields[column]
        require(field !is ByteArray) { "the column \"$column\" is binary; read it with bytes()" }
        return field as String?
    }

    /** The bytes in a column, or null if the row has no such field. Those of a text are its UTF-8. */
    public fun bytes(column: String): ByteArray? =
        when (val field = fields[column]) {
            is String -> field.toByteArray()
            else -> field as ByteArray?
        }

    override fun equals(other: Any?): Boolean = other is Row && content == other.content

    override fun hashCode(): Int = content.hashCode()

    override fun toString(): String = content.toString()

    /** The fields with lists in place of arrays, which would compare by identity. */
    private val content: Map<String, Any>
        get() = fields.mapValues { (_, field) -> if (field is ByteArray) field.asList() else field }
}
