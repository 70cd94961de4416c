//! Puts an edition on the network: every group's blocks first, and the root only when they are acknowledged.

use std::collections::BTreeSet;

use futures::future::join_all;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::membership::Greeter;
use super::mend::{GroupHealth, GroupSource};
use super::placement::{COPIES, NEIGHBOURHOOD, losses_survived};
use super::placer::Placer;
use super::transport::NodeId;
use super::wire::{MAX_ITEMS, Request, Response};
use crate::address::Address;
use crate::block::{BLOCK_BYTES, BlockSource};
use crate::error::{Error, Result};
use crate::root::{Edition, MAX_ADDRESSES, Root, RootHash};
use crate::splitfile::{Group, Listing, Manifest};

/// Groups placed together, so that each node gets a full message and syncs its disk once for it.
const WINDOW_GROUPS: usize = 4;
/// One window travels while another is written.
const WINDOWS_UNDER_WAY: usize = 3;
const _: () = assert!(WINDOW_GROUPS * 32 <= MAX_ITEMS);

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
}

pub(crate) struct Upload<'a> {
    greeter: &'a Greeter,
    root: &'a Root,
    placer: Placer<'a>,
}

impl<'a> Upload<'a> {
    /// Finds the storing members that answer.
    pub async fn prepare(greeter: &'a Greeter, seeds: &[Address], root: &'a Root) -> Result<Self> {
        let placer = Placer::new(greeter, root.publisher(), greeter.greet_all(seeds).await?);
        if placer.nodes.is_empty() {
            return Err(Error::NoRoom("none of the members donates space".to_owned()));
        }
        Ok(Self { greeter, root, placer })
    }

    /// Refuses to go on if the network's newest root is not one that this publisher sent, or is newer than ours.
    pub async fn check_no_fork(&self, sent: &[RootHash]) -> Result<()> {
        let closest = self.placer.nodes.iter().take(NEIGHBOURHOOD);
        let roots: Vec<_> = join_all(closest.map(|node| self.placer.fetch_root(node, Edition(0))))
            .await
            .into_iter()
            .flatten()
            .collect();
        let newest = roots.iter().map(Root::edition).max().unwrap_or_default();
        if roots.iter().all(|root| root.edition() < newest || self.root.follows(root, sent)) {
            Ok(())
        } else {
            Err(Error::Fork(newest))
        }
    }

