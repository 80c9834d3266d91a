//! Keeps an OPRF secret key out of error messages, which may end up in a log.

use anyhow::{Result, ensure};
use gpir::OprfKey;

/// Refuses a secret key that stands where its file's name should. Other errors would quote it.
pub fn expect_none_in_arguments() -> Result<()> {
    ensure!(
        !std::env::args_os().any(|argument| argument.to_string_lossy().contains(OprfKey::LABEL)),
        "an argument holds an OPRF secret key itself; --oprf-key takes the name of its file, and \
         --oprf-public-key what `gpir keygen` printed"
    );
    Ok(())
}

/// Leaves out the digits of any secret key, as when an error quotes a key's file as input.
pub fn redact(message: &str) -> String {
    let mut parts = message.split(OprfKey::LABEL);
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| {
        text + "<an OPRF secret key>" + part.trim_start_matches(|c: char| c.is_ascii_hexdigit())
    })
}
