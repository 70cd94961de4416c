//! One index that is open for reading, and how it moves on to newer editions.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;

use super::remote::{MIN_POLL_INTERVAL, Remote};
use crate::error::{Error, Result};
use crate::home::LocalIndex;
use crate::index::Snapshot;
use crate::net::{MAX_PROBED, Meter, Probe};

/// Searches that follow each other more closely than this, as when typing, share one check for a newer edition.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// Where an open index comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum IndexKind {
    /// This home builds it.
    Index,
    /// This home holds its top layers.
    Subscription,
    /// This home holds all of it.
    Mirror,
    /// Nothing is kept of it.
    Link,
}

impl IndexKind {
    /// Whether all of it is on this machine.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Index | Self::Mirror)
    }
}

/// One of a searcher's indexes.
pub struct OpenIndex {
    /// What results call it.
    pub name: String,
    /// Where it comes from.
    pub kind: IndexKind,
    /// The edition that is searched.
    pub snapshot: Snapshot,
    /// Whether searches take it in.
    pub enabled: bool,
    /// No member answered the last check for a newer edition.
    pub offline: bool,
    /// It was named by a link or a plain subscription, and a mirror stands in for that.
    pub is_from_other_mirror: bool,
    pub(super) remote: Option<Remote>,
    pub(super) local: Option<LocalIndex>,
    pub(super) probe: Option<Probe>,
    pub(super) probed: Option<Instant>,
}

impl OpenIndex {
    pub(super) fn new(name: String, kind: IndexKind, snapshot: Snapshot, remote: Option<Remote>) -> Self {
        // A link's root has only just been fetched.
        let probed = (kind == IndexKind::Link).then(Instant::now);
        Self {
            name,
            kind,
            snapshot,
            enabled: true,
            offline: false,
            is_from_other_mirror: false,
            remote,
            local: None,
            probe: None,
            probed,
        }
    }

    /// Whether a provider has run the last search too, and sent ahead what it read.
    pub fn was_assisted(&self) -> bool {
        self.remote.as_ref().is_some_and(Remote::was_assisted)
    }

    /// Whether two homes have published this edition under one key. Everyone settles on the same one of the two, and
    /// what only the other had is missing until its publisher recovers.
    pub fn is_forked(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.has_rival)
    }

    /// Words a failure to read an index that is all on this machine so that it leads to its repair.
    pub(super) fn explain_damage(&self, error: Error) -> Error {
        match (&self.local, &self.remote) {
            (Some(local), _) => local.explain_damage(error),
            (_, Some(remote)) => remote.explain_damage(error),
            _ => error,
        }
    }

    pub(super) fn metered(&self, meter: &Meter, cache: &Option<PathBuf>) -> Snapshot {
        self.remote.as_ref().map_or_else(
            || self.snapshot.clone(),
            |remote| self.snapshot.with_source(remote.source(meter, cache.clone())),
        )
    }

    /// The newest edition that is known without waiting for one, ready to read.
    pub async fn newest(&mut self) -> Result<Snapshot> {
        let meter = Meter::default();
        self.start_probe(MAX_PROBED, &meter);
        self.catch_up(&meter).await?;
        Ok(self.metered(&meter, &None))
    }

    /// Waits for the next edition, through any time that the network is out of reach.
    pub async fn next_edition(&mut self) -> Result<Snapshot> {
        /// A local root is a small file, so looking often costs little.
        const LOCAL_POLL_INTERVAL: Duration = Duration::from_millis(100);
        let (root, mut pause) = (self.snapshot.root().hash(), Duration::ZERO);
        while self.snapshot.root().hash() == root {
            tokio::time::sleep(pause).await;
            let newer = match (&mut self.remote, &self.local) {
                (Some(remote), _) => match remote.follow().await {
                    Ok(true) => remote.snapshot(&Meter::default(), None).await.map(Some),
                    other => other.map(|_| None),
                },
                (_, Some(local)) if local.newest_root()?.hash() != root => local.snapshot().await.map(Some),
                _ => Ok(None),
            };
            match newer {
                Ok(Some(snapshot)) => self.snapshot = snapshot,
                Ok(None) => pause = LOCAL_POLL_INTERVAL,
                Err(error) if error.is_out_of_reach() => pause = MIN_POLL_INTERVAL,
                Err(error) => return Err(error),
            }
        }
        Ok(self.metered(&Meter::default(), &None))
    }

    pub(super) fn start_probe(&mut self, breadth: usize, meter: &Meter) -> bool {
        let is_due = self.enabled && self.probed.is_none_or(|time| time.elapsed() > PROBE_INTERVAL);
        let Some(remote) = self.remote.as_ref().filter(|remote| is_due && !remote.held.is_whole) else { return false };
        (self.probe, self.probed) = (Some(remote.probe(breadth, meter)), Some(Instant::now()));
        true
    }

    /// Waits for the probe's first answer, and says whether that moved the index to a newer edition.
    pub(super) async fn catch_up(&mut self, meter: &Meter) -> Result<bool> {
        let (Some(remote), Some(probe)) = (&mut self.remote, &mut self.probe) else { return Ok(false) };
        let newer = probe.newer_root().await?;
        self.offline = !probe.was_answered();
        let Some(found) = newer else { return Ok(false) };
        remote.switch_to(found, meter).await?;
        self.snapshot = remote.snapshot(meter, None).await?;
        Ok(true)
    }
}
