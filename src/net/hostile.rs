//! Hostile messages from a peer that is a member, to a node and to a reader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::membership::Secret;
use super::warrant::{Grant, Warrant};
use super::wire::{Contact, Directory, Listening, NewerRoot, Reach, Request, Response};
use super::*;
use crate::address::Address;
use crate::block::{BLOCK_BYTES, BlockId, MemoryBlocks, Slice};
use crate::codec;
use crate::error::{Error, Result};
use crate::hostile::{Parser, in_virtual_time, join, split};
use crate::root::hostile::{sample_envelope, sample_root, signed};
use crate::root::{Edition, Rank};
use crate::store::{SimulatedDisk, UploadKind};
use crate::testing::{keys, random_block};

pub(crate) const PEER: NodeKey = NodeKey([1; 32]);

pub(crate) fn address() -> Address {
    std::net::SocketAddr::from(([127, 0, 0, 1], 1)).into()
}

fn secret() -> Secret {
    Secret([2; 32])
}

pub(crate) fn proof() -> Proof {
    secret().proof_for(PEER.id())
}

/// Gives its answers in turn, whatever it is asked. It opens no socket.
struct Script(Mutex<VecDeque<Vec<u8>>>);

#[async_trait]
impl Transport for Script {
    fn local_id(&self) -> NodeId {
        NodeId([3; 32])
    }

    async fn request(&self, _: &Address, _: Bytes) -> Result<Reply, NoAnswer> {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let message = self.0.lock().pop_front().ok_or(NoAnswer::Silence)?;
        Ok(Reply { from: PEER.id(), message: message.into() })
    }
}

fn peers_with(answers: impl IntoIterator<Item = Vec<u8>>) -> Peers {
    let transport = Arc::new(Script(Mutex::new(answers.into_iter().collect())));
    Peers { transport, roster: Roster::default(), meter: Meter::default() }
}

/// Peers whose service gives this answer once.
pub(crate) fn peers_with_service(answer: Vec<u8>) -> Peers {
    peers_with([codec::encode(&Response::Service(Some(answer.into())))])
}

pub(crate) fn participant() -> Result<Participant> {
    Participant::new(Setup {
        transport: peers_with(sample_responses().into_iter().map(|it| made_good_response(&it)).rev()).transport,
        store: Arc::new(SimulatedDisk::default().store(1 << 30)?),
        invitation: Invitation { secret: secret(), addresses: Vec::new() },
        members: Vec::new(),
        address: address(),
        is_advertised: false,
        indexes: false,
        rates: Rates::default(),
        policy: Policy::default(),
        seed: 0,
    })
}

fn listening() -> Listening {
    Listening { reach: Reach::Advertised(address()), stores: true, indexes: true }
}

fn signed_again(grant: &Grant) -> Grant {
    Grant::new(&keys(), PEER.id(), grant.root, grant.kind)
}

fn made_good_warrant(warrant: Warrant) -> Warrant {
    match warrant {
        Warrant::Granted(grant) => Warrant::Granted(signed_again(&grant)),
        listed => listed,
    }
}

/// With the right proof, a signed root or grant, and whole blocks.
fn made_good_request(message: &[u8]) -> Bytes {
    let whole = |block: &Bytes| codec::zero_padded::<BLOCK_BYTES>(block).to_vec().into();
    let proof = proof();
    let request = match codec::decode(message, "") {
        Ok(Request::Hello { listening, known, .. }) => Request::Hello { proof, listening, known },
        Ok(Request::Claim { warrant, ids, .. }) => Request::Claim { proof, warrant: made_good_warrant(warrant), ids },
        Ok(Request::PutRoot { root, .. }) => Request::PutRoot { proof, root: signed(&root) },
        Ok(Request::PutBlocks { warrant, blocks, .. }) => {
            let blocks = blocks.iter().take(40).map(whole).collect();
            Request::PutBlocks { proof, warrant: made_good_warrant(warrant), blocks }
        }
        Ok(Request::Release { grant, ids, .. }) => Request::Release { proof, grant: signed_again(&grant), ids },
        Ok(Request::Flag { owner, ids, .. }) => Request::Flag { proof, owner, ids },
        _ => return Bytes::copy_from_slice(message),
    };
    codec::encode(&request).into()
}

