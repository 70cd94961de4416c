//! Gets groups' blocks to the nodes that should hold them, passing over nodes that are full or fail.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::join_all;
use parking_lot::Mutex;

use super::membership::Greeter;
use super::placement::{Holders, NEIGHBOURHOOD, fill_holders, insist_on_closest};
use super::roster::Member;
use super::survey::{BlockPosition, Depth, confirm};
use super::transport::NodeId;
use super::warrant::Warrant;
use super::wire::{MAX_BLOCKS, Request, Response};
use crate::block::{BLOCK_BYTES, BlockId, BlockSource, Slice};
use crate::root::{PublicKey, Rank, Root};
use crate::splitfile::Group;

#[derive(Clone, Default)]
pub(super) struct Refusals {
    pub full: BTreeSet<NodeId>,
    pub lost: BTreeSet<NodeId>,
}

/// How some groups are to be placed.
#[derive(Clone, Copy)]
pub(super) struct Delivery<'a> {
    pub source: &'a dyn BlockSource,
    pub warrant: &'a Warrant,
    /// For a node that lacks the root which the warrant rests on.
    pub root: Option<&'a Root>,
    pub copies: usize,
    /// How far a node must prove the pieces that it says it has already.
    pub depth: Depth,
}

/// What the closest nodes store of an index's roots.
pub(super) struct StoredRoots<'a> {
    /// The nodes that answered, each with the rank of its root.
    pub ranks: Vec<(&'a Member, Rank)>,
    /// The newest valid root above the one that was named.
    pub newer: Option<Root>,
}

pub(super) struct Placer<'a> {
    pub greeter: &'a Greeter,
    pub owner: PublicKey,
    /// The storing members that are thought alive, closest to the index's key first.
    pub nodes: Vec<Member>,
    refusals: Mutex<Refusals>,
    /// The blocks that a source has failed to give.
    unavailable: Mutex<BTreeSet<BlockId>>,
    sent_bytes: AtomicU64,
}

impl<'a> Placer<'a> {
    pub fn new(greeter: &'a Greeter, owner: PublicKey, mut nodes: Vec<Member>) -> Self {
        nodes.retain(|member| member.stores);
        nodes.sort_by_key(|member| member.id.distance(&owner.0));
        Self {
            greeter,
            owner,
            nodes,
            refusals: Mutex::default(),
            unavailable: Mutex::default(),
            sent_bytes: AtomicU64::new(0),
        }
    }

    pub fn refusals(&self) -> Refusals {
        self.refusals.lock().clone()
    }

    /// Tries the nodes that were full again from now on.
    pub fn forget_full_nodes(&self) {
        self.refusals.lock().full.clear();
    }

