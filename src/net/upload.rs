//! Puts an edition on the network: every group's blocks first, and the root only when they are acknowledged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::StreamExt;
use tokio::time::Instant;

use super::fetch::network_source;
use super::membership::Greeter;
use super::placement::{COPIES, Holders, NEIGHBOURHOOD, losses_survived, nobody_for, usual_holders};
use super::placer::{Delivery, Placer};
use super::roster::Member;
use super::survey::Depth;
use super::transport::NodeId;
use super::warrant::{Grant, Warrant};
use super::wire::MAX_ITEMS;
use crate::address::Address;
use crate::block::{BLOCK_BYTES, BlockSource, MemoryBlocks};
use crate::error::{Error, Result};
use crate::root::{MAX_ADDRESSES, PublisherKeys, Rank, Root};
use crate::splitfile::{Group, Listing, Manifest};
use crate::store::UploadKind;

/// Groups placed together, so that each node gets a full message and syncs its disk once for it.
const WINDOW_GROUPS: usize = 4;
/// One window travels while another is written.
const WINDOWS_UNDER_WAY: usize = 3;
const _: () = assert!(WINDOW_GROUPS * 32 <= MAX_ITEMS);
/// An upload of up to this many groups is a small update.
const SMALL_UPDATE_GROUPS: usize = 4;
/// For this long, and while the same nodes answer, a watcher takes it that they still hold the runs that they proved.
const TRUST_TIME: Duration = Duration::from_secs(600);

/// Where an edition now is.
#[derive(Clone, Debug)]
pub struct Placed {
    /// How many nodes hold a part of it.
    pub holders: usize,
    /// This many of them may be lost, whichever they are, and a new reader still finds all of it.
    pub losses_survived: usize,
    /// The bytes of the blocks that the nodes lacked.
    pub sent_bytes: u64,
    /// How many nodes were full, or stopped answering.
    pub refusals: usize,
    /// How many storing members did not answer.
    pub absent: usize,
    pub(crate) addresses: Vec<Address>,
    root: Rank,
    /// The nodes that answered throughout.
    nodes: Vec<NodeId>,
    /// When the nodes last proved the runs that the edition has taken over.
    checked: Instant,
}

/// What the network holds of an index.
pub(crate) enum NetworkRoot {
    Nothing,
    /// Only roots below the one that this home has placed.
    Older,
    Newest(Box<Root>),
}

impl NetworkRoot {
    pub fn newest(&self) -> Option<&Root> {
        if let Self::Newest(root) = self { Some(root) } else { None }
    }
}

/// One edition that is to go out.
pub(crate) struct Outgoing<'a> {
    pub root: &'a Root,
    pub source: &'a dyn BlockSource,
    /// The network's newest root.
    pub previous: Option<&'a Root>,
    /// What came of the same process's last upload, which may spare asking about the runs of `previous`.
    pub last: Option<&'a Placed>,
    /// Hears how many bytes are placed, and how many there are.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

pub(crate) struct Upload<'a> {
    keys: &'a PublisherKeys,
    placer: Placer<'a>,
}

fn bytes_of(groups: &[Group]) -> u64 {
    groups.iter().map(|group| (group.ids().len() * BLOCK_BYTES) as u64).sum()
}

fn kind_of(groups: &[Group]) -> UploadKind {
    if groups.len() <= SMALL_UPDATE_GROUPS { UploadKind::Update } else { UploadKind::Bulk }
}

impl<'a> Upload<'a> {
    /// Finds the storing members that answer.
    pub async fn prepare(greeter: &'a Greeter, seeds: &[Address], keys: &'a PublisherKeys) -> Result<Self> {
        let placer = Placer::new(greeter, keys.public(), greeter.greet_all(seeds).await?);
        if placer.nodes.is_empty() {
            return Err(Error::NoRoom("none of the members donates space".to_owned()));
        }
        Ok(Self { keys, placer })
    }

    /// Finds the network's newest root. `placed` is the last that this home put there, and is not fetched again.
    pub async fn network_root(&self, placed: Option<&Root>) -> NetworkRoot {
        let found = self.placer.stored_roots(placed.map(Root::rank).unwrap_or_default()).await;
        let is_held = |root: &&Root| found.ranks.iter().any(|(_, rank)| *rank == root.rank());
        match found.newer.as_ref().or(placed.filter(is_held)) {
            Some(root) => NetworkRoot::Newest(Box::new(root.clone())),
            None if placed.is_some() && found.ranks.iter().any(|(_, rank)| *rank != Rank::default()) => {
                NetworkRoot::Older
            }
            None => NetworkRoot::Nothing,
        }
    }

    /// The blocks of an edition that the network holds.
    pub fn source_of(&self, root: &Root) -> Arc<dyn BlockSource> {
        network_source(&self.placer.greeter.peers, root, &[], &(Arc::new(MemoryBlocks::default()) as _))
    }

