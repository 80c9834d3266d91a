//! The library and the command, as their users see them. One binary, which links once.

mod cli;
mod encrypted;
mod files;
mod growth;
mod input;
mod keys;
mod lines;
mod messages;
mod mutations;
mod planner;
mod privacy;
mod records;
mod release;
mod replacing;
mod scan;
mod server;
mod stateless;
mod support;
