//! Makes glibc's allocator return a server's free memory to the system.
//!
//! A burst of queries, such as follows each reload, leaves hundreds of megabytes of freed buffers in
//! the heaps of many threads. glibc keeps them, and the next burst fills other heaps, so the
//! resident memory would climb from one reload to the next.

use anyhow::{Context, Result};
use std::ffi::c_int;
use std::thread;
use std::time::Duration;

/// How often the free pages inside the heaps are returned.
const TRIM_INTERVAL: Duration = Duration::from_secs(2);
/// The free bytes that may stay at the end of each heap, which `malloc_trim` skips in all heaps but
/// the main thread's. Left to itself, glibc raises this limit to 64 MiB.
const HEAP_END_BYTES: c_int = 4 << 20;
/// The smallest block that gets a mapping of its own. Setting the limit above would otherwise fix
/// this one at 128 KiB, and each query's buffer would cost two system calls.
const MAPPED_BLOCK_BYTES: c_int = 4 << 20;

/// Returns free memory from now until the process ends. Call it before any other thread starts.
pub fn start_trimming() -> Result<()> {
    // SAFETY: no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, HEAP_END_BYTES);
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_BLOCK_BYTES);
    }
    let trim = || {
        loop {
            thread::sleep(TRIM_INTERVAL);
            // SAFETY: it locks each heap, and releases only free pages.
            unsafe { libc::malloc_trim(0) };
        }
    };
    thread::Builder::new().name("gpir-trim".into()).spawn(trim).context("cannot start a thread")?;
    Ok(())
}