    /// Sends what the nodes lack of some runs. Gives their holders, and how many of those may be lost.
    pub async fn place_runs(
        &self,
        runs: &[Listing],
        source: &dyn BlockSource,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<(BTreeSet<NodeId>, usize)> {
        let groups = Manifest::read(runs, source).await?.groups;
        self.check_room(&groups).await?;
        let size = |groups: &[Group]| groups.iter().map(|group| (group.ids().len() * BLOCK_BYTES) as u64).sum::<u64>();
        let (total, mut done, mut survived, mut holders) = (size(&groups), 0, usize::MAX, BTreeSet::new());
        let place =
            |window| self.placer.place(window, nobody_for(window), source).map_ok(move |placed| (size(window), placed));
        let mut placings = futures::stream::iter(groups.chunks(WINDOW_GROUPS).map(place).collect::<Vec<_>>())
            .buffer_unordered(WINDOWS_UNDER_WAY);
        while let Some((bytes, placed)) = placings.try_next().await? {
            for group in &placed {
                let whole = losses_survived(group).filter(|_| group.iter().all(|own| !own.is_empty()));
                survived = survived.min(whole.ok_or_else(|| self.no_room())?);
                holders.extend(group.iter().flatten().copied());
            }
            done += bytes;
            progress(done, total);
        }

        Ok((holders, survived))
    }

    /// Places those of the edition's runs that are not known to be placed, and then its root. `progress` hears how many
    /// of their bytes are placed, and how many they have.
    pub async fn run(
        &self,
        known: &[Listing],
        source: &dyn BlockSource,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Placed> {
        let runs: Vec<_> = self.root.manifest().iter().filter(|run| !known.contains(run)).cloned().collect();
        let (mut holders, survived) = self.place_runs(&runs, source, progress).await?;
        // Readers look for the root on the closest nodes. Holders need it to know that their blocks are wanted.
        let wanting = self
            .placer
            .live_nodes()
            .into_iter()
            .enumerate()
            .filter(|(rank, node)| *rank < NEIGHBOURHOOD || holders.contains(&node.id));
        let root_holders = self.placer.place_root(self.root, wanting.map(|(_, node)| node).collect()).await;
        holders.extend(root_holders.iter().map(|member| member.id));
        let (addresses, refusals) = (
            Address::for_strangers(root_holders.iter().map(|member| member.address.clone()), MAX_ADDRESSES),
            self.placer.refusals(),
        );
        // A node that was lost on the way has used up one of the losses.
        let survived = survived.saturating_sub(holders.intersection(&refusals.lost).count());
        Ok(Placed {
            holders: holders.difference(&refusals.lost).count(),
            losses_survived: survived.min(addresses.len().checked_sub(1).ok_or_else(|| self.no_room())?),
            sent_bytes: self.placer.sent_bytes(),
            absent: self
                .greeter
                .peers
                .roster
                .ids_where(|member| member.stores)
                .len()
                .saturating_sub(self.placer.live_nodes().len()),
            refusals: refusals.full.union(&refusals.lost).count(),
            addresses,
        })
    }

    /// Mends each group that can be, from the network's own blocks, and renews the root. Gives how many needed it.
    pub async fn repair(&self, groups: &mut [GroupHealth], progress: &(dyn Fn(u64, u64) + Sync)) -> usize {
        let (mut repaired, total) = (0, groups.len() as u64);
        for (done, health) in (1..).zip(groups).filter(|(_, health)| health.spare_blocks().is_some()) {
            if let Ok(Some(mended)) =
                self.placer.mend(&GroupSource::new(&self.greeter.peers, health, &self.placer.nodes)).await
            {
                repaired += usize::from(health.is_degraded() && !mended.is_degraded());
                *health = mended;
            }
            progress(done, total);
        }
        self.placer.place_root(self.root, self.placer.live_nodes().into_iter().take(NEIGHBOURHOOD).collect()).await;
        repaired
    }

    /// Refuses before anything is sent, since an upload that fails half way takes others' room until it expires.
    async fn check_room(&self, groups: &[Group]) -> Result<()> {
        let (nodes, ids) = (&self.placer.nodes, groups.iter().flat_map(Group::ids).copied().collect::<Vec<_>>());
        let read_room =
            |response| if let Response::Room(blocks) = response { Some(blocks.min(ids.len() as u64)) } else { None };
        let room: u64 =
            join_all(nodes.iter().map(|node| self.placer.ask(node, &Request::Room, read_room)).collect::<Vec<_>>())
                .await
                .into_iter()
                .flatten()
                .sum();
        let copies = COPIES.min(self.placer.live_nodes().len());
        let mut lacking = (copies * ids.len()) as u64;
        for ids in ids.chunks(MAX_ITEMS) {
            if lacking <= room {
                return Ok(());
            }
            let request = Request::Holds(ids.to_vec());
            let held = join_all(
                self.placer.live_nodes().into_iter().map(|node| self.placer.ask_held(node, &request, ids.len())),
            )
            .await;
            lacking -= (0..ids.len())
                .map(|place| held.iter().flatten().filter(|held| held[place]).count().min(copies) as u64)
                .sum::<u64>();
        }
        let size = |blocks: u64| bytesize::ByteSize(blocks * BLOCK_BYTES as u64).display().iec();
        if lacking <= room {
            Ok(())
        } else {
            Err(Error::NoRoom(format!("it needs {} more, and they have room for {}", size(lacking), size(room))))
        }
    }

    fn no_room(&self) -> Error {
        let (nodes, refusals) = (self.placer.nodes.len(), self.placer.refusals());
        let (full, lost) = (refusals.full.len(), refusals.lost.len());
        Error::NoRoom(format!(
            "of {nodes} nodes, {full} were at their quota or refuse this index, and {lost} had a full disk or \
             stopped answering"
        ))
    }
}

fn nobody_for(groups: &[Group]) -> Vec<super::placement::Holders> {
    groups.iter().map(|group| vec![Vec::new(); group.ids().len()]).collect()
}
