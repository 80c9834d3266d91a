package gpir

/** How keys or a column were written in the database's input. Any type but [TEXT] is stored as bytes. */
public enum class FieldType { TEXT, HEX, BASE64, BYTES }

/** What the server last said of its database. */
public class Info internal constructor(
    native: gpir.ffi.Info,
) {
    /** The hash of the database's content, in hex. */
    public val version: String = native.version

    /** Whether the database is read with `lookup`, not with `get`. */
    public val isKeyed: Boolean = native.keyType != null

    /** The type of the database's keys, or null if it has none. */
    public val keyType: FieldType? = native.keyType?.let(::fieldType)

    /** The names of the database's columns, in order. */
    public val columns: List<String> = native.columns

    /** The type of each column. */
    public val columnTypes: List<FieldType> = native.columnTypes.map(::fieldType)

    /** The public key of the database's OPRF in hex, or null if it has none. */
    public val oprfPublicKey: String? = native.oprfPublicKey

    /** The mode that the client has taken, never [Mode.AUTO]. Under that option, any call can change it. */
    public val mode: Mode = checkNotNull(enumNamed<Mode>(native.mode))

    override fun toString(): String =
        "Info(version=$version, keyType=$keyType, columns=$columns, columnTypes=$columnTypes, " +
            "oprfPublicKey=$oprfPublicKey, mode=$mode)"

    private fun fieldType(name: String): FieldType = checkNotNull(enumNamed<FieldType>(name))
}
