//! An index that lives on the network: the edition that is held of it, and its members.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Semaphore;

use super::Client;
use super::assist::{Errand, Gift, Pleading};
use super::prefetch::prefetch;
use crate::address::Address;
use crate::block::{BlockSource, Fallback, MemoryBlocks, Slice};
use crate::error::{Error, Result};
use crate::home::{Copier, Held, Scrutiny, Subscription};
use crate::index::{Snapshot, Timestamp};
use crate::net::{
    Found, MAX_PROBED, Member, Meter, Peers, Probe, Roster, Watches, network_source, newest_root, watch_root,
};
use crate::providers;
use crate::root::{Edition, Link, Root};
use crate::store::{Cached, blocking};

/// A list of members that is older than this many seconds is asked for again, beside a search.
const MEMBERS_MAX_AGE: u64 = 600;
/// How often members are polled while none of them will watch.
pub(super) const MIN_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The providers that a subscriber asks to assist. Not every one has the keys.
const ASSISTANTS: usize = 3;

/// What one client's indexes share, so that a thousand of them do not all ask at once and take their own queue for dead
/// nodes.
pub(super) struct Turns {
    reads: Semaphore,
    /// For the polls of followed indexes, which nobody is waiting for.
    polls: Semaphore,
    watches: Watches,
}

impl Default for Turns {
    fn default() -> Self {
        const READS: usize = 32;
        const POLLS: usize = 4;
        Self { reads: Semaphore::new(READS), polls: Semaphore::new(POLLS), watches: Watches::default() }
    }
}

/// A source whose reads wait their turn.
struct InTurn {
    source: Arc<dyn BlockSource>,
    turns: Arc<Turns>,
}

#[async_trait]
impl BlockSource for InTurn {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let _turn = self.turns.reads.acquire().await;
        self.source.read(slices).await
    }
}

pub(super) struct Remote {
    pub held: Held,
    /// Another root of the edition that is held has been seen.
    pub has_rival: bool,
    turns: Arc<Turns>,
    peers: Peers,
    /// Those that the user named besides the link's.
    extra_peers: Vec<Address>,
    /// When a node last listed the members.
    listed: Timestamp,
    subscription: Option<Subscription>,
    /// The edition has changed since the indexers were asked for its providers.
    needs_providers: bool,
    /// The last search that providers were asked to run, and what came of that.
    assistance: Option<(Errand, Option<Arc<Gift>>)>,
}

impl Remote {
    /// Asks a link's nodes for the newest root.
    pub async fn find(client: &Client, link: &Link, meter: &Meter) -> Result<Self> {
        Self::find_assisted(client, link, None, meter).await
    }

    async fn find_assisted(client: &Client, link: &Link, errand: Option<&Errand>, meter: &Meter) -> Result<Self> {
        let peers = client.peers(Roster::default(), meter).await;
        let addresses = [&client.extra_peers[..], &link.addresses].concat();
        let pleading =
            errand.map(|errand| (errand.clone(), Pleading::start(&peers, link, addresses.clone(), errand, false)));
        let Found { root, has_rival } =
            newest_root(&peers, link.publisher, client.lowest_edition(link)?, &addresses).await?;
        let assistance = match pleading {
            Some((errand, pleading)) => Some((errand, pleading.gift(&peers).await.map(Arc::new))),
            None => None,
        };
        let held = Held {
            link: link.clone(),
            root,
            blocks: Arc::new(MemoryBlocks::default()),
            is_whole: false,
            lacks_blocks: false,
        };
        let (extra_peers, listed) = (client.extra_peers.clone(), SystemTime::now().into());
        let turns = client.turns.clone();
        Ok(Self {
            held,
            has_rival,
            turns,
            peers,
            extra_peers,
            listed,
            subscription: None,
            needs_providers: false,
            assistance,
        })
    }

    /// A link's index as this home mirrors it, or else from the network.
    pub async fn open(client: &Client, link: &Link, meter: &Meter) -> Result<Self> {
        Self::open_assisted(client, link, None, meter).await
    }

    /// In the round that asks for the root, it also asks the link's nodes to run a search.
    pub async fn open_assisted(client: &Client, link: &Link, errand: Option<&Errand>, meter: &Meter) -> Result<Self> {
        match Self::mirrored(client, link).await? {
            Some(mirrored) => Ok(mirrored),
            None => Self::find_assisted(client, link, errand, meter).await,
        }
    }

    /// A mirror of a link's index, under that link's keys.
    pub async fn mirrored(client: &Client, link: &Link) -> Result<Option<Self>> {
        if client.mirror_of(link.publisher, Edition(0))?.is_none() {
            return Ok(None);
        }
        let Some(mirror) = client.mirror_of(link.publisher, client.lowest_edition(link)?)? else { return Ok(None) };
        let mut remote = Self::resume(client, &mirror).await?;
        remote.held.link.access = link.access.clone();
        remote.extra_peers.extend(link.addresses.clone());
        Ok(Some(remote))
    }