    fn grant(&self, root: Option<&Root>, kind: UploadKind) -> Grant {
        Grant::new(self.keys, self.placer.greeter.peers.transport.local_id(), root.map(Root::rank), kind)
    }

    /// Sends runs that an edition is about to list.
    pub async fn send_ahead(&self, runs: &[Listing], source: &dyn BlockSource) -> Result<()> {
        let groups = Manifest::read(runs, source).await?.groups;
        if let Some(shortage) = self.placer.shortage(&groups, kind_of(&groups)).await {
            return Err(shortage.into_error());
        }
        let warrant = &Warrant::Granted(self.grant(None, kind_of(&groups)));
        let delivery = Delivery { source, warrant, root: None, copies: COPIES, depth: Depth::Sample };
        self.place(&groups, nobody_for(&groups), delivery, &|_| {}).await;
        Ok(())
    }

    /// Places an edition's runs, and then its root.
    ///
    /// Its new runs must fit. Of those that it takes over, the nodes get what they lack as far as there is room, and it
    /// is enough that they can be read: so a removal goes out however full the nodes are.
    pub async fn publish(&self, Outgoing { root, source, previous, last, progress }: Outgoing<'_>) -> Result<Placed> {
        self.placer.forget_full_nodes();
        let previous_runs = previous.map(Root::manifest).unwrap_or_default();
        let (kept_runs, new_runs): (Vec<_>, Vec<_>) =
            root.manifest().iter().cloned().partition(|run| previous_runs.contains(run));
        let dropped_runs: Vec<_> = previous_runs.iter().filter(|run| !kept_runs.contains(run)).cloned().collect();
        let trusted = last.filter(|last| self.still_holds(last, previous));
        let new = Manifest::read(&new_runs, source).await?.groups;
        let kept = if trusted.is_some() { Vec::new() } else { Manifest::read(&kept_runs, source).await?.groups };

        let mut grant = self.grant(Some(root), kind_of(&new));
        let mut first_copies = COPIES;
        if let Some(shortage) = self.placer.shortage(&new, grant.kind).await {
            let Some(previous) = previous.filter(|_| !dropped_runs.is_empty()) else {
                return Err(shortage.into_error());
            };
            let dropped = Manifest::read_reachable(&dropped_runs, &*self.source_of(previous)).await.groups;
            grant = self.grant(Some(root), UploadKind::Update);
            self.placer.make_room(&new, &dropped, &grant).await?;
            first_copies = 1;
        }

        let total = bytes_of(&new) + bytes_of(&kept);
        let done = AtomicU64::new(0);
        let advance = |bytes| progress(done.fetch_add(bytes, Ordering::Relaxed) + bytes, total);
        let for_new = Warrant::Granted(grant);
        let delivery = Delivery { source, warrant: &for_new, root: None, copies: COPIES, depth: Depth::Every };
        let mut new_holders =
            self.place(&new, nobody_for(&new), Delivery { copies: first_copies, ..delivery }, &advance).await;
        self.ensure(&new, &new_holders, |holders| holders.iter().all(|own| !own.is_empty()))?;

        // Publishing the same edition again is how a publisher asks for a repair.
        let depth = if previous.is_some_and(|it| it.rank() == root.rank()) { Depth::Every } else { Depth::Sample };
        let for_kept = Warrant::Granted(self.grant(Some(root), UploadKind::Bulk));
        let kept_holders = self.place_kept(&kept, Delivery { warrant: &for_kept, depth, ..delivery }, &advance).await;
        self.ensure(&kept, &kept_holders, |holders| losses_survived(holders).is_some())?;

        let holders = new_holders.iter().chain(&kept_holders).flatten().flatten().copied().collect();
        let root_holders = self.place_root(root, &holders, &dropped_runs).await?;
        if first_copies < COPIES {
            let blocks = bytes_of(&new) / BLOCK_BYTES as u64;
            self.placer.room(UploadKind::Update, blocks, blocks).await;
            self.placer.forget_full_nodes();
            new_holders = self.place(&new, new_holders, delivery, &|_| {}).await;
        }
        Ok(self.describe(root, &[new_holders, kept_holders].concat(), &root_holders, trusted))
    }

    fn still_holds(&self, last: &Placed, previous: Option<&Root>) -> bool {
        previous.is_some_and(|previous| previous.rank() == last.root)
            && last.nodes == self.placer.live_ids()
            && last.checked.elapsed() < TRUST_TIME
    }

    /// Adds to the holders that the groups have. `advance` hears of each window's bytes.
    async fn place(
        &self,
        groups: &[Group],
        holders: Vec<Holders>,
        delivery: Delivery<'_>,
        advance: &(dyn Fn(u64) + Sync),
    ) -> Vec<Holders> {
        let place_window = async |(window, holders): (&[Group], &[Holders])| {
            let placed = self.placer.place(window, holders.to_vec(), delivery).await;
            advance(bytes_of(window));
            placed
        };
        let windows: Vec<_> =
            groups.chunks(WINDOW_GROUPS).zip(holders.chunks(WINDOW_GROUPS)).map(place_window).collect();
        futures::stream::iter(windows).buffered(WINDOWS_UNDER_WAY).concat().await
    }

