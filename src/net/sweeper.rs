//! Finds what each new root supersedes, soon after it comes, and frees what has expired.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::participant::Policy;
use super::upkeep::Upkeep;
use crate::error::Result;
use crate::root::{PublicKey, Rank, Root};
use crate::splitfile::{Listing, RunId};
use crate::store::{Store, SweepRules, Swept};

/// Roots that follow each other more closely than this share a sweep.
const MIN_PAUSE: Duration = Duration::from_millis(500);
/// An index rests this many times as long as its last sweep took, so that a large one that is watched takes no core.
const REST_FACTOR: u32 = 10;
/// How soon a manifest that was out of reach, or a root that could not be confirmed, is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// What is known of an index since its last sweep.
struct LastSweep {
    /// The runs that the root listed, if their manifest could be read.
    runs: Option<Vec<RunId>>,
    rests_until: Instant,
    /// When the next sweep is due although no root has come.
    due: Instant,
    has_overdue_leases: bool,
}

pub(super) struct Sweeper {
    upkeep: Arc<Upkeep>,
    indexes: BTreeMap<PublicKey, LastSweep>,
}

fn runs_of(root: Option<&Root>) -> Vec<RunId> {
    root.map(Root::manifest).unwrap_or_default().iter().map(Listing::id).collect()
}

impl Sweeper {
    pub fn new(upkeep: Arc<Upkeep>) -> Self {
        Self { upkeep, indexes: BTreeMap::new() }
    }

    /// It never returns.
    pub async fn run(mut self) {
        let mut new_roots = self.upkeep.server.new_roots();
        loop {
            new_roots = new_roots.resubscribe();
            self.sweep_what_is_due().await.unwrap_or_else(|error| tracing::error!("{error}"));
            sleep(MIN_PAUSE).await;
            _ = timeout(self.time_to_next_sweep(), new_roots.recv()).await;
        }
    }

    fn time_to_next_sweep(&self) -> Duration {
        let unswept = self.upkeep.server.store.unswept();
        let next = |(owner, last): (&PublicKey, &LastSweep)| match unswept.contains_key(owner) {
            true => last.rests_until,
            false => last.due.max(last.rests_until),
        };
        let soonest = self.indexes.iter().map(next).min();
        soonest.map_or(Duration::MAX, |time| time.duration_since(Instant::now())).min(self.upkeep.policy.tick)
    }

    async fn sweep_what_is_due(&mut self) -> Result<()> {
        let server = self.upkeep.server.clone();
        let owners = server.with_store(Store::owners).await?;
        self.indexes.retain(|owner, _| owners.contains(owner));
        let unswept = server.store.unswept();
        for owner in owners {
            let last = self.indexes.get(&owner);
            let is_due = last.is_none_or(|last| last.due <= Instant::now());
            if last.is_some_and(|last| Instant::now() < last.rests_until) || !(is_due || unswept.contains_key(&owner)) {
                continue;
            }
            let root = server.with_store(move |store| store.root(owner)).await?;
            // Most of a watcher's editions differ only in the run that rides in the root.
            if !is_due && last.is_some_and(|last| last.runs == Some(runs_of(root.as_ref()))) {
                server.store.note_swept(owner, root.as_ref().map(Root::rank).unwrap_or_default());
                continue;
            }
            let has_overdue_leases = last.is_some_and(|last| last.has_overdue_leases);
            let last = if has_overdue_leases {
                self.sweep_with_leases(owner).await
            } else {
                self.sweep(owner, root, Leases::Hold).await
            };
            self.indexes.insert(owner, last?);
        }
        Ok(())
    }

    async fn sweep_with_leases(&self, owner: PublicKey) -> Result<LastSweep> {
        let greeter = self.upkeep.greeter();
        let renewed = self.upkeep.visit(&greeter, owner).renew_root().await?;
        self.sweep(owner, renewed.root, if renewed.is_confirmed { Leases::End } else { Leases::Hold }).await
    }

    async fn sweep(&self, owner: PublicKey, root: Option<Root>, leases: Leases) -> Result<LastSweep> {
        let Upkeep { server, policy, .. } = &*self.upkeep;
        let runs = runs_of(root.as_ref());
        let rank: Rank = root.as_ref().map(Root::rank).unwrap_or_default();
        let mut listed = HashSet::new();
        if let Some(root) = root {
            let manifest = self.upkeep.list(&self.upkeep.greeter(), root).await.manifest;
            // A manifest that is out of reach is never a reason to delete.
            if manifest.unreachable_groups > 0 {
                let retry = Instant::now() + RETRY_INTERVAL;
                return Ok(LastSweep { runs: None, rests_until: retry, due: retry, has_overdue_leases: false });
            }
            listed.extend(manifest.ids());
        }
        let Policy { grace, lease, .. } = *policy;
        let now = server.now();
        let started = Instant::now();
        let sweep = move |store: &Store| {
            let is_listed = &|id| listed.contains(&id);
            let rules =
                SweepRules { root: rank, is_listed, grace, lease, is_root_confirmed: leases == Leases::End, now };
            store.sweep(owner, &rules).inspect(|_| store.note_swept(owner, rank))
        };
        let Swept { next_expiry, has_overdue_leases } = server.with_store(sweep).await?;
        // Pieces may be put at any time, so there is a sweep before any lease can end.
        let wait = if has_overdue_leases { RETRY_INTERVAL } else { lease };
        Ok(LastSweep {
            runs: Some(runs),
            rests_until: Instant::now() + started.elapsed() * REST_FACTOR,
            due: Instant::now() + next_expiry.map_or(wait, |next| next.min(wait)),
            has_overdue_leases,
        })
    }
}

/// Whether pending pieces that are past their lease are freed.
#[derive(Clone, Copy, PartialEq)]
enum Leases {
    End,
    Hold,
}