    pub fn is_unavailable(&self, id: &BlockId) -> bool {
        self.unavailable.lock().contains(id)
    }

    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes.load(Ordering::Relaxed)
    }

    pub fn live_nodes(&self) -> Vec<&Member> {
        let refusals = self.refusals.lock();
        self.nodes.iter().filter(|node| !refusals.lost.contains(&node.id)).collect()
    }

    pub fn live_ids(&self) -> Vec<NodeId> {
        self.live_nodes().iter().map(|node| node.id).collect()
    }

    /// Passes on an outcome. A node for which there is none is lost.
    fn or_lost<T>(&self, node: &Member, outcome: Option<T>) -> Option<T> {
        if outcome.is_none() {
            self.refusals.lock().lost.insert(node.id);
        }
        outcome
    }

    /// A node that does not answer as `read` expects is lost.
    pub async fn ask<T>(
        &self,
        node: &Member,
        request: &Request,
        read: impl FnOnce(Response) -> Option<T>,
    ) -> Option<T> {
        self.or_lost(node, self.greeter.peers.ask_exactly(node, request).await.and_then(read))
    }

    /// Asks for a yes or no about `count` things.
    pub async fn ask_held(&self, node: &Member, request: &Request, count: usize) -> Option<Vec<bool>> {
        self.ask(node, request, |response| response.into_held(count)).await
    }

    /// Plans and delivers until every block has its holders, or no node is left to try. Gives the holders.
    pub async fn place(&self, groups: &[Group], mut confirmed: Vec<Holders>, delivery: Delivery<'_>) -> Vec<Holders> {
        // Each pass that falls short rules out a node. A full node is in the first, for the blocks that it has already.
        let mut nodes = self.live_ids();
        let mut is_first_pass = true;
        loop {
            let mut by_node: BTreeMap<NodeId, Vec<BlockPosition>> = BTreeMap::new();
            for (group, (listed, held)) in groups.iter().zip(&confirmed).enumerate() {
                let mut planned = held.clone();
                if is_first_pass {
                    insist_on_closest(listed, &nodes, &mut planned);
                }
                fill_holders(listed, &nodes, &mut planned, delivery.copies);
                for (block, planned) in planned.iter().enumerate() {
                    for &node in &planned[held[block].len()..] {
                        by_node.entry(node).or_default().push(BlockPosition { group, block });
                    }
                }
            }
            let targets: Vec<_> = self.nodes.iter().filter_map(|node| Some((node, by_node.get(&node.id)?))).collect();
            let deliver = async |&(node, positions): &(&Member, &Vec<BlockPosition>)| {
                let ids: Vec<_> = positions.iter().map(|position| position.id_in(groups)).collect();
                self.deliver(node, &ids, delivery).await.unwrap_or_default()
            };
            let answers = join_all(targets.iter().map(deliver).collect::<Vec<_>>()).await;
            for ((node, positions), held) in targets.into_iter().zip(answers) {
                for (position, _) in positions.iter().zip(held).filter(|(_, held)| *held) {
                    confirmed[position.group][position.block].push(node.id);
                }
            }

            let Refusals { full, lost } = self.refusals();
            let tried = nodes.len();
            nodes.retain(|node| !full.contains(node) && !lost.contains(node));
            if nodes.len() == tried {
                return confirmed;
            }
            is_first_pass = false;
        }
    }

    /// Has the node keep those of the blocks that it has already, and says which those are.
    async fn claim(&self, node: &Member, ids: &[BlockId], delivery: Delivery<'_>) -> Option<Vec<bool>> {
        let request =
            Request::Claim { proof: self.greeter.proof(), warrant: delivery.warrant.clone(), ids: ids.to_vec() };
        let mut response = self.ask(node, &request, Some).await?;
        if let (Response::Unlisted, Some(root)) = (&response, delivery.root) {
            self.place_root(root, vec![node]).await;
            response = self.ask(node, &request, Some).await?;
        }
        let claimed = self.or_lost(node, response.into_held(ids.len()))?;
        self.or_lost(node, confirm(&self.greeter.peers, node, ids, claimed, delivery.depth).await)
    }

    /// Says which of the blocks the node holds afterwards. `None` if it is lost.
    async fn deliver(&self, node: &Member, ids: &[BlockId], delivery: Delivery<'_>) -> Option<Vec<bool>> {
        let mut held = self.claim(node, ids, delivery).await?;
        let lacking: Vec<_> = (0..ids.len()).filter(|&number| !held[number]).collect();
        for numbers in lacking.chunks(MAX_BLOCKS) {
            if self.refusals.lock().full.contains(&node.id) {
                break;
            }
            let slices: Vec<_> = numbers.iter().map(|&number| Slice::whole(ids[number])).collect();
            let mut sent = Vec::new();
            let mut blocks = Vec::new();
            for (&number, block) in numbers.iter().zip(delivery.source.read(&slices).await) {
                match block {
                    Some(block) => {
                        sent.push(number);
                        blocks.push(block);
                    }
                    None => _ = self.unavailable.lock().insert(ids[number]),
                }
            }
            if sent.is_empty() {
                continue;
            }
            let request = Request::PutBlocks { proof: self.greeter.proof(), warrant: delivery.warrant.clone(), blocks };
            let stored = self.ask_held(node, &request, sent.len()).await?;
            self.sent_bytes.fetch_add((sent.len() * BLOCK_BYTES) as u64, Ordering::Relaxed);
            if stored.contains(&false) {
                self.refusals.lock().full.insert(node.id);
            }
            for (number, stored) in sent.into_iter().zip(stored) {
                held[number] = stored;
            }
        }
        Some(held)
    }

    /// The nodes that should hold the index's root.
    pub fn closest_nodes(&self) -> Vec<&Member> {
        self.live_nodes().into_iter().take(NEIGHBOURHOOD).collect()
    }

    /// Asks the closest nodes for the roots in their stores. What a node only provides does not count, since its blocks
    /// may be in another network.
    pub async fn stored_roots(&self, held: Rank) -> StoredRoots<'_> {
        let request = Request::StoredRoot { publisher: self.owner, held };
        let read = |response| match response {
            Response::StoredRoot { rank, root } => Some((rank, root)),
            _ => None,
        };
        let nodes = self.closest_nodes();
        let answers = join_all(nodes.iter().map(|node| self.ask(node, &request, read)).collect::<Vec<_>>()).await;
        let mut found = StoredRoots { ranks: Vec::new(), newer: None };
        for (node, answer) in nodes.into_iter().zip(answers) {
            let Some((rank, root)) = answer else { continue };
            found.ranks.push((node, rank));
            let floor = found.newer.as_ref().map_or(held, Root::rank);
            let root = root.filter(|_| rank > floor).and_then(|bytes| Root::verify_from(self.owner, bytes).ok());
            if let Some(root) = root.filter(|root| root.rank() > floor) {
                found.newer = Some(root);
            }
        }
        found
    }

    /// Gives those of the nodes that hold the root afterwards.
    pub async fn place_root<'m>(&self, root: &Root, nodes: Vec<&'m Member>) -> Vec<&'m Member> {
        let request = Request::PutRoot { proof: self.greeter.proof(), root: root.bytes().clone() };
        let answers = join_all(nodes.iter().map(|node| self.ask_held(node, &request, 1))).await;
        nodes
            .into_iter()
            .zip(answers)
            .filter(|(_, held)| held.as_deref() == Some(&[true]))
            .map(|(node, _)| node)
            .collect()
    }
}
