//! Frees the copies that growth and outages leave behind, once the proper holders have proved theirs.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;

use super::placement::{COPIES, well_placed};
use super::roster::Member;
use super::survey::{Depth, GroupHealth, holdings};
use super::transport::NodeId;
use super::upkeep::Visit;
use super::wire::Request;
use crate::block::BlockId;
use crate::error::Result;

/// One copy that its block does not need.
struct SurplusPiece {
    id: BlockId,
    holder: NodeId,
    proper_holders: Vec<NodeId>,
}

/// The surplus that an audit of some groups has found.
#[derive(Default)]
pub(super) struct Surplus {
    own: Vec<SurplusPiece>,
    /// For each other node, one block of each group in which it has surplus.
    others: BTreeMap<NodeId, Vec<BlockId>>,
}

fn surplus_in(visit: &Visit, health: &GroupHealth) -> Vec<SurplusPiece> {
    let proper = well_placed(&health.group, &visit.placer.live_ids(), &health.holders);
    let mut pieces = Vec::new();
    for ((&id, found), proper) in health.group.ids().iter().zip(&health.holders).zip(proper) {
        for &holder in found.iter().filter(|node| proper.len() >= COPIES && !proper.contains(node)) {
            pieces.push(SurplusPiece { id, holder, proper_holders: proper.clone() });
        }
    }
    pieces
}

fn own_id(visit: &Visit) -> NodeId {
    visit.placer.greeter.peers.transport.local_id()
}

impl Surplus {
    pub fn note_own(&mut self, visit: &Visit, health: &GroupHealth) {
        self.own.extend(surplus_in(visit, health).into_iter().filter(|piece| piece.holder == own_id(visit)));
    }

    pub fn note_others(&mut self, visit: &Visit, health: &GroupHealth) {
        let mut one_each: BTreeMap<_, _> = surplus_in(visit, health).iter().map(|it| (it.holder, it.id)).collect();
        one_each.remove(&own_id(visit));
        for (holder, id) in one_each {
            self.others.entry(holder).or_default().push(id);
        }
    }

    /// Frees this node's surplus, and tells the others of theirs. Each judges for itself, by an audit of its own.
    pub async fn shed(self, visit: &Visit<'_>) -> Result<()> {
        self.free_own(visit).await?;
        let placer = &visit.placer;
        let tell = async |node: &Member| {
            let ids = self.others.get(&node.id)?.clone();
            placer.ask_held(node, &Request::Flag { proof: placer.greeter.proof(), owner: placer.owner, ids }, 0).await
        };
        join_all(placer.live_nodes().into_iter().map(tell).collect::<Vec<_>>()).await;
        Ok(())
    }

    async fn free_own(&self, visit: &Visit<'_>) -> Result<()> {
        if self.own.is_empty() {
            return Ok(());
        }
        let _withheld = visit.server.store.withhold(self.own.iter().map(|piece| piece.id).collect());
        let proven_by = async |node: &Member| {
            let expected = self.own.iter().filter(|piece| piece.proper_holders.contains(&node.id));
            let ids: Vec<_> = expected.map(|piece| piece.id).collect();
            let held = holdings(&visit.placer.greeter.peers, node, &ids, Depth::Every).await.unwrap_or_default();
            ids.into_iter().zip(held).filter(|(_, held)| *held).map(|(id, _)| id).collect::<Vec<_>>()
        };
        let answers = join_all(visit.placer.live_nodes().into_iter().map(proven_by).collect::<Vec<_>>()).await;
        let mut proofs: HashMap<BlockId, usize> = HashMap::new();
        for id in answers.into_iter().flatten() {
            *proofs.entry(id).or_default() += 1;
        }
        let freed: Vec<_> =
            self.own.iter().map(|piece| piece.id).filter(|id| proofs.get(id) >= Some(&COPIES)).collect();
        let owner = visit.placer.owner;
        visit.server.with_store(move |store| store.release_withheld(owner, &freed)).await
    }
}
