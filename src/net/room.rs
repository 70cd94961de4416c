//! Finds whether the nodes have room for new runs, before anything is sent, and makes room for a rewrite.
//!
//! A rewrite, such as a purge, replaces runs with others of about their size. If both do not fit in full, the new ones
//! go out with one copy, and if need be the old ones first give up their second.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures::future::join_all;

use super::placement::COPIES;
use super::placer::Placer;
use super::roster::Member;
use super::survey::{Depth, GroupHealth, survey};
use super::transport::NodeId;
use super::warrant::Grant;
use super::wire::{MAX_ITEMS, Request, Response};
use crate::block::{BLOCK_BYTES, BlockId};
use crate::error::{Error, Result};
use crate::splitfile::Group;
use crate::store::UploadKind;

/// A node finds what a new root has superseded within a second or two, or longer for a large index.
const SWEEP_POLL_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_POLLS: usize = 40;
const GROUPS_PER_SURVEY: usize = 256;

/// What some groups need, and what the nodes have, in pieces.
pub(super) struct Shortage {
    /// To give each block all its copies.
    lacking: u64,
    /// To give each block one.
    lacking_for_one_copy: u64,
    room: Room,
}

/// What the nodes would take of one index.
pub(super) struct Room {
    pieces: u64,
    /// How many of them have evicted the index.
    evictions: usize,
}

impl Shortage {
    pub fn into_error(self) -> Error {
        let size = |blocks: u64| bytesize::ByteSize(blocks * BLOCK_BYTES as u64).display().iec();
        let sizes = format!("it needs {} more, and they have room for {}", size(self.lacking), size(self.room.pieces));
        Error::NoRoom(match self.room.evictions {
            0 => sizes,
            count => format!("{sizes}; {count} of them refuse this index, which their operators have evicted"),
        })
    }
}

fn count_blocks(groups: &[Group]) -> u64 {
    groups.iter().map(|group| group.ids().len() as u64).sum()
}

impl Placer<'_> {
    /// The room for pieces of `blocks` different blocks. While it is under `wanted`, this waits for the nodes that have
    /// yet to find out what their newest roots supersede.
    pub async fn room(&self, kind: UploadKind, blocks: u64, wanted: u64) -> Room {
        let request = Request::Room { owner: self.owner, kind };
        let read = |response| match response {
            Response::Room { blocks, may_grow, is_evicted } => Some((blocks, may_grow, is_evicted)),
            _ => None,
        };
        let mut polls = 0;
        loop {
            let asking: Vec<_> = self.live_nodes().into_iter().map(|node| self.ask(node, &request, read)).collect();
            let answers: Vec<_> = join_all(asking).await.into_iter().flatten().collect();
            let pieces = answers.iter().map(|&(room, ..)| room.min(blocks)).sum();
            if pieces >= wanted || polls == SWEEP_POLLS || !answers.iter().any(|&(_, may_grow, _)| may_grow) {
                return Room { pieces, evictions: answers.iter().filter(|&&(.., is_evicted)| is_evicted).count() };
            }
            polls += 1;
            tokio::time::sleep(SWEEP_POLL_INTERVAL).await;
        }
    }

    /// How many copies the number of nodes allows for.
    pub fn copies(&self) -> usize {
        COPIES.min(self.live_nodes().len())
    }

    pub async fn survey(&self, groups: &[Group], depth: Depth) -> Vec<GroupHealth> {
        let nodes: Vec<Member> = self.live_nodes().into_iter().cloned().collect();
        let mut healths = Vec::new();
        for groups in groups.chunks(GROUPS_PER_SURVEY) {
            healths.extend(survey(&self.greeter.peers, &nodes, groups, depth).await);
        }
        healths
    }

    /// Gives `None` if all the groups' copies fit. An upload that failed half way would take others' room.
    pub async fn shortage(&self, groups: &[Group], kind: UploadKind) -> Option<Shortage> {
        let blocks = count_blocks(groups);
        if blocks == 0 || self.room(kind, blocks, 0).await.pieces >= self.copies() as u64 * blocks {
            return None;
        }
        let healths = self.survey(groups, Depth::Sample).await;
        let lacking_for = |copies: usize| -> u64 {
            let holders = healths.iter().flat_map(|health| &health.holders);
            holders.map(|own| copies.saturating_sub(own.len()) as u64).sum()
        };
        let lacking = lacking_for(self.copies());
        let room = self.room(kind, blocks, lacking).await;
        (room.pieces < lacking).then(|| Shortage { lacking, lacking_for_one_copy: lacking_for(1), room })
    }

    /// Makes room for one copy of `new`, which is about to supersede `old`. It gives up nothing unless that will do.
    pub async fn make_room(&self, new: &[Group], old: &[Group], grant: &Grant) -> Result<()> {
        let Some(shortage) = self.shortage(new, grant.kind).await else { return Ok(()) };
        let wanted: HashSet<_> = new.iter().flat_map(Group::ids).copied().collect();
        let mut spare: BTreeMap<NodeId, Vec<BlockId>> = BTreeMap::new();
        let mut freed_in_the_end = 0;
        for health in self.survey(old, Depth::Every).await {
            let mut loads: HashMap<NodeId, usize> = HashMap::new();
            for (id, holders) in health.group.ids().iter().zip(&health.holders).filter(|(id, _)| !wanted.contains(id)) {
                // The copies that stay are spread evenly, so that the group still survives the loss of a node.
                let Some(&keeper) = holders.iter().min_by_key(|node| loads.get(node)) else { continue };
                *loads.entry(keeper).or_default() += 1;
                freed_in_the_end += holders.len() as u64;
                for &node in holders.iter().filter(|&&node| node != keeper) {
                    spare.entry(node).or_default().push(*id);
                }
            }
        }
        let spare_pieces: u64 = spare.values().map(|ids| ids.len() as u64).sum();
        // A rewritten run may end a group later than it did.
        let is_no_larger = count_blocks(new) <= count_blocks(old) + count_blocks(&old[..old.len().min(1)]);
        let fits_in_the_end = is_no_larger || shortage.lacking <= shortage.room.pieces + freed_in_the_end;
        if !fits_in_the_end || shortage.lacking_for_one_copy > shortage.room.pieces + spare_pieces {
            return Err(shortage.into_error());
        } else if shortage.lacking_for_one_copy <= shortage.room.pieces {
            return Ok(());
        }
        let release = async |node: &Member| {
            for ids in spare.get(&node.id).map(Vec::as_slice).unwrap_or_default().chunks(MAX_ITEMS) {
                let request = Request::Release { proof: self.greeter.proof(), grant: grant.clone(), ids: ids.to_vec() };
                self.ask_held(node, &request, 0).await;
            }
        };
        join_all(self.live_nodes().into_iter().map(release).collect::<Vec<_>>()).await;
        Ok(())
    }
}
