//! Reading slices and roots.

use futures::future::join_all;
use tokio::time::sleep;

use super::super::simulated::HANDSHAKE_TIMEOUT;
use super::*;
use crate::error::Error;
use crate::root::Seed;

fn probe(reader: &Peers, root: &Root) -> Probe {
    Probe::start(reader, root, MAX_PROBED, false, Vec::new())
}

#[tokio::test(start_paused = true)]
async fn a_healthy_network_answers_in_one_round_without_duplicates() {
    let (world, reader) = World::published(10).await;
    let (meter, took) = world.read(&reader, 0..40).await.unwrap();
    assert_eq!((meter.rounds(), took), (1, RTT));
    assert!((40 * 3072..40 * 3300).contains(&meter.bytes()), "{}", meter.bytes());
}

#[tokio::test(start_paused = true)]
async fn dead_nodes_cost_one_hedge_and_then_no_more_waiting() {
    let (world, reader) = World::published(10).await;
    world.set(0..4, Conduct::Dead);
    sleep(minutes(1)).await;
    let (meter, took) = world.read(&reader, 0..40).await.unwrap();
    assert!(took > RTT * meter.rounds() && took < HANDSHAKE_TIMEOUT, "{took:?}");
    let (meter, took) = world.read(&reader, 0..40).await.unwrap();
    assert_eq!(took, RTT * meter.rounds());
}

#[tokio::test(start_paused = true)]
async fn a_probe_finds_the_dead_that_no_read_has_met_and_the_living_again() {
    let (world, reader) = World::published(10).await;
    let silent = || reader.roster.members().iter().filter(|member| member.health == Health::Silent).count();
    for (conduct, expected) in [(Conduct::Dead, 4), (Conduct::Honest, 0)] {
        world.set(0..4, conduct);
        sleep(minutes(1)).await;
        probe(&reader, &world.root).settle().await;
        sleep(RTT).await;
        assert_eq!(silent(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_that_send_wrong_bytes_are_passed_over() {
    let (world, reader) = World::published(10).await;
    world.set([1, 5, 8], Conduct::Lying);
    world.read(&reader, 0..40).await.unwrap();
    let (meter, _) = world.read(&reader, 0..40).await.unwrap();
    assert!(meter.exchanges().iter().all(|exchange| ![1, 5, 8].map(address).contains(&exchange.peer)));
}

#[tokio::test(start_paused = true)]
async fn sixteen_lost_blocks_are_rebuilt_and_seventeen_are_reported() {
    let (world, reader) = World::published(6).await;
    let groups = world.groups(&world.root).await;
    let group = groups.iter().find(|group| group.data()[0] == random_block(0).id()).unwrap();
    let lose = |ids: &[BlockId]| world.nodes.iter().for_each(|node| node.disk.rot(|id| ids.contains(&id)));
    lose(&group.ids()[..16]);
    world.read(&reader, 0..3).await.unwrap();
    lose(&group.ids()[20..21]);
    assert!(matches!(world.read(&reader, 0..1).await, Err(Error::Missing(lost)) if lost == group.ids()[..1]));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_silent_is_still_asked_when_nobody_else_has_the_block() {
    let (world, reader) = World::published(1).await;
    reader.roster.update(id(0), |member| member.health = Health::Silent);
    world.read(&reader, 0..3).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_highest_edition_wins_and_of_two_of_one_edition_everyone_picks_the_same() {
    let (world, reader) = World::published(3).await;
    let mut rivals = [b"a", b"b"].map(|body| sign(world.root.next(), &[], body));
    rivals.sort_by_key(Root::rank);
    let [loser, winner] = rivals;
    let newest =
        async |at_least| newest_root(&reader, keys().public(), Edition(at_least), &[0, 1, 2].map(address)).await;
    world.nodes[1].store.put_root(&loser, 0).unwrap();
    let found = newest(1).await.unwrap();
    assert!(found.root.hash() == loser.hash() && !found.has_rival);
    assert!(matches!(newest(3).await, Err(Error::Stale { .. })));

    world.nodes[2].store.put_root(&winner, 0).unwrap();
    let found = newest(1).await.unwrap();
    assert!(found.root.hash() == winner.hash() && found.has_rival);
    world.run(0..3, minutes(1)).await;
    assert!(world.nodes.iter().all(|node| node.store.rank(keys().public()).unwrap() == winner.rank()));
    let found = probe(&reader, &loser).newer_root().await.unwrap().unwrap();
    assert!(found.root.hash() == winner.hash() && found.has_rival);
    assert!(probe(&reader, &winner).newer_root().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_provider_is_asked_alone_until_it_lacks_lies_or_dies() {
    for fault in [None, Some(Conduct::Lying), Some(Conduct::Dead)] {
        let (world, reader) = World::published(6).await;
        world.provide(2, &world.root, |_| true);
        probe(&reader, &world.root).settle().await;
        let (meter, _) = world.read(&reader, 0..40).await.unwrap();
        assert_eq!(meter.exchanges().into_iter().map(|exchange| exchange.peer).collect::<Vec<_>>(), [address(2)]);
        fault.map_or_else(|| world.provide(2, &world.root, |_| false), |conduct| world.set([2], conduct));
        sleep(minutes(1)).await;
        assert_eq!(world.read(&reader, 0..40).await.unwrap().0.rounds(), 2);
        let (meter, took) = world.read(&reader, 0..40).await.unwrap();
        assert_eq!((meter.rounds(), took), (1, RTT));
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_indexes_are_watched_with_a_few_requests() {
    let (world, reader) = World::published(1).await;
    let index = |number: usize| Seed([1; 32]).keys_for(&number.to_string());
    let root_of = |number, lineage| Root::sign(&index(number), lineage, Vec::new(), b"", [0; 24]).unwrap();
    let roots: Vec<_> = (0..1000).map(|number| root_of(number, Lineage::FIRST)).collect();
    let next = root_of(777, roots[777].next());
    let watches = Watches::default();
    let node = &world.nodes[0].participant;
    let requests = || node.traffic().iter().map(|flow| flow.requests).sum::<u64>();
    let before = requests();
    let publish = async {
        sleep(Duration::from_secs(10)).await;
        node.server.put_root(next.clone()).await.unwrap();
    };
    let (found, ()) = futures::join!(join_all(roots.iter().map(|root| watch_root(&reader, &watches, root))), publish);
    assert_eq!(found.into_iter().flatten().map(|found| found.root.hash()).collect::<Vec<_>>(), [next.hash()]);
    assert!(requests() - before < 150, "{}", requests() - before);
}
