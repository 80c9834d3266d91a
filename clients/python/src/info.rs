//! What a client tells of its database.

use gpir::{FieldType, Layout, Mode};
use pyo3::prelude::*;

/// What the server last said of its database. Do not use it to decide whether to ask.
#[pyclass(frozen, get_all, module = "gpir")]
pub struct Info {
    version: String,
    keyed: bool,
    key_type: Option<String>,
    columns: Vec<String>,
    column_types: Vec<String>,
    mode: String,
    oprf_public_key: Option<String>,
}

impl Info {
    pub fn new(layout: &Layout, mode: Mode) -> Self {
        Self {
            version: hex::encode(layout.version()),
            keyed: layout.is_keyed(),
            key_type: layout.key_type().as_ref().map(FieldType::to_string),
            columns: layout.columns().to_vec(),
            column_types: layout.column_types().iter().map(FieldType::to_string).collect(),
            mode: mode.to_string(),
            oprf_public_key: layout.oprf_public_key().map(|key| key.to_string()),
        }
    }
}

#[pymethods]
impl Info {
    fn __repr__(&self) -> String {
        let Self { version, keyed, key_type, columns, column_types, mode, oprf_public_key } = self;
        let optional =
            |text: &Option<String>| text.as_ref().map_or("None".into(), |text| format!("{text:?}"));
        let (key_type, oprf_public_key) = (optional(key_type), optional(oprf_public_key));
        let keyed = if *keyed { "True" } else { "False" };
        format!(
            "Info(version={version:?}, keyed={keyed}, key_type={key_type}, columns={columns:?}, \
             column_types={column_types:?}, mode={mode:?}, oprf_public_key={oprf_public_key})"
        )
    }
}