pub(crate) const REQUESTS: Parser = Parser {
    name: "requests",
    samples: || {
        let (proof, owner, id) = ([0; 32], keys().public(), BlockId::of(&[0; BLOCK_BYTES]));
        let grant = Grant::new(&keys(), PEER.id(), Some(sample_root().rank()), UploadKind::Update);
        let slice = Slice::covering(random_block(0).id(), 0..1);
        let listed = Warrant::Listed { owner, evidence: vec![(slice, slice.prove(&random_block(0)))] };
        let requests = [
            Request::Hello { proof, listening: Some(listening()), known: Some(0) },
            Request::PutBlocks { proof, warrant: Warrant::Granted(grant.clone()), blocks: vec![Bytes::new()] },
            Request::PutRoot { proof, root: sample_envelope().into() },
            Request::Claim { proof, warrant: listed, ids: vec![id] },
            Request::Root { publisher: owner, held: Rank::default(), with_members: true },
            Request::Watch { session: 0, held: vec![(owner, sample_root().rank())] },
            Request::Slices(vec![Slice::covering(id, 5000..9000)]),
            Request::Prove(vec![Slice::covering(id, 0..1)]),
            Request::Holds(vec![id]),
            Request::StoredRoot { publisher: owner, held: Rank::default() },
            Request::Room { owner, kind: UploadKind::Bulk },
            Request::Flag { proof, owner, ids: vec![id] },
            Request::Release { proof, grant, ids: vec![id] },
        ];
        vec![join(requests.iter().map(codec::encode))]
    },
    read: |bytes| in_virtual_time(serve(bytes)),
};

async fn serve(requests: &[u8]) -> Result<()> {
    let (node, mut outcome) = (participant()?, Ok(()));
    for request in split(requests).into_iter().take(20) {
        node.handler().handle(PEER.id(), address(), Bytes::copy_from_slice(request)).await;
        match node.handler().handle(PEER.id(), address(), made_good_request(request)).await {
            Some(answer) => {
                assert!(answer.len() <= MAX_MESSAGE_BYTES && codec::decode::<Response>(&answer, "").is_ok())
            }
            None => outcome = Err(Error::Malformed("a request")),
        }
    }
    // Its chores then work on what it was given.
    _ = tokio::time::timeout(3 * Policy::default().tick, node.run()).await;
    outcome
}

fn made_good_response(message: &[u8]) -> Vec<u8> {
    match codec::decode(message, "") {
        Ok(Response::Hello { members, listed, .. }) => {
            codec::encode(&Response::Hello { proof: proof(), members, listed })
        }
        Ok(Response::Root { root, members, runs }) => {
            codec::encode(&Response::Root { root: root.as_deref().map(signed), members, runs })
        }
        Ok(Response::StoredRoot { rank, root }) => {
            codec::encode(&Response::StoredRoot { rank, root: root.as_deref().map(signed) })
        }
        _ => message.to_vec(),
    }
}

fn sample_responses() -> Vec<Vec<u8>> {
    let other =
        Contact { id: NodeId([4; 32]), address: address().with_port(2), stores: true, indexes: false, alive: true };
    let (members, block) = (Directory { own: listening(), others: vec![other] }, random_block(0));
    let runs = vec![sample_root().manifest()[0].id()];
    let responses = [
        Response::Root { root: Some(sample_envelope().into()), members: Some(members.clone()), runs: runs.clone() },
        Response::Slices(vec![Some(Slice::covering(block.id(), 0..1).prove(&block))]),
        Response::Held(vec![true; 18]),
        Response::Room { blocks: u64::MAX, may_grow: true, is_evicted: false },
        Response::StoredRoot { rank: sample_root().rank(), root: Some(sample_envelope().into()) },
        Response::Hello { proof: [0; 32], members: members.clone(), listed: true },
        Response::Watched {
            roots: vec![NewerRoot { publisher: keys().public(), root: sample_root().bytes().clone(), runs }],
            members: Some(members),
        },
    ];
    responses.iter().map(codec::encode).collect()
}

pub(crate) const RESPONSES: Parser =
    Parser { name: "responses", samples: || vec![join(sample_responses())], read: |bytes| in_virtual_time(ask(bytes)) };

/// Each task hears all the responses, from a different one on, and knows the members that the tasks before it learnt.
async fn ask(responses: &[u8]) -> Result<()> {
    let responses: Vec<_> = split(responses).into_iter().take(20).map(made_good_response).collect();
    let roster = Roster::default();
    let from =
        |first| Peers { roster: roster.clone(), ..peers_with(responses.iter().cycle().skip(first).take(60).cloned()) };
    let root = newest_root(&from(0), keys().public(), Edition(1), &[address()]).await?.root;
    let source = network_source(&from(1), &root, &[address()], &(Arc::new(MemoryBlocks::default()) as _));
    source.read(&[Slice::covering(random_block(0).id(), 0..1)]).await;
    let groups = crate::splitfile::Manifest::read(root.manifest(), &*source).await?.groups;
    survey(&from(2), &roster.members(), &groups, Depth::Sample).await;
    watch_root(&from(6), &Watches::default(), &root).await;
    let greeter = Greeter { peers: from(5), secret: secret(), listening: None };
    if let Ok(upload) = Upload::prepare(&greeter, &[address()], &keys()).await {
        let on_network = upload.network_root(None).await;
        let source = &MemoryBlocks::default();
        _ = upload
            .publish(Outgoing { root: &root, source, previous: on_network.newest(), last: None, progress: &|_, _| {} })
            .await;
    }
    Ok(())
}
