//! [`gpir::Session`] for JavaScript. `src/client.ts` calls its steps and does their I/O.

use gpir::{Field, FieldType, Key, Mode, Preset, Response, Row, Step};
use std::collections::HashMap;
use wasm_bindgen::prelude::*;
use zeroize::Zeroizing;

// Constructors of JavaScript values. Each gets views of the WebAssembly memory, and copies them.
#[wasm_bindgen(raw_module = "../src/steps.js")]
extern "C" {
    #[wasm_bindgen(typescript_type = "import('../src/steps.js').Step")]
    pub type JsStep;
    fn send(path: &str, key_id: &str, body: Option<&[u8]>, response_limit: usize) -> JsStep;
    fn wait(milliseconds: f64) -> JsStep;
    fn save(name: &str, keys: &[u8]) -> JsStep;
    fn discard() -> JsStep;
    fn done(results: Vec<JsValue>) -> JsStep;
    fn copy(bytes: &[u8]) -> JsValue;
    /// The reverse of `copy`: brings a `Uint8Array` into the WebAssembly memory.
    #[wasm_bindgen(js_name = bytesOf)]
    fn bytes_of(array: &JsValue) -> Vec<u8>;
    fn row(names: Vec<JsValue>, fields: Vec<JsValue>) -> JsValue;

    #[wasm_bindgen(typescript_type = "Required<import('../src/api.js').Info>")]
    pub type Info;
    #[allow(clippy::too_many_arguments, reason = "one for each field of the info")]
    fn info(
        version: &str,
        keyed: bool,
        ignores_case: bool,
        columns: Vec<String>,
        key_type: Option<String>,
        column_types: Vec<String>,
        mode: &str,
        oprf_public_key: Option<String>,
    ) -> Info;
}

#[wasm_bindgen(raw_module = "../src/error.js")]
extern "C" {
    pub type Failure;
    fn failure(kind: &str, message: &str, status: Option<u16>) -> Failure;
}

impl From<gpir::Error> for Failure {
    fn from(error: gpir::Error) -> Self {
        failure(error.kind(), &error.to_string(), error.status())
    }
}

type Result<T> = std::result::Result<T, Failure>;

/// A client with no I/O. Its methods are those of the Rust `Session`.
#[wasm_bindgen]
pub struct Session {
    inner: gpir::Session,
    /// The name under which each preset's secret and evaluation keys are stored.
    key_files: HashMap<Preset, String>,
}

#[wasm_bindgen]
impl Session {
    #[wasm_bindgen(constructor)]
    pub fn new(
        origin: &str,
        pad_to: usize,
        mode: &str,
        max_reply_bytes: Option<u64>,
        max_call_bytes: Option<u64>,
        oprf_public_key: Option<String>,
    ) -> Result<Session> {
        let mut inner = gpir::Session::new(origin)?;
        inner.pad_to(pad_to)?;
        inner.set_mode(mode.parse()?);
        inner.set_max_reply_bytes(max_reply_bytes);
        inner.set_max_call_bytes(max_call_bytes);
        inner.pin_oprf_public_key(oprf_public_key.as_deref().map(str::parse).transpose()?);
        Ok(Self { inner, key_files: Preset::key_files(origin).collect() })
    }

    pub fn sibling(&self) -> Session {
        Self { inner: self.inner.sibling(), key_files: self.key_files.clone() }
    }

    /// The names of the key files that this origin may have in a key store.
    #[wasm_bindgen(js_name = keyFiles)]
    pub fn key_files(&self) -> Vec<String> {
        self.key_files.values().cloned().collect()
    }

    /// Restores a secret and its evaluation keys from the key file called `name`.
    pub fn restore(&mut self, name: &str, saved: Vec<u8>) -> Result<()> {
        let preset = self.inner.restore(&Zeroizing::new(saved))?;
        // New keys of the preset that `name` stands for would overwrite a renamed file.
        if self.key_files[&preset] != name {
            return Err(gpir::Error::Usage(format!("it holds keys of preset {preset}")).into());
        }
        Ok(())
    }

