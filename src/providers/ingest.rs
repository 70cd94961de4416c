//! Applies a chain's new advertisements, oldest first: fetches their entries, and commits them in batches.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::IndexerPolicy;
use super::advertisement::{Advertisement, Change, MAX_CONTEXTS};
use super::signed::Refusal;
use super::table::{ChainState, Changes, Record, Table};
use super::walk::Walked;
use crate::address::Address;
use crate::block::BlockId;
use crate::error::ensure;
use crate::net::{NodeId, Peers, provider_source};
use crate::splitfile::{Listing, Manifest, RunId};
use crate::store::blocking;

/// Small contexts are gathered up to this many hashes, since each batch rewrites much of the table.
const BATCH_HASHES: u64 = 1 << 20;
/// A run with more hashes waits for a turn to hold them in memory.
const LARGE_RUN_HASHES: u64 = 1 << 16;
/// A context is a run, so honest ones have one.
const MAX_LISTINGS: usize = 64;

pub(super) struct Ingest<'a> {
    pub table: &'a Arc<Table>,
    pub policy: &'a IndexerPolicy,
    pub peers: &'a Peers,
    pub large_runs: &'a Semaphore,
    pub publisher: NodeId,
    pub address: Address,
    /// It moves on with each batch that is committed.
    pub state: &'a mut ChainState,
}

/// A chain's records as they will be once the changes are committed.
#[derive(Default)]
struct Pending {
    records: BTreeMap<RunId, Record>,
    hashes: u64,
    changes: Changes,
    new_hashes: u64,
}

impl Pending {
    fn remove(&mut self, context: RunId) {
        if let Some(record) = self.records.remove(&context) {
            self.hashes -= record.hashes;
            self.changes.put.remove(&context);
            self.changes.removed.push(context);
        }
    }

    fn put(&mut self, context: RunId, mut record: Record, ids: Vec<BlockId>) {
        let count = ids.len() as u64;
        (record.hashes, self.hashes, self.new_hashes) =
            (record.hashes + count, self.hashes + count, self.new_hashes + count);
        if self.records.insert(context, record.clone()).as_ref() != Some(&record) {
            let earlier = self.changes.put.remove(&context).map(|(_, ids)| ids).unwrap_or_default();
            self.changes.put.insert(context, (record, if earlier.is_empty() { ids } else { [earlier, ids].concat() }));
        }
    }
}

impl Ingest<'_> {
    pub async fn run(&mut self, advertisements: Vec<Walked>) -> Result<(), Refusal> {
        let (table, publisher) = (self.table.clone(), self.publisher);
        let records = if advertisements.is_empty() {
            BTreeMap::new()
        } else {
            blocking(move || table.records(publisher)).await?
        };
        let mut pending =
            Pending { hashes: records.values().map(|record| record.hashes).sum(), records, ..Pending::default() };
        let removals = advertisements.iter().filter_map(|(it, _)| {
            if let Change::Remove(context) = it.change { Some((context, it.number)) } else { None }
        });
        let (last_removals, mut state, mut outcome): (HashMap<_, _>, _, _) =
            (removals.collect(), self.state.clone(), Ok(()));
        for (advertisement, until) in advertisements {
            match &advertisement.change {
                // Its provider no longer has the entries to give.
                Change::Put { context, .. } if last_removals.get(context) > Some(&advertisement.number) => {}
                Change::Put { context, entries } => {
                    outcome = self.put(&mut pending, *context, entries.as_ref(), &advertisement, until).await
                }
                Change::Remove(context) => pending.remove(*context),
                Change::Snapshot(live) => {
                    let live: HashSet<_> = live.iter().collect();
                    let gone: Vec<_> =
                        pending.records.keys().filter(|context| !live.contains(context)).copied().collect();
                    gone.into_iter().for_each(|context| pending.remove(context));
                }
            }
            if outcome.is_err() {
                break;
            }
            state.applied = Some(advertisement.position());
            if pending.new_hashes >= BATCH_HASHES {
                self.commit(&mut pending, &state).await?;
            }
        }
        self.commit(&mut pending, &state).await.and(outcome)
    }

    async fn commit(&mut self, pending: &mut Pending, state: &ChainState) -> Result<(), Refusal> {
        let (table, publisher, changes, saved) =
            (self.table.clone(), self.publisher, std::mem::take(&mut pending.changes), state.clone());
        blocking(move || table.apply(publisher, &changes, &saved)).await?;
        (pending.new_hashes, *self.state) = (0, state.clone());
        Ok(())
    }

    /// One that this indexer will not keep is passed over, so that the removals after it are still applied.
    async fn put(
        &self,
        pending: &mut Pending,
        context: RunId,
        entries: Option<&Listing>,
        advertisement: &Advertisement,
        until: Option<u64>,
    ) -> Result<(), Refusal> {
        let provider = advertisement.provider.clone();
        let provider = if provider.id == self.publisher { provider.reached_at(&self.address) } else { provider };
        let (mut listings, hashes) =
            pending.records.get(&context).map(|known| (known.listings.clone(), known.hashes)).unwrap_or_default();
        let entries = entries.filter(|listing| !listings.contains(&listing.id()));
        listings.extend(entries.map(Listing::id));
        let record = Record { provider, until, listings, hashes };
        match self.admit(pending, context, &record, entries.map_or(0, Listing::blocks)) {
            Err(refusal) => {
                tracing::warn!("refused advertisement {} of {}: {refusal}", advertisement.number, self.publisher)
            }
            Ok(()) => {
                let ids = futures::future::OptionFuture::from(entries.map(|listing| self.fetch(listing))).await;
                pending.put(context, record, ids.transpose()?.unwrap_or_default());
            }
        }
        Ok(())
    }

    fn admit(&self, pending: &Pending, context: RunId, record: &Record, new_hashes: u64) -> Result<(), Refusal> {
        if !self.policy.allows(record.provider.id) {
            Err(Refusal::Denied)
        } else if pending.hashes + new_hashes > self.policy.quota_hashes {
            Err(Refusal::Oversized("its publisher's number of hashes", self.policy.quota_hashes))
        } else if pending.records.len() >= MAX_CONTEXTS && !pending.records.contains_key(&context) {
            Err(Refusal::Oversized("its publisher's number of contexts", MAX_CONTEXTS as u64))
        } else if record.listings.len() > MAX_LISTINGS {
            Err(Refusal::Oversized("its context's number of listings", MAX_LISTINGS as u64))
        } else {
            Ok(())
        }
    }

    async fn fetch(&self, listing: &Listing) -> crate::Result<Vec<BlockId>> {
        let _turn = if listing.blocks() > LARGE_RUN_HASHES { self.large_runs.acquire().await.ok() } else { None };
        let source = provider_source(self.peers, self.publisher, self.address.clone(), listing.id());
        let ids: Vec<_> = Manifest::read(std::slice::from_ref(listing), &source).await?.ids().collect();
        ensure(ids.len() as u64 == listing.blocks(), "a manifest is not of the size that it says").map(|()| ids)
    }
}
