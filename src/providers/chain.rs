//! A provider's own chain of advertisements.
//!
//! It is held in memory and begins with a snapshot, so only its last position needs to survive a restart.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;

use super::advertisement::{Advertisement, Change, MAX_CONTEXTS, Position, Provider};
use super::signed::Signed;
use crate::net::{MAX_SLICE_BYTES, NodeKey};
use crate::splitfile::{Listing, RunId};
use crate::store::files::{self, Versioned};

/// A chain is replaced by a snapshot when it is twice as long as one would be, and this much more.
const SLACK: usize = 64;

impl Versioned for Position {}

pub(crate) struct Chain {
    pub(super) key: NodeKey,
    path: PathBuf,
    last: Option<Position>,
    /// The oldest first.
    advertisements: Vec<Signed<Advertisement>>,
    live: BTreeMap<RunId, Listing>,
}

impl Chain {
    pub fn open(key: NodeKey, path: PathBuf) -> Self {
        Self { key, last: files::load_hint(&path), path, advertisements: Vec::new(), live: BTreeMap::new() }
    }

    /// The number of the newest advertisement.
    pub(super) fn head(&self) -> Option<u64> {
        self.advertisements.last().map(|newest| newest.number)
    }

    /// Advertises whatever has changed.
    pub(super) fn update(&mut self, provider: &Provider, runs: impl IntoIterator<Item = Listing>, now: u64) {
        let live: BTreeMap<_, _> = runs.into_iter().map(|run| (run.id(), run)).take(MAX_CONTEXTS).collect();
        let is_current = self.advertisements.last().is_some_and(|newest| newest.provider == *provider);
        if live == self.live && (is_current || self.last.is_none()) {
            return;
        }
        let mut changes: Vec<_> =
            self.live.keys().filter(|id| !live.contains_key(id)).copied().map(Change::Remove).collect();
        let mut number = self.last.map_or(0, |last| last.number) + 1;
        if !is_current || self.advertisements.len() > 2 * live.len() + SLACK {
            // Microseconds, so that a home that is restored from a backup goes on above what indexers know.
            number = number.max(now * 1_000_000);
            (changes, self.advertisements, self.live) =
                (vec![Change::Snapshot(live.keys().copied().collect())], Vec::new(), BTreeMap::new());
        }
        let added = live.iter().filter(|(id, _)| !self.live.contains_key(id));
        changes.extend(added.map(|(&context, run)| Change::Put { context, entries: Some(run.clone()) }));
        for (change, number) in changes.into_iter().zip(number..) {
            let previous = self.last.map(|last| last.digest);
            let signed = Signed::new(
                &self.key,
                Advertisement { number, previous, provider: provider.clone(), delegation: None, change },
            );
            self.last = Some(signed.position());
            self.advertisements.push(signed);
        }
        self.live = live;
        self.last.iter().for_each(|last| files::save_hint(&self.path, last));
    }

    pub(super) fn page(&self, after: u64, before: u64) -> Vec<Bytes> {
        let between =
            self.advertisements.iter().rev().skip_while(|it| it.number >= before).take_while(|it| it.number > after);
        fitting_one_answer(between.map(|it| it.bytes.clone()))
    }
}

pub(super) fn fitting_one_answer(statements: impl Iterator<Item = Bytes>) -> Vec<Bytes> {
    let mut bytes = 0;
    let fits = |statement: &Bytes| {
        bytes += statement.len();
        bytes <= MAX_SLICE_BYTES
    };
    statements.take_while(fits).collect()
}