    /// Takes up a subscription from disk. It asks nobody.
    pub async fn resume(client: &Client, subscription: &Subscription) -> Result<Self> {
        let (held, (roster, listed)) = (subscription.held()?, subscription.roster());
        let (peers, extra_peers) = (client.peers(roster, &Meter::default()).await, client.extra_peers.clone());
        Ok(Self {
            held,
            has_rival: false,
            turns: client.turns.clone(),
            peers,
            extra_peers,
            listed,
            subscription: Some(subscription.clone()),
            needs_providers: false,
            assistance: None,
        })
    }

    pub fn is_published(&self) -> bool {
        self.subscription.as_ref().and_then(|own| own.state().ok()?.mirror).is_none_or(|mirror| mirror.is_published)
    }

    fn addresses(&self) -> Vec<Address> {
        [&self.extra_peers[..], &self.held.link.addresses].concat()
    }

    fn members_are_stale(&self) -> bool {
        Timestamp::from(SystemTime::now()).0.abs_diff(self.listed.0) > MEMBERS_MAX_AGE
    }

    fn metered(&self, meter: &Meter) -> Peers {
        Peers { meter: meter.clone(), ..self.peers.clone() }
    }

    /// Finds who provides the edition that is held.
    pub async fn resolve_providers(&self) {
        providers::resolve(&self.metered(&Meter::default()), self.held.root.publisher(), self.held.root.manifest())
            .await;
    }

    /// Asks the best providers to run a search, unless they have just been asked.
    pub async fn get_assistance(&mut self, errand: &Errand, meter: &Meter) {
        if !self.held.is_whole && self.assistance.as_ref().is_none_or(|(last, _)| last != errand) {
            let providers = self.peers.roster.providers().into_iter().filter(Member::is_trusted).take(ASSISTANTS);
            let (peers, addresses) = (self.metered(meter), providers.map(|provider| provider.address).collect());
            let pleading = Pleading::start(&peers, &self.held.link, addresses, errand, self.subscription.is_some());
            self.assistance = Some((errand.clone(), pleading.gift(&peers).await.map(Arc::new)));
        }
    }

    fn gift(&self) -> Option<Arc<dyn BlockSource>> {
        Some(self.assistance.as_ref()?.1.clone()?)
    }

    pub fn was_assisted(&self) -> bool {
        self.gift().is_some()
    }

    /// An edition's blocks on the network. `held` is tried first for its manifest, and for rebuilding.
    fn network(&self, root: &Root, meter: &Meter, held: &Arc<dyn BlockSource>) -> Arc<dyn BlockSource> {
        let source = network_source(&self.metered(meter), root, &self.addresses(), held);
        Arc::new(InTurn { source, turns: self.turns.clone() })
    }

    /// Words a failure to read a mirror so that it leads to its repair.
    pub fn explain_damage(&self, error: Error) -> Error {
        match &self.subscription {
            Some(mirror) if self.held.is_whole => mirror.explain_damage(error),
            _ => error,
        }
    }

    /// The held blocks, what a provider has sent ahead, the cache if there is one, and then the network.
    pub fn source(&self, meter: &Meter, cache: Option<PathBuf>) -> Arc<dyn BlockSource> {
        if self.held.is_whole {
            return self.held.blocks.clone();
        }
        let network = self.network(&self.held.root, meter, &self.held.blocks);
        let network = match cache {
            Some(folder) => Arc::new(Cached { folder, source: network }),
            None => network,
        };
        Arc::new(Fallback([Some(self.held.blocks.clone()), self.gift(), Some(network)].into_iter().flatten().collect()))
    }

    /// Opens the edition that is held.
    pub async fn snapshot(&self, meter: &Meter, cache: Option<PathBuf>) -> Result<Snapshot> {
        let opened = Snapshot::open(self.held.root.clone(), &self.held.link.access, self.source(meter, cache)).await;
        opened.map_err(|error| self.explain_damage(error))
    }

    /// Switches to a newer edition, once it is held.
    pub async fn switch_to(&mut self, Found { root, has_rival }: Found, meter: &Meter) -> Result<()> {
        self.hold(root, meter).await?;
        self.has_rival = has_rival;
        if has_rival {
            tracing::warn!(
                "index {:.8} has two roots of edition {}",
                self.held.link.publisher,
                self.held.root.edition()
            );
        }
        self.needs_providers = true;
        Ok(())
    }

