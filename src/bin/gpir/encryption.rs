//! The OPRF key of `build` and `update`, and the progress bar of encrypting with it.

use anyhow::{Result, ensure};
use gpir::{Encryption, OprfKey};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::path::Path;

/// Runs `write` with the key in `key_file`, if there is one. The encryption draws a progress bar,
/// if standard error is a terminal. `input` is the file or folder that `write` stores.
pub fn with_key<T>(
    key_file: Option<&Path>,
    input: Option<&Path>,
    write: impl FnOnce(Option<Encryption>) -> Result<T>,
) -> Result<T> {
    let Some(key_file) = key_file else { return write(None) };
    let key = OprfKey::load(key_file)?;
    if let Some(input) = input {
        ensure!(
            !is_within(key_file, input),
            "{input:?} holds the OPRF key, which must not be in the database; move the key away"
        );
    }
    let template = "encrypting {wide_bar} {human_pos}/{human_len} rows, {eta} left";
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear);
    let show = |done, total| {
        if done == 0 {
            // The time that reading the input took says nothing about the time that is left.
            bar.reset();
        }
        bar.set_length(total);
        bar.set_position(done);
    };
    let mut encryption = Encryption::new(&key);
    encryption.progress = Some(&show);
    write(Some(encryption))
}

/// Whether `file` is `place` itself, or lies in that folder.
fn is_within(file: &Path, place: &Path) -> bool {
    file.canonicalize().is_ok_and(|file| place.canonicalize().is_ok_and(|it| file.starts_with(it)))
}
