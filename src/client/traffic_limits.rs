//! Limits on the traffic that a server's layout can make a client take on.

use crate::protocol::layout::{Layout, MAX_TOTAL_PLANES};
use crate::protocol::limits::Framing;
use crate::{Error, Result};
use bytesize::ByteSize;

/// The limits that the caller of a session has set.
#[derive(Clone, Default)]
pub struct TrafficLimits {
    /// The largest reply to one lookup. Without it, the limit is what gpir itself can build.
    pub reply_bytes: Option<u64>,
    /// The most that one call's evaluation keys, queries and replies may take together.
    pub call_bytes: Option<u64>,
}

impl TrafficLimits {
    /// Refuses a layout whose replies are too large. `framing` is that of the mode in use.
    pub fn check_reply(&self, layout: &Layout, framing: Framing) -> Result<()> {
        let needed = framing.reply_bytes as u64;
        let limit = match self.reply_bytes {
            Some(limit) if needed > limit => size(limit),
            None if layout.total_planes() > MAX_TOTAL_PLANES => {
                format!("{MAX_TOTAL_PLANES} planes, which no database that gpir builds exceeds")
            }
            _ => return Ok(()),
        };
        Err(Error::OverLimit(format!(
            "each reply would take {}, past the limit of {limit}; if you trust the server, raise \
             the limit on one reply",
            size(needed)
        )))
    }

    /// Refuses a call that needs this many bytes in all.
    pub fn check_call(&self, needed: u64) -> Result<()> {
        let Some(limit) = self.call_bytes.filter(|&limit| needed > limit) else { return Ok(()) };
        Err(Error::OverLimit(format!(
            "the call would send and receive {}, past its budget of {}; ask for less, or raise \
             the budget",
            size(needed),
            size(limit)
        )))
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => ByteSize(bytes).to_string(),
        _ => format!("{} ({bytes} bytes)", ByteSize(bytes)),
    }
}
