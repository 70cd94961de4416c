//! Which nodes get a group's blocks, and how many nodes may then be lost. Plain functions of the ids.

use std::collections::HashMap;

use super::transport::NodeId;
use crate::block::BlockId;
use crate::splitfile::{CHECK_BLOCKS, Group};

/// Each block goes to this many nodes.
pub(super) const COPIES: usize = 2;
/// The root goes to this many of the closest nodes, and a reader looks for a block on as many. It is Kademlia's k.
pub(super) const NEIGHBOURHOOD: usize = 20;

/// For each block of a group, the nodes that hold it.
pub(super) type Holders = Vec<Vec<NodeId>>;

pub(super) fn nobody_for(groups: &[Group]) -> Vec<Holders> {
    groups.iter().map(|group| vec![Vec::new(); group.ids().len()]).collect()
}

fn even_share(group: &Group, nodes: &[NodeId], copies: usize) -> usize {
    (copies * group.ids().len()).div_ceil(nodes.len().max(1))
}

fn closest(id: &BlockId, nodes: &[NodeId]) -> Option<NodeId> {
    nodes.iter().copied().min_by_key(|node| node.distance(&id.0))
}

/// The holders that count: those among `nodes`, as far as they are not crowded, as old nodes are in a network that has
/// grown. The slack keeps a few comings and goings from moving anything.
pub(super) fn well_placed(group: &Group, nodes: &[NodeId], found: &Holders) -> Holders {
    const SLACK: usize = 2;
    let (mut kept, mut loads): (Holders, HashMap<NodeId, usize>) = (vec![Vec::new(); found.len()], HashMap::new());
    let first_tries =
        group.data().iter().enumerate().filter_map(|(block, id)| {
            Some((block, closest(id, nodes).filter(|node| found[block].contains(node))?, true))
        });
    let others = found
        .iter()
        .enumerate()
        .flat_map(|(block, own)| own.iter().filter(|node| nodes.contains(node)).map(move |&node| (block, node, false)));
    for (block, node, is_first_try) in first_tries.chain(others) {
        let load = loads.entry(node).or_default();
        if kept[block].len() < COPIES
            && !kept[block].contains(&node)
            && (is_first_try || *load < even_share(group, nodes, COPIES) + SLACK)
        {
            *load += 1;
            kept[block].push(node);
        }
    }
    kept
}

/// Adds the closest node to each data block's holders, even if others hold it.
pub(super) fn insist_on_closest(group: &Group, nodes: &[NodeId], holders: &mut Holders) {
    for (id, own) in group.data().iter().zip(holders) {
        own.extend(closest(id, nodes).filter(|closest| !own.contains(closest)));
    }
}

/// The holders that a group should have, given those that count.
pub(super) fn completed(group: &Group, nodes: &[NodeId], mut holders: Holders) -> Holders {
    insist_on_closest(group, nodes, &mut holders);
    fill_holders(group, nodes, &mut holders, COPIES);
    holders
}

/// Where a new group goes if no node refuses it.
pub(super) fn usual_holders(group: &Group, nodes: &[NodeId]) -> Holders {
    completed(group, nodes, vec![Vec::new(); group.ids().len()])
}

/// Adds holders from `nodes` until each block has `copies`, or as many as there are.
///
/// A data block's first copy goes to the closest node, where a reader looks first. Every other piece goes to the
/// closest node that has less than an even share of the group, so that no few nodes can take the group with them.
pub(super) fn fill_holders(group: &Group, nodes: &[NodeId], holders: &mut Holders, copies: usize) {
    let ids = group.ids();
    let share = even_share(group, nodes, copies);
    for (id, own) in group.data().iter().zip(holders.iter_mut()).filter(|(_, own)| own.is_empty()) {
        own.extend(closest(id, nodes));
    }
    let mut loads: HashMap<NodeId, usize> = HashMap::new();
    holders.iter().flatten().for_each(|&node| *loads.entry(node).or_default() += 1);
    for (copy, block) in (0..copies).flat_map(|copy| (0..ids.len()).map(move |block| (copy, block))) {
        if holders[block].len() > copy {
            continue;
        }
        let preference = |node: &&NodeId| {
            let load = loads.get(node).copied().filter(|&load| load >= share);
            (load, node.distance(&ids[block].0))
        };
        if let Some(&node) = nodes.iter().filter(|node| !holders[block].contains(node)).min_by_key(preference) {
            holders[block].push(node);
            *loads.entry(node).or_default() += 1;
        }
    }
}

/// How many nodes may be lost, whichever they are, with the group still whole. `None` if it is not whole even now.
///
/// The true figure is a densest-subgraph problem, so this is a bound: it may say too few, and never too many.
pub(super) fn losses_survived(holders: &Holders) -> Option<usize> {
    let (mut halves, mut alone, mut together) = (HashMap::new(), HashMap::new(), HashMap::new());
    for own in holders {
        match own[..] {
            [] => {}
            [only] => {
                *halves.entry(only).or_default() += 2;
                *alone.entry(only).or_default() += 1;
            }
            [first, second, ..] => {
                [first, second].into_iter().for_each(|node| *halves.entry(node).or_default() += 1);
                *together.entry((first.min(second), first.max(second))).or_default() += 1;
            }
        }
    }
    let unplaced = holders.iter().filter(|own| own.is_empty()).count();
    // Lost nodes take no more blocks than half their pieces, and no more than the pairs among them share.
    let most_lost = |nodes: usize| {
        let by_pairs = sum_of_largest(&alone, nodes) + sum_of_largest(&together, nodes * nodes.saturating_sub(1) / 2);
        unplaced + by_pairs.min(sum_of_largest(&halves, nodes) / 2)
    };
    (0..=halves.len()).take_while(|&nodes| most_lost(nodes) <= CHECK_BLOCKS).last()
}

fn sum_of_largest<K>(counts: &HashMap<K, usize>, how_many: usize) -> usize {
    let mut counts: Vec<_> = counts.values().copied().collect();
    counts.sort_unstable();
    counts.iter().rev().take(how_many).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(150))]

        #[test]
        fn placement_keeps_its_promises(
            ids in prop::collection::vec(any::<[u8; 32]>(), 18..=32),
            keys in prop::collection::vec(any::<[u8; 32]>(), 1..=10),
        ) {
            let group = Group::try_from(ids.iter().copied().map(BlockId).collect::<Vec<_>>()).unwrap();
            let nodes: Vec<_> = keys.into_iter().map(NodeId).collect();
            let holders = usual_holders(&group, &nodes);
            let audited = completed(&group, &nodes, well_placed(&group, &nodes, &holders));
            prop_assert_eq!(&audited, &holders, "an audit moves nothing");
            for (block, own) in holders.iter().enumerate() {
                prop_assert!(own.len() == nodes.len().min(2) && own.first() != own.get(1));
                let closest = nodes.iter().min_by_key(|node| node.distance(&ids[block]));
                prop_assert!(block >= group.data().len() || own.first() == closest);
            }

            let promised = losses_survived(&holders).unwrap();
            prop_assert!(promised >= (nodes.len() * 2 / 5).max(usize::from(nodes.len() > 1)));
            for dead in (0u32..1 << nodes.len()).filter(|dead| dead.count_ones() as usize == promised) {
                let is_dead = |node: &NodeId| dead >> nodes.iter().position(|other| other == node).unwrap() & 1 == 1;
                prop_assert!(holders.iter().filter(|own| own.iter().all(is_dead)).count() <= CHECK_BLOCKS);
            }
        }
    }
}
