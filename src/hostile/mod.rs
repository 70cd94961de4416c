//! Every parser as a function of bytes, for the fuzzers in `fuzz/` and for seeded tests.
//!
//! Whoever publishes can sign and hash anything, so each function also gives its bytes the right checksum, hash or
//! signature. Those that need a module's private types are in that module's `hostile.rs`.

mod edition;
#[cfg(test)]
mod limits;
mod sources;
#[cfg(test)]
mod tests;

use crate::codec::{ByteReader, put_prefixed};
use crate::error::Result;

/// One kind of input.
pub struct Parser {
    /// That of its fuzz target.
    pub name: &'static str,
    /// Inputs that it accepts, for mutations to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Reads an input as the product does, and uses what it got. It must not panic, hang or run out of memory.
    pub read: fn(&[u8]) -> Result<()>,
}

/// All of them.
pub const PARSERS: [Parser; 15] = [
    crate::root::hostile::LINKS,
    crate::root::hostile::ROOTS,
    crate::splitfile::hostile::MANIFESTS,
    crate::tree::hostile::NODES,
    crate::log::hostile::PAGES,
    crate::net::hostile::REQUESTS,
    crate::net::hostile::RESPONSES,
    crate::providers::hostile::ADVERTISEMENTS,
    crate::store::hostile::CAR,
    edition::RECORDS,
    edition::POSTINGS,
    edition::CATALOGS,
    edition::BLOCKS,
    edition::QUERIES,
    sources::SOURCES,
];

/// Several messages as one input.
pub(crate) fn join<T: AsRef<[u8]>>(messages: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut joined = Vec::new();
    messages.into_iter().for_each(|message| put_prefixed(&mut joined, message.as_ref()));
    joined
}

pub(crate) fn split(joined: &[u8]) -> Vec<&[u8]> {
    let mut reader = ByteReader(joined);
    std::iter::from_fn(|| reader.prefixed().ok()).collect()
}

/// Runs protocol code without waiting for its time-outs.
pub(crate) fn in_virtual_time<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime can be started").block_on(work)
}

pub(crate) fn scratch() -> tempfile::TempDir {
    tempfile::tempdir().expect("a temporary folder can be made")
}
