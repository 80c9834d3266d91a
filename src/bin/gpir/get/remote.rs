//! Lookups on a server.

use super::Args;
use crate::output;
use anyhow::{Context, Result, ensure};
use gpir::{Layout, Mode, RemoteOptions, SharedRemote};
use std::time::Instant;

/// Makes the lookups on a server, and tells the user if `auto` had to use stored keys for them.
pub fn on_server<T>(
    url: &str,
    args: &Args,
    lookups: impl FnOnce(&SharedRemote) -> gpir::Result<T>,
) -> Result<(Layout, T)> {
    let options = remote_options(args)?;
    let start = Instant::now();
    let mut remote = SharedRemote::connect(url, &options)?;
    if let Some(deadline) = args.deadline {
        remote = remote.with_deadline(deadline.saturating_sub(start.elapsed()));
    }
    let found = lookups(&remote);
    // A server can also decline in the middle of a call, and a failed call may have sent keys too.
    let wanted_stateless = options.mode == Mode::Auto && options.key_dir.is_none();
    if wanted_stateless && remote.mode() == Mode::StoredKeys {
        let consequence = match &options.fallback_key_dir {
            Some(folder) => format!("they are kept in {folder:?}, and link this run to others"),
            None => "they link the lookups of this run".into(),
        };
        output::note(format_args!(
            "using stored keys, since the server offers no stateless lookups of this database: \
             {consequence}; --mode stateless would refuse"
        ));
    }
    Ok((remote.layout(), found?))
}

fn remote_options(args: &Args) -> Result<RemoteOptions> {
    let mut options = args.network.clone().unwrap_or_default().options()?;
    (options.pad_to, options.deadline) = (args.pad_to, args.deadline);
    (options.max_reply_bytes, options.max_call_bytes) = (args.max_reply_size, args.max_call_size);
    // Otherwise the connection would close at the exit, and show how long the results took to print.
    options.keep_alive = false;
    options.oprf_public_key = args.oprf_public_key;
    options.mode = args.mode.into();
    options.key_dir = args.key_dir.clone();
    if args.key_dir.is_some() {
        ensure!(options.mode != Mode::Stateless, "--mode stateless keeps no keys; drop --key-dir");
    } else if !args.fresh_keys {
        let state = dirs::state_dir().or_else(dirs::data_local_dir);
        let folder = state.map(|state| state.join("gpir/keys"));
        match options.mode {
            Mode::Auto => options.fallback_key_dir = folder,
            Mode::StoredKeys => {
                let homeless = "there is no home folder; use --key-dir or --fresh-keys";
                options.key_dir = Some(folder.context(homeless)?);
            }
            _ => {}
        }
    }
    Ok(options)
}
