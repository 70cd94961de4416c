//! Finds out who holds a group's blocks, and puts back what is lacking. It needs no key, and no publisher.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use tokio::sync::OnceCell;

use super::peers::Peers;
use super::placement::{COPIES, Holders, NEIGHBOURHOOD, losses_survived, place, well_placed};
use super::placer::Placer;
use super::roster::Member;
use super::transport::NodeId;
use super::wire::{MAX_ITEMS, Request, Response};
use crate::block::{Block, BlockId, BlockSource, MemoryBlocks, Slice};
use crate::error::Result;
use crate::splitfile::Group;
use crate::store::Shelf;

/// A block's two copies are nearly always on this many closest nodes, so only the rest are looked for further out.
const FIRST_LOOK: usize = 4;

/// Who was found to hold each block of a group.
#[derive(Clone, Debug)]
pub struct GroupHealth {
    /// The group's blocks.
    pub group: Group,
    /// For each block, the nodes that say they hold it.
    pub holders: Vec<Vec<NodeId>>,
    /// How many copies the network's size allows for.
    copies: usize,
}

impl GroupHealth {
    /// How many more of its blocks may be lost altogether. `None` if it cannot be rebuilt even now.
    pub fn spare_blocks(&self) -> Option<usize> {
        self.holders.iter().filter(|own| !own.is_empty()).count().checked_sub(self.group.data().len())
    }

    /// Whether any block has too few copies.
    pub fn is_degraded(&self) -> bool {
        self.holders.iter().any(|own| own.len() < self.copies)
    }

    /// How many more nodes may be lost, whichever they are.
    pub fn losses_survived(&self) -> usize {
        losses_survived(&self.holders).unwrap_or(0)
    }
}

/// Asks these nodes which blocks of the groups they hold.
pub(crate) async fn survey(peers: &Peers, nodes: &[Member], groups: &[Group]) -> Vec<GroupHealth> {
    let mut found: Vec<Holders> = groups.iter().map(|group| vec![Vec::new(); group.ids().len()]).collect();
    let mut nodes: Vec<_> = nodes.iter().map(|node| (node, true)).collect();
    for ranks in [0..FIRST_LOOK, FIRST_LOOK..NEIGHBOURHOOD] {
        let mut questions: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
        for (number, group) in groups.iter().enumerate() {
            for (block, id) in group.ids().iter().enumerate().filter(|&(block, _)| found[number][block].len() < COPIES)
            {
                let mut near: Vec<_> = (0..nodes.len()).map(|node| (nodes[node].0.id.distance(&id.0), node)).collect();
                near.sort_unstable();
                let asked = near.into_iter().take(ranks.end).skip(ranks.start).filter(|&(_, node)| nodes[node].1);
                asked.for_each(|(_, node)| questions.entry(node).or_default().push((number, block)));
            }
        }
        let batches: Vec<_> = questions
            .iter()
            .flat_map(|(&node, pieces)| pieces.chunks(MAX_ITEMS).map(move |pieces| (node, pieces)))
            .collect();
        let ask = |&(node, pieces): &(usize, &[(usize, usize)])| {
            let (member, ids) =
                (nodes[node].0, pieces.iter().map(|&(group, block)| groups[group].ids()[block]).collect());
            let count = pieces.len();
            async move {
                peers
                    .ask(member, &Request::Holds(ids), 1)
                    .await
                    .ok()
                    .filter(|answer| answer.from == member.id)?
                    .response
                    .into_held(count)
            }
        };
        let answers = join_all(batches.iter().map(ask).collect::<Vec<_>>()).await;
        for ((node, pieces), held) in batches.into_iter().zip(answers) {
            nodes[node].1 &= held.is_some();
            pieces
                .iter()
                .zip(held.unwrap_or_default())
                .filter(|(_, held)| *held)
                .for_each(|(&(group, block), _)| found[group][block].push(nodes[node].0.id));
        }
    }
    let copies = nodes.iter().filter(|(_, answers)| *answers).count().clamp(1, COPIES);
    groups.iter().zip(found).map(|(group, holders)| GroupHealth { group: group.clone(), holders, copies }).collect()
}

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
    pub async fn fetch(&self, place: usize) -> Option<Block> {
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
    /// Puts a group's blocks where they would go today, and gives its health afterwards. `None` if they were there.
    pub async fn mend(&self, source: &GroupSource<'_>) -> Result<Option<GroupHealth>> {
        let GroupHealth { group, holders, .. } = source.health;
        let nodes: Vec<_> = self.live_nodes().iter().map(|node| node.id).collect();
        let kept = well_placed(group, &nodes, holders);
        if place(group, &nodes, kept.clone(), true) == kept {
            return Ok(None);
        }
        let mut placed = self.place(std::slice::from_ref(group), vec![kept], source).await?.concat();
        // Copies that were passed over as crowded are still there.
        for (own, found) in placed.iter_mut().zip(holders) {
            own.extend(found.iter().filter(|node| nodes.contains(node) && !own.contains(node)).collect::<Vec<_>>());
        }
        Ok(Some(GroupHealth {
            group: group.clone(),
            holders: placed,
            copies: self.live_nodes().len().clamp(1, COPIES),
        }))
    }
}