    /// Where nodes are full, the pieces of groups that were placed before need not lie where they would go today.
    async fn place_kept(
        &self,
        groups: &[Group],
        delivery: Delivery<'_>,
        advance: &(dyn Fn(u64) + Sync),
    ) -> Vec<Holders> {
        let mut holders = self.place(groups, nobody_for(groups), delivery, advance).await;
        let short: Vec<_> = (0..groups.len())
            .filter(|&number| holders[number].iter().any(|own| own.len() < self.placer.copies()))
            .collect();
        let short_groups: Vec<_> = short.iter().map(|&number| groups[number].clone()).collect();
        for (number, health) in short.into_iter().zip(self.placer.survey(&short_groups, delivery.depth).await) {
            for (own, found) in holders[number].iter_mut().zip(health.holders) {
                own.retain(|node| !found.contains(node));
                own.extend(found);
            }
        }
        holders
    }

    /// Fails with the cause if a group is not placed well enough.
    fn ensure(&self, groups: &[Group], holders: &[Holders], is_enough: impl Fn(&Holders) -> bool) -> Result<()> {
        let Some((group, _)) = groups.iter().zip(holders).find(|(_, holders)| !is_enough(holders)) else {
            return Ok(());
        };
        let unavailable: Vec<_> = group.ids().iter().copied().filter(|id| self.placer.is_unavailable(id)).collect();
        Err(if unavailable.is_empty() { self.no_room() } else { Error::Missing(unavailable) })
    }

    /// Readers look for the root on the closest nodes. Holders need it to know which of their blocks are wanted, and
    /// that goes for the holders of dropped runs too.
    async fn place_root(&self, root: &Root, holders: &BTreeSet<NodeId>, dropped: &[Listing]) -> Result<Vec<&Member>> {
        let live = self.placer.live_ids();
        let former_holders: BTreeSet<_> = match dropped.iter().all(|run| run.groups() == 1) {
            true => dropped.iter().flat_map(|run| usual_holders(run.top(), &live)).flatten().collect(),
            false => live.into_iter().collect(),
        };
        let wants_it = |(closeness, node): &(usize, &Member)| {
            *closeness < NEIGHBOURHOOD || holders.contains(&node.id) || former_holders.contains(&node.id)
        };
        let nodes: Vec<_> =
            self.placer.live_nodes().into_iter().enumerate().filter(wants_it).map(|(_, node)| node).collect();
        let asked = nodes.len();
        let root_holders = self.placer.place_root(root, nodes).await;
        // Another home may have published meanwhile.
        if root_holders.len() < asked
            && let Some(rival) = self.placer.stored_roots(root.rank()).await.newer
        {
            return Err(Error::Fork(rival.edition()));
        }
        if root_holders.is_empty() { Err(self.no_room()) } else { Ok(root_holders) }
    }

    fn describe(&self, root: &Root, groups: &[Holders], root_holders: &[&Member], trusted: Option<&Placed>) -> Placed {
        let refusals = self.placer.refusals();
        let mut holders: BTreeSet<_> = groups.iter().flatten().flatten().copied().collect();
        holders.extend(root_holders.iter().map(|member| member.id));
        let addresses = Address::for_strangers(root_holders.iter().map(|member| member.address.clone()), MAX_ADDRESSES);
        let by_groups = groups.iter().map(|group| losses_survived(group).unwrap_or(0));
        let survived = by_groups.chain(trusted.map(|last| last.losses_survived)).min().unwrap_or(usize::MAX);
        // A node that was lost on the way has used up one of the losses.
        let survived = survived.saturating_sub(holders.intersection(&refusals.lost).count());
        let nodes = self.placer.live_ids();
        let storing = self.placer.greeter.peers.roster.ids_where(|member| member.stores);
        Placed {
            holders: holders.difference(&refusals.lost).count(),
            losses_survived: survived.min(addresses.len().saturating_sub(1)),
            sent_bytes: self.placer.sent_bytes(),
            refusals: refusals.full.union(&refusals.lost).count(),
            absent: storing.len().saturating_sub(nodes.len()),
            addresses,
            root: root.rank(),
            nodes,
            checked: trusted.map_or_else(Instant::now, |last| last.checked),
        }
    }

    fn no_room(&self) -> Error {
        let refusals = self.placer.refusals();
        Error::NoRoom(format!(
            "of {} nodes, {} were at their quota or refuse this index, and {} had a full disk or stopped answering",
            self.placer.nodes.len(),
            refusals.full.len(),
            refusals.lost.len(),
        ))
    }
}
