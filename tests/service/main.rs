//! `gpir serve`, as a process behind real sockets.

#![cfg(unix)]

mod batches;
mod evaluation_keys;
mod folders;
mod limits;
mod modes;
mod monitoring;
mod mutations;
mod oprf;
mod reload;
mod routes;
mod security;
mod support;
mod tokens;
mod web;
