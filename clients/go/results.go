package gpir

// Row is one row of a keyed database, with its fields in the order of the columns. A row may lack
// some columns, and a set's member has no fields.
type Row []Field

// Field is one field of a row.
type Field struct {
	Column string
	Value  []byte
	// Binary reports whether the column is binary. Otherwise Value is UTF-8 text.
	Binary bool
}

// Bytes returns the value in a column, and whether the row has such a field.
func (r Row) Bytes(column string) ([]byte, bool) {
	for _, field := range r {
		if field.Column == column {
			return field.Value, true
		}
	}
	return nil, false
}

// Text returns the value in a column as a string, which is empty if the row has no such field.
func (r Row) Text(column string) string {
	value, _ := r.Bytes(column)
	return string(value)
}

// Info is what the server last said of its database. It is untrusted. Do not use it to decide whether
// to ask: a server could change it, and watch who falls silent.
type Info struct {
	// Version is the hash of the database's content, in hex.
	Version string
	// Mode is the one that the client has taken: Stateless or StoredKeys.
	Mode Mode
	// Records is how many records there are: for a keyed database, distinct keys.
	Records uint64
	// KeyType is "text", "hex", "base64" or "bytes". It is empty if lookups are by index.
	KeyType string
	// IgnoresCase reports whether keys match in any case.
	IgnoresCase bool
	Columns     []Column
	// OPRFPublicKey is in hex. It is empty if the database has no OPRF.
	OPRFPublicKey string
}

// Column is one column of a keyed database.
type Column struct {
	Name string
	// Type is "text", "hex", "base64" or "bytes". All but "text" are binary.
	Type string
}
