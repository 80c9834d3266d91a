//! What a client and a server agree on: layouts, shapes, messages, checksums and buckets.
//! It takes and returns values, and uses no files, sockets or clocks.

pub mod bucket;
pub mod keyword;
pub mod layout;
pub mod limits;
pub mod mode;
pub mod oprf;
pub mod scheme;
pub mod seal;
pub mod shape;
pub mod stateless;
pub mod wire;
