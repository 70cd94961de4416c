//! Puts back what a group lacks. It needs no key, and no publisher.

use std::collections::HashMap;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use tokio::sync::OnceCell;

use super::membership::Greeter;
use super::peers::Peers;
use super::placement::{COPIES, completed, well_placed};
use super::placer::{Delivery, Placer};
use super::roster::Member;
use super::survey::{Depth, GroupHealth};
use super::transport::NodeId;
use super::warrant::ListedEdition;
use super::wire::{Request, Response};
use crate::block::{Block, BlockId, BlockSource, MemoryBlocks, Slice};
use crate::store::Shelf;

/// Any block of one group: from a node that holds it, or else made again from the others.
pub(super) struct GroupSource<'a> {
    peers: &'a Peers,
    health: &'a GroupHealth,
    members: HashMap<NodeId, &'a Member>,
    fetched: Vec<OnceCell<Option<Block>>>,
    regenerated: OnceCell<MemoryBlocks>,
    /// What this node provides, which costs no request and is there even if the group is lost.
    pub shelf: Option<&'a Shelf>,
}

impl<'a> GroupSource<'a> {
    /// `members` must take in every holder that may be read from.
    pub fn new(peers: &'a Peers, health: &'a GroupHealth, members: &'a [Member]) -> Self {
        let members = members.iter().map(|member| (member.id, member)).collect();
        Self {
            peers,
            health,
            members,
            fetched: health.holders.iter().map(|_| OnceCell::new()).collect(),
            regenerated: OnceCell::new(),
            shelf: None,
        }
    }

    /// The block at a place in the group, from the first holder that gives the right bytes.
    async fn fetch(&self, place: usize) -> Option<Block> {
        let slice = Slice::whole(self.health.group.ids()[place]);
        let fetch = async || {
            let mut holders: Vec<_> = self.health.holders[place].iter().filter_map(|id| self.members.get(id)).collect();
            holders.sort_by_key(|holder| holder.id != self.peers.transport.local_id());
            for holder in holders {
                let answer =
                    self.peers.ask(holder, &Request::Slices(vec![slice]), 1).await.map(|answer| answer.response);
                if let Ok(Response::Slices(proven)) = answer
                    && let Some(Some(proven)) = proven.first()
                {
                    match slice.verify(proven) {
                        Some(bytes) => return Block::new(bytes),
                        None => self.peers.roster.lied(holder.id),
                    }
                }
            }
            None
        };
        self.fetched[place].get_or_init(fetch).await.clone()
    }

    async fn regenerate(&self) -> MemoryBlocks {
        let group = &self.health.group;
        let mut held = (0..group.ids().len()).filter(|&place| !self.health.holders[place].is_empty());
        let mut shards = vec![None; group.ids().len()];
        loop {
            let places: Vec<_> =
                held.by_ref().take(group.data().len().saturating_sub(shards.iter().flatten().count())).collect();
            if places.is_empty() {
                return MemoryBlocks(group.regenerate(&shards).into_iter().map(|block| (block.id(), block)).collect());
            }
            for (&place, block) in places.iter().zip(join_all(places.iter().map(|&place| self.fetch(place))).await) {
                shards[place] = block.map(|block| block.bytes().clone());
            }
        }
    }

    async fn block(&self, id: BlockId) -> Option<Block> {
        if let Some((block, _)) = self.shelf.and_then(|shelf| shelf.block(id)) {
            return Some(block);
        }
        match self.fetch(self.health.group.ids().iter().position(|own| *own == id)?).await {
            Some(block) => Some(block),
            None => self.regenerated.get_or_init(|| self.regenerate()).await.0.get(&id).cloned(),
        }
    }
}

#[async_trait]
impl BlockSource for GroupSource<'_> {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let blocks = join_all(slices.iter().map(|slice| self.block(slice.block()))).await;
        slices.iter().zip(blocks).map(|(slice, block)| Some(slice.cut(&block?))).collect()
    }
}

impl Placer<'_> {
    /// Puts a group's blocks where they would go today, and gives its health afterwards.
    pub async fn mend(&self, edition: &ListedEdition, source: &GroupSource<'_>) -> GroupHealth {
        let GroupHealth { group, holders, .. } = source.health;
        let nodes = self.live_ids();
        let kept = well_placed(group, &nodes, holders);
        if completed(group, &nodes, kept.clone()) == kept {
            return source.health.clone();
        }
        let warrant = &edition.warrant_for(group);
        let delivery = Delivery { source, warrant, root: Some(&edition.root), copies: COPIES, depth: Depth::Every };
        let mut placed = self.place(std::slice::from_ref(group), vec![kept], delivery).await.concat();
        // Copies that were passed over as crowded are still there.
        for ((own, found), id) in placed.iter_mut().zip(holders).zip(group.ids()) {
            own.retain(|node| !found.contains(node));
            own.extend(found.iter().filter(|node| nodes.contains(node)));
            own.sort_by_key(|node| node.distance(&id.0));
        }
        GroupHealth { group: group.clone(), holders: placed, copies: self.copies().max(1) }
    }
}

/// Mends each group that can be, from the blocks that these members hold. Gives how many needed it.
///
/// The root is renewed only if all of the edition can be read from them. `progress` hears of groups done and in all.
pub(crate) async fn repair(
    greeter: &Greeter,
    members: Vec<Member>,
    edition: &ListedEdition,
    groups: &mut [GroupHealth],
    progress: &(dyn Fn(u64, u64) + Sync),
) -> usize {
    let placer = Placer::new(greeter, edition.root.publisher(), members);
    let is_readable = edition.manifest.unreachable_groups == 0 && groups.iter().all(|it| it.spare_blocks().is_some());
    if is_readable {
        placer.place_root(&edition.root, placer.closest_nodes()).await;
    } else if !placer.stored_roots(edition.root.rank()).await.ranks.iter().any(|it| it.1 == edition.root.rank()) {
        return 0;
    }
    let total = groups.len() as u64;
    let mut repaired = 0;
    for (done, health) in (1..).zip(groups).filter(|(_, health)| health.spare_blocks().is_some()) {
        let mended = placer.mend(edition, &GroupSource::new(&greeter.peers, health, &placer.nodes)).await;
        repaired += usize::from(health.is_degraded() && !mended.is_degraded());
        *health = mended;
        progress(done, total);
    }
    repaired
}
