//! What calls return, in forms that UniFFI can pass.

use gpir::{AsyncRemote, FieldType, Key, Row};
use std::collections::HashMap;
use std::fmt;

/// A key, or a field's content.
#[derive(uniffi::Enum)]
pub enum Value {
    Text { text: String },
    Bytes { bytes: Vec<u8> },
}

impl Value {
    pub fn as_key(&self) -> Key<'_> {
        match self {
            Self::Text { text } => Key::Text(text),
            Self::Bytes { bytes } => Key::Bytes(bytes),
        }
    }
}

#[derive(uniffi::Record)]
pub struct Field {
    /// The place of this field's name in `Rows.columns`.
    column: i32,
    value: Value,
}

/// The rows of one key. An absent key has none.
#[derive(uniffi::Record)]
pub struct Rows {
    /// The fields' names, each given once: a server could make them far longer than the fields.
    columns: Vec<String>,
    rows: Vec<Vec<Field>>,
}

impl Rows {
    pub fn of(rows: &[Row]) -> Self {
        let (mut columns, mut places) = (Vec::new(), HashMap::new());
        let mut convert = |(name, field)| {
            let column = *places.entry(name).or_insert_with(|| {
                columns.push(String::from(name));
                columns.len() as i32 - 1
            });
            let value = match field {
                gpir::Field::Text(text) => Value::Text { text: text.into() },
                gpir::Field::Bytes(bytes) => Value::Bytes { bytes: bytes.into() },
            };
            Field { column, value }
        };
        let rows = rows.iter().map(|row| row.fields().map(&mut convert).collect()).collect();
        Self { columns, rows }
    }
}

#[derive(uniffi::Record)]
pub struct Info {
    version: String,
    key_type: Option<String>,
    columns: Vec<String>,
    column_types: Vec<String>,
    oprf_public_key: Option<String>,
    mode: String,
}

impl Info {
    pub fn of(remote: &AsyncRemote) -> Self {
        let layout = remote.layout();
        Self {
            version: hex::encode(layout.version()),
            key_type: layout.key_type().as_ref().map(FieldType::to_string),
            columns: layout.columns().to_vec(),
            column_types: layout.column_types().iter().map(FieldType::to_string).collect(),
            oprf_public_key: layout.oprf_public_key().map(|key| key.to_string()),
            mode: remote.mode().to_string(),
        }
    }
}

/// Any error. It is an enum because UniFFI throws no records.
#[derive(Debug, uniffi::Error)]
pub enum Failure {
    Failed { kind: String, status: Option<i32>, text: String },
}

impl Failure {
    /// A failure of this library, not of the client that it wraps.
    pub fn other(cause: impl fmt::Display) -> Self {
        Self::Failed { kind: "other".into(), status: None, text: cause.to_string() }
    }
}

impl From<gpir::Error> for Failure {
    fn from(error: gpir::Error) -> Self {
        let (kind, status) = (error.kind().into(), error.status().map(Into::into));
        Self::Failed { kind, status, text: error.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Failed { text, .. } = self;
        f.write_str(text)
    }
}

pub fn usage(problem: &str) -> gpir::Error {
    gpir::Error::Usage(problem.into())
}