    pub fn start(&mut self, indices: Vec<u64>) -> Result<()> {
        Ok(self.inner.start(&Zeroizing::new(indices))?)
    }

    #[wasm_bindgen(js_name = startKeys)]
    pub fn start_keys(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "(string | Uint8Array)[]")] keys: Vec<JsValue>,
    ) -> Result<()> {
        let copies: Vec<_> = keys.iter().map(OwnedKey::new).collect();
        Ok(self.inner.start_by(&Vec::from_iter(copies.iter().map(OwnedKey::as_key)))?)
    }

    /// What the server said last, to this session or to a sibling.
    pub fn info(&self) -> Option<Info> {
        let latest = self.inner.sibling();
        let (layout, mode) = latest.layout().zip(latest.mode())?;
        let version = hex::encode(layout.version());
        Some(info(
            &version,
            layout.is_keyed(),
            layout.ignores_case(),
            layout.columns().to_vec(),
            layout.key_type().as_ref().map(FieldType::to_string),
            layout.column_types().iter().map(FieldType::to_string).collect(),
            &mode.to_string(),
            layout.oprf_public_key().map(|key| key.to_string()),
        ))
    }

    /// Whether the session has taken the mode with stored keys.
    #[wasm_bindgen(js_name = usesStoredKeys)]
    pub fn uses_stored_keys(&self) -> bool {
        self.inner.mode() == Some(Mode::StoredKeys)
    }

    #[wasm_bindgen(js_name = hasAllReplies)]
    pub fn has_all_replies(&self) -> bool {
        self.inner.has_all_replies()
    }

    pub fn step(&mut self) -> Result<JsStep> {
        Ok(match self.inner.step()? {
            Step::Send(request) => {
                send(request.path, &request.key_id, request.body.as_deref(), request.response_limit)
            }
            Step::Wait(time) => wait(time.as_secs_f64() * 1e3),
            Step::SaveKeys(preset, keys) => save(&self.key_files[&preset], &keys),
            Step::DeleteKeys(_) => discard(),
            Step::Done(records) => done(records.iter().map(|bytes| copy(bytes)).collect()),
            Step::Rows(found) => done(found.iter().map(|rows| to_array(rows)).collect()),
        })
    }

    pub fn receive(
        &mut self,
        status: u16,
        retry_after: Option<String>,
        body: Vec<u8>,
    ) -> Result<()> {
        let headers = retry_after.map(|seconds| ("retry-after".into(), seconds));
        Ok(self.inner.receive(&Response { status, headers: Vec::from_iter(headers), body })?)
    }

    #[wasm_bindgen(js_name = connectionFailed)]
    pub fn connection_failed(&mut self, cause: &str) -> Result<()> {
        Ok(self.inner.connection_failed(cause)?)
    }
}

/// A key's copy in the WebAssembly memory, which is wiped when it is dropped.
enum OwnedKey {
    Text(Zeroizing<String>),
    Bytes(Zeroizing<Vec<u8>>),
}

impl OwnedKey {
    /// Copies a string or a `Uint8Array`.
    fn new(key: &JsValue) -> Self {
        key.as_string()
            .map_or_else(|| Self::Bytes(bytes_of(key).into()), |text| Self::Text(text.into()))
    }

    fn as_key(&self) -> Key<'_> {
        match self {
            Self::Text(text) => Key::Text(text),
            Self::Bytes(bytes) => Key::Bytes(bytes),
        }
    }
}

/// Converts one key's rows to a JavaScript array of objects.
fn to_array(rows: &[Row]) -> JsValue {
    let to_value = |field: Field| match field {
        Field::Text(text) => text.into(),
        Field::Bytes(bytes) => copy(bytes),
    };
    let to_object = |found: &Row| {
        let (names, fields) =
            found.fields().map(|(name, field)| (name.into(), to_value(field))).unzip();
        row(names, fields)
    };
    rows.iter().map(to_object).collect::<Vec<_>>().into()
}
