use std::num::NonZeroUsize;

/// The cores that this process may use, or 1 if the system does not tell.
pub fn count() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}
