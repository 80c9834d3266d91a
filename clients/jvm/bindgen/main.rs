//! Runs UniFFI's generator on the compiled library. It writes the Kotlin or Swift sources that call
//! the library.

use anyhow::{Result, bail};
use uniffi_bindgen::bindings::{GenerateOptions, TargetLanguage, generate};

fn main() -> Result<()> {
    let [_, language, library, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: uniffi kotlin|swift LIBRARY FOLDER");
    };
    let language = match language.as_str() {
        "kotlin" => TargetLanguage::Kotlin,
        "swift" => TargetLanguage::Swift,
        _ => bail!("the language must be kotlin or swift, not {language:?}"),
    };
    generate(GenerateOptions {
        languages: vec![language],
        source: library.into(),
        out_dir: folder.into(),
        config_override: Some(concat!(env!("CARGO_MANIFEST_DIR"), "/config.toml").into()),
        ..GenerateOptions::default()
    })
}
