//! Hostile messages from a peer that is a member, to a node and to a reader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::membership::Secret;
use super::wire::{Contact, Directory, Listening, Reach, Request, Response};
use super::*;
use crate::address::Address;
use crate::block::{BLOCK_BYTES, BlockId, MemoryBlocks, Slice};
use crate::codec;
use crate::error::{Error, Result};
use crate::hostile::{Parser, in_virtual_time, join, split};
use crate::root::Edition;
use crate::root::hostile::{sample_envelope, sample_root, signed};
use crate::store::{BlockPool, Store};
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
        let message = self.0.lock().pop_front().ok_or(NoAnswer(String::new()))?;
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
        store: Arc::new(Store::in_memory(&BlockPool::default(), 1 << 30)?),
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

/// With the right proof, a signed root and whole blocks.
fn made_good_request(message: &[u8]) -> Bytes {
    let whole = |block: &Bytes| codec::zero_padded::<BLOCK_BYTES>(block).to_vec().into();
    let request = match codec::decode(message, "") {
        Ok(Request::Hello { listening, known, .. }) => Request::Hello { proof: proof(), listening, known },
        Ok(Request::Claim { owner, ids, .. }) => Request::Claim { proof: proof(), owner, ids },
        Ok(Request::PutRoot { root, .. }) => Request::PutRoot { proof: proof(), root: signed(&root) },
        Ok(Request::PutBlocks { owner, blocks, .. }) => {
            Request::PutBlocks { proof: proof(), owner, blocks: blocks.iter().take(40).map(whole).collect() }
        }
        _ => return Bytes::copy_from_slice(message),
    };
    codec::encode(&request).into()
}

pub(crate) const REQUESTS: Parser = Parser {
    name: "requests",
    samples: || {
        let (proof, owner, id) = ([0; 32], keys().public(), BlockId::of(&[0; BLOCK_BYTES]));
        let requests = [
            Request::Hello { proof, listening: Some(listening()), known: Some(0) },
            Request::PutBlocks { proof, owner, blocks: vec![Bytes::new()] },
            Request::Claim { proof, owner, ids: vec![id] },
            Request::PutRoot { proof, root: sample_envelope().into() },
            Request::Root { publisher: owner, held: Edition(0), with_members: true },
            Request::Watch { publisher: owner, held: Edition(1) },
            Request::Slices(vec![Slice::covering(id, 5000..9000)]),
            Request::Holds(vec![id]),
            Request::Edition(owner),
            Request::Room,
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
        _ => message.to_vec(),
    }
}

fn sample_responses() -> Vec<Vec<u8>> {
    let other =
        Contact { id: NodeId([4; 32]), address: address().with_port(2), stores: true, indexes: false, alive: true };
    let (members, block) = (Directory { own: listening(), others: vec![other] }, random_block(0));
    let runs = vec![sample_root().manifest()[0].id()];
    let responses = [
        Response::Root { root: Some(sample_envelope().into()), members: Some(members.clone()), runs },
        Response::Slices(vec![Some(Slice::covering(block.id(), 0..1).prove(&block))]),
        Response::Held(vec![true; 18]),
        Response::Room(u64::MAX),
        Response::Edition(Edition(1)),
        Response::Hello { proof: [0; 32], members, listed: true },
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
    let root = newest_root(&from(0), keys().public(), Edition(1), &[address()]).await?;
    let source = network_source(&from(1), &root, &[address()], &(Arc::new(MemoryBlocks::default()) as _));
    source.read(&[Slice::covering(random_block(0).id(), 0..1)]).await;
    let groups = crate::splitfile::Manifest::read(root.manifest(), &*source).await?.groups;
    survey(&from(2), &roster.members(), &groups).await;
    watch_root(&from(0), &root).await;
    let greeter = Greeter { peers: from(5), secret: secret(), listening: None };
    if let Ok(upload) = Upload::prepare(&greeter, &[address()], &root).await {
        _ = (upload.check_no_fork(&[]).await, upload.run(&[], &MemoryBlocks::default(), &|_, _| {}).await);
    }
    Ok(())
}
