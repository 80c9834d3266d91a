//! The flags that say how to reach a server, and the argument that may name one.

use anyhow::{Context, Result, anyhow, ensure};
use gpir::RemoteOptions;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "With a URL")]
pub struct Network {
    /// A file that holds the bearer token [default: the variable GPIR_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A PEM file of the certificate authorities to trust [default: Mozilla's]
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// The longest that one request may take [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = crate::parse::seconds)]
    timeout: Option<Duration>,
}

impl Network {
    pub fn options(&self) -> Result<RemoteOptions> {
        let token = match &self.token_file {
            Some(path) => {
                let bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
                Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
            }
            None => std::env::var_os("GPIR_TOKEN")
                .filter(|token| !token.is_empty())
                .map(|token| token.into_string().map_err(|_| anyhow!("GPIR_TOKEN is not UTF-8")))
                .transpose()?,
        };
        let mut options = RemoteOptions::default();
        options.token = token.map(|token| token.trim().to_owned());
        options.ca_cert = self.ca_cert.clone();
        options.timeout = self.timeout.unwrap_or(options.timeout);
        Ok(options)
    }
}

/// Returns `source` if it is a URL, or `None` if it is a file. `file_flags` and `url_flags` say
/// which kinds of flag were given, and those for the other kind of source are refused.
pub fn url(source: &Path, file_flags: bool, url_flags: bool) -> Result<Option<&str>> {
    let url = source.to_str().filter(|text| text.contains("://"));
    ensure!(
        url.is_none() || !file_flags,
        "engine flags and --plan do not apply to a URL: the server chose its own"
    );
    ensure!(
        url.is_some() || !url_flags,
        "{source:?} is not an http:// or https:// URL, so flags for a URL do not apply"
    );
    Ok(url)
}
