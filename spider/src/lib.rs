//! Turns folders, web sites, exports and contract logs into documents.
//!
//! [`SourceSpec::parse`] recognises what the user named, [`SourceSpec::open`] makes a [`Source`] of it, and
//! [`Source::scan`] hands every [`Item`] to a [`Sink`]. The [`Cursor`] that a scan returns lets the next one pass over
//! what has not changed, and [`Source::follow`] tells when to scan again.
//! `examples/scan.rs` is a whole program, and `docs/sources.md` describes the behaviour.

mod address;
mod date;
mod decode;
mod document;
mod error;
mod evm;
mod export;
mod extract;
mod fields;
mod filter;
mod folder;
mod http;
mod output;
mod parallel;
mod screen;
mod skip;
mod source;
mod spec;
mod stamp;
mod web;

pub use document::{
    Document, MAX_BODY_BYTES, MAX_INPUT_BYTES, MAX_TAG_BYTES, MAX_TAGS, MAX_TITLE_BYTES, MAX_URL_BYTES,
};
pub use error::SourceError;
pub use extract::pdf::run_helper_if_asked;
pub use screen::{SCREENING_VERSION, redact};
pub use skip::{Reason, Skip};
pub use source::{Context, Coverage, Cursor, Item, Lag, Scanned, Sink, Source, Stopped};
pub use spec::{Options, SourceSpec, SpecVersion1};
