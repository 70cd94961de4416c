//! Finds out who holds a group's blocks. A node's word is not enough: it must prove that it has the bytes.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::peers::Peers;
use super::placement::{COPIES, Holders, NEIGHBOURHOOD, losses_survived};
use super::roster::Member;
use super::transport::NodeId;
use super::wire::{MAX_ITEMS, Request, Response};
use crate::block::{BLOCK_BYTES, BlockId, Slice};
use crate::splitfile::Group;

/// Of the pieces that a node claims in one answer, a sample has this many, or one in eight if that is more.
const MIN_SAMPLE: usize = 4;

/// How many of its pieces a node must prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// A few, and all if one of those fails.
    Sample,
    Every,
}

/// Who was found to hold each block of a group.
#[derive(Clone, Debug)]
pub struct GroupHealth {
    /// The group's blocks.
    pub group: Group,
    /// For each block, the nodes that hold it, the closest first.
    pub holders: Vec<Vec<NodeId>>,
    /// How many copies the network's size allows for.
    pub(super) copies: usize,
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

/// Has a node send a random KiB of each block from its store, with the proof that ties it to the block's id. Says
/// which it could. `None` if it did not answer.
async fn prove(peers: &Peers, node: &Member, ids: &[BlockId]) -> Option<Vec<bool>> {
    let mut rng = StdRng::seed_from_u64(peers.transport.random_seed());
    let mut proven = Vec::new();
    for ids in ids.chunks(MAX_ITEMS) {
        let random_slice = |&id| {
            let byte = rng.random_range(0..BLOCK_BYTES);
            Slice::covering(id, byte..byte + 1)
        };
        let slices: Vec<_> = ids.iter().map(random_slice).collect();
        let Response::Slices(answers) = peers.ask_exactly(node, &Request::Prove(slices.clone())).await? else {
            return None;
        };
        for (number, slice) in slices.iter().enumerate() {
            let answer = answers.get(number)?.as_ref();
            let is_proven = answer.is_some_and(|answer| slice.verify(answer).is_some());
            if answer.is_some() && !is_proven {
                peers.roster.lied(node.id);
            }
            proven.push(is_proven);
        }
    }
    Some(proven)
}

/// Puts a node's word that it holds some of these blocks to the test. Gives which it really holds, or `None` if it did
/// not answer.
pub(super) async fn confirm(
    peers: &Peers,
    node: &Member,
    ids: &[BlockId],
    mut held: Vec<bool>,
    depth: Depth,
) -> Option<Vec<bool>> {
    let claimed: Vec<_> = ids.iter().zip(&held).filter(|(_, held)| **held).map(|(&id, _)| id).collect();
    let sample_size = MIN_SAMPLE.max(claimed.len() / 8);
    if depth == Depth::Sample && sample_size < claimed.len() {
        let mut rng = StdRng::seed_from_u64(peers.transport.random_seed());
        let sample: Vec<_> = claimed.sample(&mut rng, sample_size).copied().collect();
        if !prove(peers, node, &sample).await?.contains(&false) {
            return Some(held);
        }
    }
    let proven = prove(peers, node, &claimed).await?;
    for (held, is_proven) in held.iter_mut().filter(|held| **held).zip(proven) {
        *held = is_proven;
    }
    Some(held)
}

/// Which of these blocks a node holds. `None` if it did not answer.
pub(super) async fn holdings(peers: &Peers, node: &Member, ids: &[BlockId], depth: Depth) -> Option<Vec<bool>> {
    let mut held = Vec::new();
    for ids in ids.chunks(MAX_ITEMS) {
        let claimed = peers.ask_exactly(node, &Request::Holds(ids.to_vec())).await?.into_held(ids.len())?;
        held.extend(confirm(peers, node, ids, claimed, depth).await?);
    }
    Some(held)
}

/// One block of one of several groups.
#[derive(Clone, Copy)]
pub(super) struct BlockPosition {
    pub group: usize,
    pub block: usize,
}

impl BlockPosition {
    pub fn id_in(self, groups: &[Group]) -> BlockId {
        groups[self.group].ids()[self.block]
    }
}

/// Asks each block's neighbourhood among these nodes whether they hold it.
pub(crate) async fn survey(peers: &Peers, nodes: &[Member], groups: &[Group], depth: Depth) -> Vec<GroupHealth> {
    let mut questions: BTreeMap<usize, Vec<BlockPosition>> = BTreeMap::new();
    let mut near: Vec<_> = (0..nodes.len()).collect();
    for (group, listed) in groups.iter().enumerate() {
        for (block, id) in listed.ids().iter().enumerate() {
            if near.len() > NEIGHBOURHOOD {
                near.select_nth_unstable_by_key(NEIGHBOURHOOD, |&node| nodes[node].id.distance(&id.0));
            }
            for &node in near.iter().take(NEIGHBOURHOOD) {
                questions.entry(node).or_default().push(BlockPosition { group, block });
            }
        }
    }
    let ask = async |(&node, positions): (&usize, &Vec<BlockPosition>)| {
        let ids: Vec<_> = positions.iter().map(|position| position.id_in(groups)).collect();
        holdings(peers, &nodes[node], &ids, depth).await
    };
    let answers = join_all(questions.iter().map(ask).collect::<Vec<_>>()).await;

    let mut found: Vec<Holders> = groups.iter().map(|group| vec![Vec::new(); group.ids().len()]).collect();
    let mut silent = BTreeSet::new();
    for ((node, positions), held) in questions.into_iter().zip(answers) {
        let Some(held) = held else {
            silent.insert(node);
            continue;
        };
        for (position, _) in positions.into_iter().zip(held).filter(|(_, held)| *held) {
            found[position.group][position.block].push(nodes[node].id);
        }
    }
    let copies = (nodes.len() - silent.len()).clamp(1, COPIES);
    let health = |(group, mut holders): (&Group, Holders)| {
        for (own, id) in holders.iter_mut().zip(group.ids()) {
            own.sort_by_key(|node| node.distance(&id.0));
        }
        GroupHealth { group: group.clone(), holders, copies }
    };
    groups.iter().zip(found).map(health).collect()
}
