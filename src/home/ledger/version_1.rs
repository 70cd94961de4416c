//! The ledger and the sealed notes in version 1, which had no `--allow` and whose documents were not screened.

use std::time::Duration;

use roaring::RoaringTreemap;
use serde::Deserialize;
use spinney_spider::{Cursor, SpecVersion1};

use super::{Ledger, NOT_SCREENED, Notes, Removed, SourceId, SourceState};
use crate::home::register::Register;
use crate::home::restart::Restart;

#[derive(Deserialize)]
pub(super) struct LedgerVersion1 {
    sources: Vec<SourceVersion1>,
    last_source: u32,
    removed: Removed,
    register: Register,
    unconfirmed: Vec<(SourceId, usize)>,
}

#[derive(Deserialize)]
struct SourceVersion1 {
    id: SourceId,
    spec: SpecVersion1,
    tags: Vec<String>,
    cursor: Cursor,
    tip_lifetime: Option<Duration>,
    is_recovered: bool,
    overlaps: bool,
    restart: Option<Restart>,
}

#[derive(Deserialize)]
pub(super) struct NotesVersion1 {
    sources: Vec<(SpecVersion1, Vec<String>, RoaringTreemap)>,
    removed: Removed,
}

impl From<LedgerVersion1> for Ledger {
    fn from(stored: LedgerVersion1) -> Self {
        let LedgerVersion1 { sources, last_source, removed, register, unconfirmed } = stored;
        let sources = sources.into_iter().map(SourceState::from).collect();
        Self { sources, last_source, removed, register, unconfirmed, screening_version: NOT_SCREENED }
    }
}

impl From<SourceVersion1> for SourceState {
    fn from(stored: SourceVersion1) -> Self {
        let SourceVersion1 { id, spec, tags, cursor, tip_lifetime, is_recovered, overlaps, restart } = stored;
        Self { id, spec: spec.into(), tags, cursor, tip_lifetime, is_recovered, overlaps, restart }
    }
}

impl From<NotesVersion1> for Notes {
    fn from(stored: NotesVersion1) -> Self {
        let sources = stored.sources.into_iter().map(|(spec, tags, kept)| (spec.into(), tags, kept)).collect();
        Self { sources, removed: stored.removed, screening_version: NOT_SCREENED }
    }
}
