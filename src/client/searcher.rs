//! Searches a set of local indexes, subscriptions and links together, and keeps them on their newest editions.

use std::collections::HashSet;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::Client;
use super::assist::Errand;
use super::remote::{MIN_POLL_INTERVAL, Remote};
use crate::error::{Error, Result};
use crate::home::{Held, LocalIndex, Name};
use crate::index::{Snapshot, StoredDocument};
use crate::log::Offset;
use crate::net::{Meter, Probe};
use crate::root::{Access, Link, Root};
use crate::search::{Failure, Highlighter, Hit, NamedIndex, Query, Ranking, Results, rank};

/// Searches that follow each other more closely than this, as when typing, share one check for a newer edition.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// An index as a user names it.
#[derive(Clone, Debug)]
pub enum Target {
    /// A local index or a subscription.
    Name(Name),
    /// An index that need not be subscribed to.
    Link(Link),
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if Link::is_meant(text) { text.parse().map(Self::Link) } else { text.parse().map(Self::Name) }
    }
}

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

/// What a search cost, counted at the network's edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Cost {
    /// Dependent round trips until titles and URLs were known.
    pub rounds_to_titles: u32,
    /// Dependent round trips in all.
    pub rounds: u32,
    /// All the answers' bytes, with proofs and duplicates.
    pub bytes: u64,
    /// Milliseconds until titles and URLs were known.
    pub ms_to_titles: f64,
    /// Milliseconds in all.
    pub ms: f64,
}

/// A search's results and cost.
pub struct Outcome {
    /// The hits, and what could not be read.
    pub results: Results,
    /// What it took.
    pub cost: Cost,
    /// For each index that answered, its name and what finds the query in its text.
    pub highlighters: Vec<(String, Highlighter)>,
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
    remote: Option<Remote>,
    local: Option<LocalIndex>,
    probe: Option<Probe>,
    probed: Option<Instant>,
}

