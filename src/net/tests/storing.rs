//! Who may store what, and what happens when the nodes are full.

use super::super::membership::Secret;
use super::super::warrant::{Grant, Warrant};
use super::super::wire::{Listening, Reach, Request, Response};
use super::*;
use crate::error::Error;
use crate::root::Seed;
use crate::store::UploadKind;

#[tokio::test(start_paused = true)]
async fn every_four_of_ten_nodes_may_be_lost() {
    let (world, _) = World::published(10).await;
    for group in world.groups(&world.root).await {
        let held: Vec<_> = world.nodes.iter().map(|node| node.store.holds(group.ids()).unwrap()).collect();
        for dead in (0u32..1 << 10).filter(|dead| dead.count_ones() == 4) {
            let survives = |&block: &usize| (0..10).any(|node| dead >> node & 1 == 0 && held[node][block]);
            assert!((0..group.ids().len()).filter(survives).count() >= group.data().len());
        }
    }
}

fn granted(keys: &PublisherKeys, sender: &Greeter) -> Grant {
    Grant::new(keys, sender.peers.transport.local_id(), None, UploadKind::Bulk)
}

async fn ask(sender: &Greeter, request: Request) -> Response {
    sender.peers.ask_at(&address(0), &request, 1).await.unwrap().response
}

