//! An indexer: it follows each announced chain in a task of its own, so that a broken one holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::IndexerPolicy;
use super::advertisement::Announcement;
use super::chain::fitting_one_answer;
use super::ingest::Ingest;
use super::signed::{Refusal, Signed};
use super::table::{ChainState, Table};
use super::walk::Walk;
use crate::error::Result;
use crate::net::{NodeId, Peers, Server};
use crate::store::blocking;

/// As many as a node knows members.
const MAX_PUBLISHERS: usize = 4096;
const MAX_SYNCS: usize = 64;
const MAX_LARGE_RUNS: usize = 2;
/// What a sync has applied by then is kept, and the next goes on from there.
const SYNC_TIMEOUT: Duration = Duration::from_secs(600);
const TIDY_INTERVAL: Duration = Duration::from_secs(10);

/// What an indexer holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexerUsage {
    /// The chains that it follows.
    pub publishers: u64,
    /// Their live contexts.
    pub contexts: u64,
    /// The hashes of those.
    pub hashes: u64,
}

struct Followed {
    announcement: Signed<Announcement>,
    state: ChainState,
    due: Instant,
    is_syncing: bool,
    failures: u32,
}

pub(super) struct Indexer {
    pub table: Arc<Table>,
    policy: IndexerPolicy,
    server: Arc<Server>,
    followed: Mutex<BTreeMap<NodeId, Followed>>,
    news: Notify,
    large_runs: Semaphore,
}

impl Followed {
    fn new(announcement: Signed<Announcement>, state: ChainState) -> Self {
        Self { announcement, state, due: Instant::now(), is_syncing: false, failures: 0 }
    }
}

impl Indexer {
    /// Takes up the chains that it followed before, and forgets those that the policy now rules out.
    pub fn new(table: Table, policy: IndexerPolicy, server: Arc<Server>) -> Result<Self> {
        let mut followed = BTreeMap::new();
        for (publisher, state) in table.chains()? {
            let is_allowed = policy.allows(publisher) && policy.is_in_shard(publisher);
            let is_allowed =
                is_allowed && table.records(publisher)?.values().all(|record| policy.allows(record.provider.id));
            match Signed::verify(state.announcement.clone()).ok().filter(|_| is_allowed) {
                Some(announcement) => _ = followed.insert(publisher, Followed::new(announcement, state)),
                None => table.forget(publisher)?,
            }
        }
        let (table, large_runs) = (Arc::new(table), Semaphore::new(MAX_LARGE_RUNS));
        Ok(Self { table, policy, server, followed: followed.into(), news: Notify::new(), large_runs })
    }

    /// Takes a member's announcement. A repeat, and one for another indexer's share, cost nothing.
    pub fn hear(&self, announcement: Signed<Announcement>) -> Result<(), Refusal> {
        let (publisher, found, mut followed) = (announcement.signer, announcement.number, self.followed.lock());
        let has_room = followed.len() < MAX_PUBLISHERS;
        match followed.get_mut(&publisher) {
            _ if !self.policy.is_in_shard(publisher) => return Ok(()),
            _ if !self.policy.allows(publisher) => return Err(Refusal::Denied),
            Some(known) if found == known.announcement.number => return Ok(()),
            Some(known) if found < known.announcement.number => {
                return Err(Refusal::Replayed { found, known: known.announcement.number });
            }
            Some(known) => (known.announcement, known.due) = (announcement, Instant::now()),
            None if !has_room => return Err(Refusal::Oversized("the number of publishers", MAX_PUBLISHERS as u64)),
            None => {
                _ = followed.insert(
                    publisher,
                    Followed::new(announcement, ChainState { heard: self.server.now(), ..ChainState::default() }),
                )
            }
        }
        self.news.notify_one();
        Ok(())
    }

    /// Only of chains that answer, or indexers would keep a dead one alive between them.
    pub fn announcements(&self) -> Vec<Bytes> {
        let followed = self.followed.lock();
        let answering = followed.values().filter(|chain| chain.failures == 0 && chain.state.applied.is_some());
        fitting_one_answer(answering.map(|chain| chain.announcement.bytes.clone()))
    }

    pub fn usage(&self) -> Result<IndexerUsage> {
        let (hashes, contexts) = self.table.counts()?;
        Ok(IndexerUsage { publishers: self.followed.lock().len() as u64, contexts, hashes })
    }

    /// Syncs the chains as they fall due. It never returns.
    pub async fn run(self: Arc<Self>, peers: Peers) {
        let mut syncs = JoinSet::new();
        let _tidying = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(tidy(self.table.clone())));
        loop {
            let (now, mut next) = (Instant::now(), Instant::now() + self.policy.poll_interval());
            for chain in self.followed.lock().values_mut().filter(|chain| !chain.is_syncing) {
                if chain.due > now {
                    next = next.min(chain.due);
                } else if syncs.len() < MAX_SYNCS {
                    (chain.is_syncing, chain.due) = (true, now + self.policy.poll_interval());
                    syncs.spawn(self.clone().sync(peers.clone(), chain.announcement.clone(), chain.state.clone()));
                }
            }
            tokio::select! {
                () = self.news.notified() => {}
                () = tokio::time::sleep_until(next) => {}
                Some(_) = syncs.join_next() => {}
            }
        }
    }

    async fn sync(self: Arc<Self>, peers: Peers, announcement: Signed<Announcement>, mut state: ChainState) {
        let publisher = announcement.signer;
        let outcome = timeout(SYNC_TIMEOUT, self.catch_up(&peers, &announcement, &mut state)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Refusal::Unreachable("too slow".to_owned())));
        let has_expired =
            outcome.is_err() && self.server.now().saturating_sub(state.heard) > self.policy.expiry.as_secs();
        if has_expired {
            tracing::info!("forgetting what {publisher} advertised, since it has been out of reach");
            let table = self.table.clone();
            blocking(move || table.forget(publisher)).await.unwrap_or_else(|error| tracing::error!("{error}"));
            self.followed.lock().remove(&publisher);
        } else if let Some(chain) = self.followed.lock().get_mut(&publisher) {
            (chain.state, chain.is_syncing, chain.failures) =
                (state, false, if outcome.is_ok() { 0 } else { chain.failures + 1 });
            if let Err(refusal) = outcome {
                tracing::warn!("refused the advertisements of {publisher}: {refusal}");
                chain.due = chain.due.min(Instant::now() + Duration::from_secs(1 << chain.failures.min(16)));
            }
        }
    }

    async fn catch_up(
        &self,
        peers: &Peers,
        announcement: &Signed<Announcement>,
        state: &mut ChainState,
    ) -> Result<(), Refusal> {
        let (publisher, now) = (announcement.signer, self.server.now());
        let (address, advertisements) =
            Walk { peers, publisher, known: state.applied, now }.run(&announcement.addresses).await?;
        (state.announcement, state.heard) = (announcement.bytes.clone(), now);
        let Self { table, policy, large_runs, .. } = self;
        Ingest { table, policy, peers, large_runs, publisher, address, state }.run(advertisements).await
    }
}

async fn tidy(table: Arc<Table>) {
    loop {
        tokio::time::sleep(TIDY_INTERVAL).await;
        let table = table.clone();
        blocking(move || table.tidy()).await.unwrap_or_else(|error| tracing::error!("{error}"));
    }
}