impl OpenIndex {
    fn new(name: String, kind: IndexKind, snapshot: Snapshot, remote: Option<Remote>) -> Self {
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

    fn metered(&self, meter: &Meter, cache: &Option<PathBuf>) -> Snapshot {
        self.remote.as_ref().map_or_else(
            || self.snapshot.clone(),
            |remote| self.snapshot.with_source(remote.source(meter, cache.clone())),
        )
    }

    /// The newest edition that is known without waiting for one, ready to read.
    pub async fn newest(&mut self) -> Result<Snapshot> {
        let meter = Meter::default();
        self.start_probe(&meter);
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

    fn start_probe(&mut self, meter: &Meter) -> bool {
        let is_due = self.enabled && self.probed.is_none_or(|time| time.elapsed() > PROBE_INTERVAL);
        let Some(remote) = self.remote.as_ref().filter(|remote| is_due && !remote.held.is_whole) else { return false };
        (self.probe, self.probed) = (Some(remote.probe(meter)), Some(Instant::now()));
        true
    }

    /// Waits for the probe's first answer, and says whether that moved the index to a newer edition.
    async fn catch_up(&mut self, meter: &Meter) -> Result<bool> {
        let (Some(remote), Some(probe)) = (&mut self.remote, &mut self.probe) else { return Ok(false) };
        let newer = probe.newer_root().await?;
        self.offline = !probe.was_answered();
        let Some(root) = newer else { return Ok(false) };
        remote.switch_to(root, meter).await?;
        self.snapshot = remote.snapshot(meter, None).await?;
        Ok(true)
    }
}

/// Open indexes, ready for any number of searches.
pub struct Searcher {
    /// In the order that they were named, or else local ones first and by name.
    pub indexes: Vec<OpenIndex>,
    /// Those that could not be opened. The next search reports them.
    unopened: Vec<Failure>,
    cache: Option<PathBuf>,
    is_assisted: bool,
}

impl Client {
    /// Every local index and subscription, whether or not it can be opened.
    pub fn names(&self) -> Result<Vec<Name>> {
        let local = self.home.indexes()?.into_iter().map(|index| index.name().clone());
        Ok(local.chain(self.home.subscriptions()?.into_iter().map(|subscription| subscription.name)).collect())
    }

    /// What this home holds under a name, without the network. A mirror without keys has only a root.
    pub async fn held(&self, name: &Name) -> Result<(IndexKind, Root, Option<Snapshot>)> {
        let (index, subscription) = (self.home.index(name), self.home.subscription(name));
        if !subscription.exists() {
            return self
                .own_snapshot(&index)
                .await
                .map(|snapshot| (IndexKind::Index, snapshot.root().clone(), Some(snapshot)));
        }
        let Held { link, root, blocks, is_whole } = subscription.held()?;
        let snapshot = if link.access == Access::Verify {
            None
        } else {
            Some(Snapshot::open(root.clone(), &link.access, blocks).await?)
        };
        Ok((if is_whole { IndexKind::Mirror } else { IndexKind::Subscription }, root, snapshot))
    }

    async fn own_snapshot(&self, index: &LocalIndex) -> Result<Snapshot> {
        if index.exists() {
            index.snapshot().await
        } else {
            Err(Error::NoSuchName { what: "index or subscription", name: index.name().to_string() })
        }
    }

    async fn open_name(&self, name: &Name) -> Result<OpenIndex> {
        let (index, subscription) = (self.home.index(name), self.home.subscription(name));
        if !subscription.exists() {
            let snapshot = self.own_snapshot(&index).await?;
            return Ok(OpenIndex {
                local: Some(index),
                ..OpenIndex::new(name.to_string(), IndexKind::Index, snapshot, None)
            });
        }
        let own = Remote::resume(self, &subscription).await?;
        let is_mirror = own.held.is_whole;
        let remote = if is_mirror { own } else { Remote::mirrored(self, &own.held.link).await?.unwrap_or(own) };
        let kind = if remote.held.is_whole { IndexKind::Mirror } else { IndexKind::Subscription };
        let index =
            OpenIndex::new(name.to_string(), kind, remote.snapshot(&Meter::default(), None).await?, Some(remote));
        Ok(OpenIndex { is_from_other_mirror: kind.is_whole() && !is_mirror, ..index })
    }

    async fn open_link(remote: Remote, meter: &Meter, cache: Option<PathBuf>) -> Result<OpenIndex> {
        let (snapshot, kind) = (
            remote.snapshot(meter, cache).await?,
            if remote.held.is_whole { IndexKind::Mirror } else { IndexKind::Link },
        );
        if kind == IndexKind::Link && !remote.was_assisted() {
            // This is only a head start: the search reports whatever it needs and cannot get.
            _ = snapshot.load_small_top().await;
        }
        Ok(OpenIndex {
            is_from_other_mirror: kind.is_whole(),
            ..OpenIndex::new(snapshot.name().to_owned(), kind, snapshot, Some(remote))
        })
    }

    /// Those of the names that have the keys to search, or all if none has.
    fn searchable_names(&self) -> Result<Vec<Name>> {
        let is_keyless =
            |name: &Name| self.home.subscription(name).state().is_ok_and(|state| state.link.access == Access::Verify);
        let (keyless, searchable): (Vec<_>, Vec<_>) = self.names()?.into_iter().partition(is_keyless);
        Ok(if searchable.is_empty() { keyless } else { searchable })
    }

    /// Opens these indexes, or with no targets every local index and subscription. `meter` counts what links cost.
    ///
    /// An index that is out of reach is left for the search to report. So is any failure among unnamed indexes.
    pub async fn searcher(&self, targets: &[Target], use_cache: bool, meter: &Meter) -> Result<Searcher> {
        self.open_all(targets, use_cache, None, meter).await
    }

    /// As [`Self::searcher`], but providers that have the keys are sent each query, and send back all that it needs in
    /// one round. They cannot change the results.
    ///
    /// The `first` query and limit, if they are known, go out to links' nodes with the request for the root.
    pub async fn assisted_searcher(
        &self,
        targets: &[Target],
        use_cache: bool,
        first: Option<(&Query, usize)>,
        meter: &Meter,
    ) -> Result<Searcher> {
        let errand = first.map(|(query, limit)| Errand { query: query.clone(), limit });
        Ok(Searcher { is_assisted: true, ..self.open_all(targets, use_cache, errand.as_ref(), meter).await? })
    }

    async fn open_all(
        &self,
        targets: &[Target],
        use_cache: bool,
        errand: Option<&Errand>,
        meter: &Meter,
    ) -> Result<Searcher> {
        let all: Vec<_> = if targets.is_empty() {
            self.searchable_names()?.into_iter().map(Target::Name).collect()
        } else {
            targets.to_vec()
        };
        let cache = use_cache.then(|| self.home.cache_folder());
        // All roots come before any layer below them, so that several links share their rounds.
        let find = async |target: &Target| {
            let Target::Link(link) = target else { return None };
            Some(match link.access.index_key_to_search() {
                Ok(_) => Remote::open_assisted(self, link, errand, meter).await,
                Err(error) => Err(error),
            })
        };
        let remotes = join_all(all.iter().map(find)).await;
        let open = async |(target, remote): (&Target, Option<Result<Remote>>)| match (target, remote) {
            (Target::Name(name), _) => (name.to_string(), self.open_name(name).await),
            (Target::Link(link), remote) => {
                let opened =
                    async { Self::open_link(remote.unwrap_or(Err(Error::NotHeld))?, meter, cache.clone()).await };
                (format!("link {:.8}", link.publisher), opened.await)
            }
        };
        let (mut indexes, mut unopened, mut publishers) = (Vec::<OpenIndex>::new(), Vec::new(), HashSet::new());
        for (label, opened) in join_all(all.iter().zip(remotes).map(open)).await {
            match opened {
                // One index under two names would give every hit twice.
                Ok(index) if !publishers.insert(index.snapshot.root().publisher()) => {}
                Ok(index) if indexes.iter().any(|other| other.name == index.name) => {
                    indexes.push(OpenIndex { name: label, ..index })
                }
                Ok(index) => indexes.push(index),
                Err(error) if error.is_out_of_reach() || (targets.is_empty() && all.len() > 1) => {
                    unopened.push(Failure { index: label, error })
                }
                Err(error) => return Err(error),
            }
        }
        if all.is_empty() {
            Err(Error::NothingToSearch)
        } else {
            Ok(Searcher { indexes, unopened, cache, is_assisted: false })
        }
    }
}

impl Searcher {
    /// The one index that was asked for, or why it could not be opened.
    pub fn into_only(mut self) -> Result<OpenIndex> {
        self.indexes.pop().ok_or_else(|| self.unopened.pop().map_or(Error::NothingToSearch, |failure| failure.error))
    }

    fn named(&self, meter: &Meter) -> Vec<NamedIndex> {
        let named =
            |index: &OpenIndex| NamedIndex { name: index.name.clone(), snapshot: index.metered(meter, &self.cache) };
        self.indexes.iter().filter(|index| index.enabled).map(named).collect()
    }

    /// Ranks on the editions held, beside a check for newer ones. Only if there is one does it rank again.
    async fn rank(&mut self, query: &Query, limit: usize, meter: &Meter) -> (Ranking, Vec<Failure>) {
        let probing: Vec<_> = self.indexes.iter_mut().map(|index| index.start_probe(meter)).collect();
        if self.is_assisted {
            let errand = Errand { query: query.clone(), limit };
            let remotes =
                self.indexes.iter_mut().filter(|index| index.enabled).filter_map(|index| index.remote.as_mut());
            join_all(remotes.map(|remote| remote.get_assistance(&errand, meter)).collect::<Vec<_>>()).await;
        }
        let mut ranking = rank(&self.named(meter), query, limit).await;
        let probed = self.indexes.iter_mut().zip(probing).filter(|(_, probing)| *probing);
        let (mut moved, mut failures) = (false, std::mem::take(&mut self.unopened));
        for (outcome, index) in
            join_all(probed.map(async |(index, _)| (index.catch_up(meter).await, index.name.clone()))).await
        {
            match outcome {
                Ok(has_moved) => moved |= has_moved,
                Err(error) => failures.push(Failure { index, error }),
            }
        }
        if moved {
            ranking = rank(&self.named(meter), query, limit).await;
        }
        (ranking, failures)
    }

    /// Searches the enabled indexes. `on_titles` sees the hits before their snippets are there.
    pub async fn search(
        &mut self,
        query: &Query,
        limit: usize,
        meter: &Meter,
        on_titles: impl FnOnce(&[Hit]),
    ) -> Outcome {
        let (ranking, failures) = self.rank(query, limit, meter).await;
        let milliseconds = || (meter.elapsed().as_secs_f64() * 1e5).round() / 100.0;
        let (mut at_titles, highlighters) = ((0, 0.0), ranking.highlighters());
        let note_titles = |hits: &[Hit]| {
            at_titles = (meter.rounds(), milliseconds());
            on_titles(hits);
        };
        let mut results = ranking.into_results(note_titles).await;
        results.total_exact &= failures.is_empty();
        results.failures.extend(failures);
        let cost = Cost {
            rounds_to_titles: at_titles.0,
            rounds: meter.rounds(),
            bytes: meter.bytes(),
            ms_to_titles: at_titles.1,
            ms: milliseconds(),
        };
        Outcome { results, cost, highlighters }
    }

    /// Waits for the members that the last search asked and did not need, and remembers which of them are dead.
    pub async fn settle(&mut self) {
        let settle = async |index: &mut OpenIndex| {
            if let (Some(remote), Some(probe)) = (&mut index.remote, index.probe.take())
                && let Ok(true) = remote.settle(probe).await
                && let Ok(newer) = remote.snapshot(&Meter::default(), None).await
            {
                index.snapshot = newer;
            }
        };
        join_all(self.indexes.iter_mut().map(settle)).await;
    }

    /// The stored document of a hit.
    pub async fn document(&self, index: &str, offset: Offset) -> Result<Option<StoredDocument>> {
        let Some(index) = self.indexes.iter().find(|open| open.name == index) else { return Ok(None) };
        index.metered(&Meter::default(), &self.cache).document(offset).await
    }

    /// The newest version of the document with this URL, from the first index that has it, and that index's name.
    pub async fn show(&mut self, url: &str) -> Result<Option<(String, StoredDocument)>> {
        let (meter, mut failure) = (Meter::default(), self.unopened.pop().map(|failure| failure.error));
        self.indexes.iter_mut().for_each(|index| _ = index.start_probe(&meter));
        for index in &mut self.indexes {
            let find = async {
                index.catch_up(&meter).await?;
                let snapshot = index.metered(&meter, &self.cache);
                let Some(offset) = snapshot.find(url).await? else { return Ok(None) };
                snapshot.document(offset).await
            };
            match find.await {
                Ok(Some(document)) => return Ok(Some((index.name.clone(), document))),
                Ok(None) => {}
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(None), Err)
    }
}
