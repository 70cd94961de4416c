//! From names and links to open indexes.

use std::collections::HashSet;
use std::path::PathBuf;
use std::str::FromStr;

use futures::future::join_all;

use super::assist::Errand;
use super::remote::Remote;
use super::{Client, IndexKind, OpenIndex, Searcher};
use crate::error::{Error, Result};
use crate::home::{Held, LocalIndex, Name};
use crate::index::Snapshot;
use crate::net::Meter;
use crate::root::{Access, Edition, Link, PublicKey, Root};
use crate::search::{Failure, Query};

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

/// What a [`Searcher`] searches, and how.
#[derive(Clone, Default)]
pub struct SearchOptions {
    /// With none, every local index, subscription and mirror.
    pub indexes: Vec<Target>,
    /// Neither reads nor fills the cache below the prefetched layers.
    pub no_cache: bool,
    /// Sends each query to providers that have the keys, who send back all that it needs in one round. They learn the
    /// query, and cannot change the results.
    pub assist: bool,
    /// With `assist`, a query and its limit that go out with the request for a link's root, which saves a round.
    pub first_search: Option<(Query, usize)>,
    /// Counts what opening links costs. [Search with it](Searcher::search_metered) to have that in the first cost.
    pub meter: Meter,
}

impl SearchOptions {
    /// For these indexes, and without the cache, so that nothing of the search is left on disk.
    pub fn uncached(indexes: impl Into<Vec<Target>>) -> Self {
        Self { indexes: indexes.into(), no_cache: true, ..Self::default() }
    }
}

/// What a home holds under a name.
#[non_exhaustive]
pub struct Listed {
    /// An index of its own, a subscription or a mirror.
    pub kind: IndexKind,
    /// Who signs it.
    pub publisher: PublicKey,
    /// The edition that is held.
    pub edition: Edition,
    /// `None` for a mirror without keys.
    pub snapshot: Option<Snapshot>,
}

impl Client {
    /// Every local index and subscription, whether or not it can be opened.
    pub fn names(&self) -> Result<Vec<Name>> {
        let local = self.home.indexes()?.into_iter().map(|index| index.name().clone());
        Ok(local.chain(self.home.subscriptions()?.into_iter().map(|subscription| subscription.name)).collect())
    }

    /// What this home holds under a name, without the network.
    pub async fn listed(&self, name: &Name) -> Result<Listed> {
        let listed = |kind, root: &Root, snapshot| Listed {
            kind,
            publisher: root.publisher(),
            edition: root.edition(),
            snapshot,
        };
        let (index, subscription) = (self.home.index(name), self.home.subscription(name));
        if !subscription.exists() {
            return self
                .own_snapshot(&index)
                .await
                .map(|snapshot| listed(IndexKind::Index, snapshot.root(), Some(snapshot.clone())));
        }
        let Held { link, root, blocks, is_whole, .. } = subscription.held()?;
        let snapshot = if link.access == Access::Verify {
            None
        } else {
            Some(Snapshot::open(root.clone(), &link.access, blocks).await?)
        };
        Ok(listed(if is_whole { IndexKind::Mirror } else { IndexKind::Subscription }, &root, snapshot))
    }

    async fn own_snapshot(&self, index: &LocalIndex) -> Result<Snapshot> {
        if index.exists() {
            index.snapshot().await
        } else {
            Err(Error::NoSuchName { what: "index or subscription", name: index.name().to_string() })
        }
    }

    /// `mirrored` are the indexes of which this home has a mirror.
    async fn open_name(&self, name: &Name, mirrored: &HashSet<PublicKey>) -> Result<OpenIndex> {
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
        let has_other_mirror = !is_mirror && mirrored.contains(&own.held.link.publisher);
        let remote = if has_other_mirror { Remote::mirrored(self, &own.held.link).await?.unwrap_or(own) } else { own };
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

    /// Opens indexes for any number of searches.
    ///
    /// An index that is out of reach is left for the search to report. So is any failure among unnamed indexes.
    pub async fn searcher(&self, options: &SearchOptions) -> Result<Searcher> {
        let SearchOptions { indexes: targets, meter, .. } = options;
        let errand =
            options.first_search.clone().filter(|_| options.assist).map(|(query, limit)| Errand { query, limit });
        let all: Vec<_> = if targets.is_empty() {
            self.searchable_names()?.into_iter().map(Target::Name).collect()
        } else {
            targets.to_vec()
        };
        let cache = (!options.no_cache).then(|| self.home.cache_folder());
        // All roots come before any layer below them, so that several links share their rounds.
        let find = async |target: &Target| {
            let Target::Link(link) = target else { return None };
            Some(match link.access.index_key_to_search() {
                Ok(_) => Remote::open_assisted(self, link, errand.as_ref(), meter).await,
                Err(error) => Err(error),
            })
        };
        let remotes = join_all(all.iter().map(find)).await;
        let mirrors = self.home.mirrors()?.into_iter().filter_map(|mirror| mirror.state().ok());
        let mirrored = mirrors.map(|state| state.link.publisher).collect();
        let open = async |(target, remote): (&Target, Option<Result<Remote>>)| match (target, remote) {
            (Target::Name(name), _) => (name.to_string(), self.open_name(name, &mirrored).await),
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
            Ok(Searcher { indexes, unopened, cache, is_assisted: options.assist })
        }
    }
}
