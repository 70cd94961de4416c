//! What nodes do by themselves: repair, freeing, and leaving.

use tokio::time::sleep;

use super::*;
use crate::error::Error;
use crate::store::{Deposit, UploadKind};

#[tokio::test(start_paused = true)]
async fn holders_wait_for_a_rebooting_node_and_then_make_its_pieces_again() {
    let (world, _) = World::published(4).await;
    let at_risk = || world.nodes[..3].iter().map(|node| node.participant.groups_at_risk()).sum::<usize>();
    world.run(0..4, minutes(2)).await;
    world.set([3], Conduct::Dead);
    let degraded = world.copies(&world.root, 0..3).await;
    world.run(0..3, minutes(5)).await;
    assert!(world.copies(&world.root, 0..3).await == degraded && at_risk() > 0);
    world.run(0..3, minutes(10)).await;
    assert!(world.copies(&world.root, 0..3).await.iter().all(|&copies| copies >= 2));
    assert_eq!(at_risk(), 0);
}

#[tokio::test(start_paused = true)]
async fn live_blocks_stay_and_a_replaced_edition_goes_after_the_grace_period() {
    for minutes_live in [0, 100] {
        let (world, _) = World::published(2).await;
        world.run(0..2, minutes(minutes_live)).await;
        assert!(world.copies(&world.root, 0..2).await.iter().all(|&copies| copies == 2));
        world.publish(&sign(world.root.next(), &[], b"")).await.unwrap();
        for (time, copies) in [(58, 2), (4, 0)] {
            world.run(0..2, minutes(time)).await;
            assert!(world.copies(&world.root, 0..2).await.iter().all(|&own| own == copies), "{time} minutes later");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_index_that_replaces_a_run_twice_a_second_holds_little_with_half_the_nodes_dead() {
    let mut world = World::new(&[64 * MIB; 4]).await;
    world.nodes.iter_mut().for_each(SimulatedNode::start_chores);
    let mut root = world.root.clone();
    let greeter = world.member();
    for step in 0..120 {
        if step == 40 {
            world.nodes.truncate(2);
        }
        let next = sign(root.next(), &[run_of(100 + 3 * step..103 + 3 * step, &mut world.blocks)], b"");
        let keys = keys();
        let upload = Upload::prepare(&greeter, &[address(0)], &keys).await.unwrap();
        let outgoing =
            Outgoing { root: &next, source: &world.blocks, previous: Some(&root), last: None, progress: &|_, _| {} };
        upload.publish(outgoing).await.unwrap();
        root = next;
        let used: u64 = world.nodes.iter().map(|node| node.store.usage().unwrap().used_bytes).sum();
        assert!(used < 32 * MIB, "{used} at step {step}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_without_a_root_expires_but_not_on_a_node_that_is_cut_off() {
    let world = World::new(&[ROOMY; 3]).await;
    let node = &world.nodes[0];
    let now = node.participant.server.now() - 25 * 3600;
    let deposit = Deposit { owner: keys().public(), root: None, kind: UploadKind::Bulk, now };
    node.store.put_blocks(deposit, &[random_block(1)]).unwrap();
    for (conduct, is_held) in [(Conduct::Dead, true), (Conduct::Honest, false)] {
        world.set(1..3, conduct);
        world.run(0..1, minutes(3)).await;
        assert_eq!(node.store.holds(&[random_block(1).id()]).unwrap(), [is_held]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mirror_that_is_read_from_puts_back_a_group_that_the_network_has_lost() {
    let world = World::new(&[ROOMY, ROOMY, 0]).await;
    world.publish(&world.root).await.unwrap();
    world.provide(2, &world.root, |_| true);
    for node in &world.nodes[..2] {
        node.store.clear().and_then(|()| node.store.put_root(&world.root, 0)).unwrap();
    }
    let reader = world.peers();
    newest_root(&reader, keys().public(), Edition(1), &[address(2)]).await.unwrap();
    for _ in 0..64 {
        world.read(&reader, 0..1).await.unwrap();
    }
    world.run(2..3, minutes(1)).await;
    assert_eq!(world.copies(&world.root, 0..2).await.iter().filter(|copies| **copies == 2).count(), 32);
}

#[tokio::test(start_paused = true)]
async fn a_root_that_a_node_only_provides_is_not_taken_into_the_stores() {
    let (mut world, _) = World::published(3).await;
    let elsewhere = sign(Lineage::at(Edition(9)), &[run_of(100..103, &mut world.blocks)], b"");
    let next = sign(world.root.next(), world.root.manifest(), b"");
    world.provide(0, &elsewhere, |_| true);
    world.nodes[0].store.put_root(&next, 0).unwrap();
    world.run(0..3, minutes(2)).await;
    assert!(world.nodes.iter().all(|node| node.store.rank(keys().public()).unwrap() == next.rank()));
}

#[tokio::test(start_paused = true)]
async fn audits_find_out_a_node_that_claims_what_it_has_lost() {
    let (world, _) = World::published(5).await;
    world.nodes[4].disk.rot(|_| true);
    world.set([4], Conduct::Boasting);
    world.run(0..4, minutes(2)).await;
    assert!(world.copies(&world.root, 0..5).await.iter().all(|&copies| copies >= 2));
}

#[tokio::test(start_paused = true)]
async fn surplus_is_freed_after_growth_and_outages_and_no_block_goes_short_meanwhile() {
    let (mut world, _) = World::published(2).await;
    let nominal: usize = world.copies(&world.root, 0..2).await.iter().sum();
    for _ in 0..6 {
        world.add_node(ROOMY).await;
    }
    world.nodes.iter_mut().for_each(SimulatedNode::start_chores);
    for away in 0..4 {
        for (conduct, seconds) in [(Conduct::Dead, 15 * 60), (Conduct::Honest, 3 * 60)] {
            world.set([world.nodes[away].host], conduct);
            for _ in 0..seconds / 5 {
                sleep(Duration::from_secs(5)).await;
                assert!(world.copies(&world.root, 0..8).await.iter().all(|&copies| copies >= 2));
            }
        }
        let pieces: usize = world.copies(&world.root, 0..8).await.iter().sum();
        assert!(pieces * 10 <= nominal * 11, "{pieces} of {nominal} after outage {away}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_leaves_only_when_another_has_proved_each_of_its_pieces() {
    let (world, _) = World::published(2).await;
    let (leaver, heir) = (&world.nodes[0], &world.nodes[1]);
    heir.disk.rot(|_| true);
    heir.disk.fail_after(Some(0));
    world.set([1], Conduct::Boasting);
    assert!(matches!(leaver.participant.leave().await, Err(Error::NoHeir)));

    heir.disk.fail_after(None);
    world.set([1], Conduct::Honest);
    leaver.participant.leave().await.unwrap();
    assert!(world.copies(&world.root, 1..2).await.iter().all(|&copies| copies == 1));
}

#[tokio::test(start_paused = true)]
async fn two_nodes_that_leave_at_once_do_not_count_on_each_other() {
    let (world, _) = World::published(2).await;
    let (first, second) = futures::join!(world.nodes[0].participant.leave(), world.nodes[1].participant.leave());
    assert!(first.is_err() || second.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_node_behind_a_nat_is_told_so_and_nothing_is_stored_on_it() {
    let mut world = World::new(&[ROOMY; 2]).await;
    let hidden = world.network.add_node(world.invitation.clone(), ROOMY, Policy::default()).unwrap();
    world.set([hidden.host], Conduct::BehindNat);
    hidden.participant.greet_all().await.unwrap();
    world.publish(&world.root).await.unwrap();
    assert_eq!((hidden.participant.is_reachable(), hidden.disk.blocks()), (Some(false), Vec::new()));
    assert!(world.nodes.iter().all(|node| node.participant.members().len() == 1));

    world.add_node(ROOMY).await;
    assert_eq!(world.nodes[2].participant.is_reachable(), Some(true));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_joined_through_each_other_during_a_partition_find_the_rest_after_it() {
    let mut world = World::new(&[ROOMY]).await;
    for seeds in [vec![address(0)], vec![address(0), address(1)]] {
        let node = world.network.add_node(world.invitation.through(seeds), ROOMY, Policy::default()).unwrap();
        world.network.set_side(node.host, 1);
        world.nodes.push(node);
    }
    world.run(0..3, minutes(1)).await;
    assert!(world.nodes[0].participant.members().is_empty());
    world.network.set_side(0, 1);
    world.run(0..3, minutes(1)).await;
    assert!(world.nodes.iter().all(|node| node.participant.members().len() == 2));
}
