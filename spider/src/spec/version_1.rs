//! A source as it was stored before its options had `allow`.

use std::time::Duration;

use serde::Deserialize;

use super::{Location, Options, SourceSpec};

/// Reads a [`SourceSpec`] from the layout of spinney 0.1.
#[derive(Deserialize)]
pub struct SpecVersion1 {
    location: Location,
    base_url: Option<String>,
    include: Vec<String>,
    exclude: Vec<String>,
    no_ignore: bool,
    rate: Option<f64>,
    max_pages: Option<u64>,
    refresh: Option<Duration>,
}

impl From<SpecVersion1> for SourceSpec {
    fn from(stored: SpecVersion1) -> Self {
        let SpecVersion1 { location, base_url, include, exclude, no_ignore, rate, max_pages, refresh } = stored;
        let options = Options { base_url, include, exclude, no_ignore, rate, max_pages, refresh, allow: Vec::new() };
        Self { location, options }
    }
}