    /// Fetches what is lacking of an edition's top layers, or for a mirror of all of it, and holds that edition.
    async fn hold(&mut self, root: Root, meter: &Meter) -> Result<()> {
        if let Some(mirror) = self.subscription.as_ref().filter(|_| self.held.is_whole) {
            let source = self.network(&root, meter, &(Arc::new(MemoryBlocks::default()) as _));
            let _lock = mirror.lock_runs().await?;
            if !mirror.is_mirror() || !mirror.is_to(root.publisher()) {
                return Err(Error::NoSuchName { what: "mirror", name: mirror.name.to_string() });
            }
            mirror.copy_runs(&root, source, Copier::Follower, &|_, _| {}).await?;
            let is_published = root.hash() != self.held.root.hash() || self.is_published();
            mirror.hold_whole(None, &root, is_published)?;
            self.held = Held { link: self.held.link.clone(), ..mirror.held()? };
        } else {
            let source = self.network(&root, meter, &self.held.blocks);
            let (_, layers) = prefetch(&root, &self.held.link.access, source, &|_, _| {}).await?;
            self.subscription.iter().try_for_each(|subscription| subscription.advance(&root, &layers))?;
            self.held = Held { root, blocks: Arc::new(layers), lacks_blocks: false, ..self.held.clone() };
        }
        Ok(())
    }

    /// Fetches again what is damaged of the edition that is held.
    async fn mend(&mut self) -> Result<()> {
        // What cannot be removed now is tried again after the next poll.
        self.subscription.iter().for_each(|subscription| _ = subscription.remove_leftovers());
        let root = self.held.root.clone();
        let is_damaged = match self.subscription.clone().filter(|_| self.held.is_whole) {
            Some(mirror) => {
                let root = root.clone();
                !blocking(move || mirror.runs().unsound(root.manifest(), Scrutiny::Suspect)).await.is_empty()
            }
            None => self.held.lacks_blocks,
        };
        if is_damaged { self.hold(root, &Meter::default()).await } else { Ok(()) }
    }

    /// Asks up to `breadth` members for a newer edition. With none left that is thought alive, it goes back to the
    /// link's addresses too.
    pub fn probe(&self, breadth: usize, meter: &Meter) -> Probe {
        let members = self.peers.roster.members();
        let mut strangers =
            if members.iter().any(Member::is_trusted) { self.extra_peers.clone() } else { self.addresses() };
        strangers.retain(|address| members.iter().all(|member| member.address != *address));
        Probe::start(&self.metered(meter), &self.held.root, breadth, self.members_are_stale(), strangers)
    }

    /// Waits out a probe, and keeps what it found: who is alive, and any newer edition. Says whether there was one.
    pub async fn settle(&mut self, mut probe: Probe) -> Result<bool> {
        probe.settle().await;
        let newer = probe.newer_root().await;
        if probe.was_answered() && self.members_are_stale() {
            (self.listed, self.needs_providers) = (SystemTime::now().into(), true);
        }
        let outcome = match newer {
            Ok(Some(found)) => self.switch_to(found, &Meter::default()).await.map(|()| true),
            Ok(None) if probe.was_answered() => self.mend().await.map(|()| false),
            other => other.map(|_| false),
        };
        // Without an indexer, probes find as much as asking would.
        if std::mem::take(&mut self.needs_providers) && !self.peers.roster.indexers(1).is_empty() {
            self.resolve_providers().await;
        }
        self.subscription.iter().for_each(|subscription| self.save_roster_in(subscription));
        outcome
    }

    /// Polls once, and then waits to be told of a newer edition. Gives `false` if there was none for a while.
    pub async fn follow(&mut self) -> Result<bool> {
        let turn = self.turns.polls.acquire().await;
        let mut probe = self.probe(MAX_PROBED, &Meter::default());
        probe.settle().await;
        drop(turn);
        if self.settle(probe).await? {
            return Ok(true);
        }
        let next_poll = tokio::time::sleep(MIN_POLL_INTERVAL);
        let Some(found) = watch_root(&self.peers, &self.turns.watches, &self.held.root).await else {
            next_poll.await;
            return Ok(false);
        };
        self.switch_to(found, &Meter::default()).await.map(|()| true)
    }

    /// Whether another command has changed the subscription since it was taken up.
    pub fn is_outdated(&self) -> bool {
        let is_same = |state: crate::home::State| {
            state.link == self.held.link
                && state.root.hash() == self.held.root.hash()
                && state.mirror.is_some() == self.held.is_whole
        };
        !self.subscription.as_ref().is_some_and(|own| own.state().is_ok_and(is_same))
    }

    pub fn save_roster_in(&self, subscription: &Subscription) {
        if subscription.is_to(self.held.link.publisher) {
            subscription.save_roster(&self.peers.roster, self.listed);
        }
    }
}