#[tokio::test(start_paused = true)]
async fn a_stranger_may_read_but_can_neither_store_nor_be_listed() {
    let (world, _) = World::published(2).await;
    let listening = Some(Listening { reach: Reach::Port(9), stores: true, indexes: false });
    let stranger = Greeter { peers: world.peers(), secret: Secret::random(), listening };
    assert!(stranger.greet_all(&[address(0)]).await.unwrap_err().to_string().contains("another network"));
    // A member's proof is no use to anyone else.
    let put = Request::PutBlocks {
        proof: world.invitation.secret.proof_for(id(1)),
        warrant: Warrant::Granted(granted(&keys(), &stranger)),
        blocks: vec![random_block(77).bytes().clone()],
    };
    assert!(matches!(ask(&stranger, put).await, Response::NotAMember));
    assert_eq!(world.nodes[0].store.holds(&[random_block(77).id()]).unwrap(), [false]);
    newest_root(&stranger.peers, keys().public(), Edition(1), &[address(0)]).await.unwrap();
    assert_eq!(stranger.peers.roster.members().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_member_files_under_anothers_name_only_what_its_manifest_lists() {
    let (world, _) = World::published(1).await;
    let (member, other) = (world.member(), world.member());
    let proof = member.proof();
    let edition = ListedEdition::read(world.root.clone(), Arc::new(world.blocks.clone())).await;
    let group = edition.manifest.groups.last().unwrap();
    let (listed, junk) = (&world.blocks.0[&group.ids()[3]], &random_block(77));
    let put = async |warrant: &Warrant, block: &crate::block::Block| {
        let request = Request::PutBlocks { proof, warrant: warrant.clone(), blocks: vec![block.bytes().clone()] };
        ask(&member, request).await.into_held(1).is_some()
    };
    let evidence = edition.warrant_for(group);
    assert!(put(&evidence, listed).await && !put(&evidence, junk).await);
    assert!(!put(&Warrant::Listed { owner: keys().public(), evidence: Vec::new() }, listed).await);

    // A block of the sender's own making that holds the junk's id shows nothing.
    let forged_listing = junk.id().0.to_vec();
    let forged = crate::block::Block::split(forged_listing).remove(0);
    let slice = Slice::covering(forged.id(), 0..1);
    assert!(
        !put(&Warrant::Listed { owner: keys().public(), evidence: vec![(slice, slice.prove(&forged))] }, junk).await
    );

    let mut renamed = granted(&Seed([1; 32]).keys_for("own"), &member);
    renamed.owner = keys().public();
    for grant in [renamed, granted(&keys(), &other)] {
        assert!(!put(&Warrant::Granted(grant.clone()), junk).await);
        ask(&member, Request::Release { proof, grant, ids: vec![listed.id()] }).await;
    }
    assert_eq!(world.nodes[0].store.holds(&[listed.id(), junk.id()]).unwrap(), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn full_nodes_are_passed_over_and_a_full_network_gets_nothing() {
    let world = World::new(&[1_400_000, ROOMY, ROOMY, 1_400_000, ROOMY]).await;
    let placed = world.publish(&world.root).await.unwrap();
    assert!(placed.refusals == 2 && placed.losses_survived >= 1, "{placed:?}");
    assert!(world.copies(&world.root, 0..5).await.iter().all(|&copies| copies == 2));

    let cramped = World::new(&[1_400_000; 3]).await;
    assert!(matches!(cramped.publish(&cramped.root).await, Err(Error::NoRoom(_))));
    assert!(cramped.nodes.iter().all(|node| node.store.usage().unwrap().used_bytes == 0));
}

#[tokio::test(start_paused = true)]
async fn only_what_is_lacking_is_sent_and_the_loser_of_two_publishes_is_told() {
    let (world, _) = World::published(3).await;
    let mut rivals = [b"a", b"b"].map(|body| sign(world.root.next(), world.root.manifest(), body));
    rivals.sort_by_key(Root::rank);
    let [loser, winner] = rivals;
    assert_eq!(world.publish(&winner).await.unwrap().sent_bytes, 0);
    assert!(matches!(world.publish(&loser).await, Err(Error::Fork(Edition(2)))));
}

#[tokio::test(start_paused = true)]
async fn a_publisher_believes_no_node_that_cannot_prove_its_pieces() {
    let (world, _) = World::published(5).await;
    world.nodes[1..].iter().for_each(|node| node.disk.rot(|_| true));
    world.set([1], Conduct::Boasting);
    let placed = world.publish(&sign(world.root.next(), world.root.manifest(), b"")).await.unwrap();
    assert!(placed.sent_bytes > 0 && world.copies(&world.root, 0..5).await.iter().all(|&copies| copies == 2));
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_finishes_however_full_the_nodes_are_and_growth_gives_up_nothing() {
    // The index takes from half to nearly all of the room that one index may have.
    for data_blocks in [130, 170, 200] {
        let mut world = World::new(&[13 * MIB; 3]).await;
        let old = sign(Lineage::FIRST, &[run_of(100..100 + data_blocks, &mut world.blocks)], b"");
        let grown = sign(old.next(), &[run_of(1000..1400, &mut world.blocks)], b"");
        let new = sign(grown.next(), &[run_of(2000..2000 + data_blocks, &mut world.blocks)], b"");
        world.nodes.iter_mut().for_each(SimulatedNode::start_chores);
        world.publish(&old).await.unwrap();
        let before = world.copies(&old, 0..3).await;
        assert!(matches!(world.publish(&grown).await, Err(Error::NoRoom(_))));
        assert_eq!(world.copies(&old, 0..3).await, before);

        let placed = world.publish(&new).await.unwrap();
        assert!(world.copies(&new, 0..3).await.iter().all(|&copies| copies >= 2), "{data_blocks}");
        assert!(placed.losses_survived >= 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_newcomer_finds_room_after_one_index_has_taken_all_that_it_can() {
    let mut world = World::new(&[8 * MIB; 3]).await;
    let mut root = world.root.clone();
    for seed in (100..).step_by(2) {
        let runs = [root.manifest(), &[run_of(seed..seed + 2, &mut world.blocks)]].concat();
        let next = sign(root.next(), &runs, b"");
        match world.publish(&next).await {
            Ok(_) => root = next,
            Err(Error::NoRoom(_)) => break,
            Err(error) => panic!("{error}"),
        }
    }
    assert!(root.edition() > Edition(5));
    world.publish(&sign(Lineage::at(Edition(99)), root.manifest(), b"a removal")).await.unwrap();
    let newcomer = Seed([1; 32]).keys_for("new");
    let own = Root::sign(&newcomer, Lineage::FIRST, vec![run_of(900..903, &mut world.blocks)], b"", [0; 24]).unwrap();
    world.publish_as(&newcomer, &own).await.unwrap();
}
