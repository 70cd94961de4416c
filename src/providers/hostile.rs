//! Hostile chains, announcements and questions, from a member who signs them.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::advertisement::{Advertisement, Announcement, Change, Delegation, Question};
use super::ingest::Ingest;
use super::signed::{Refusal, Signed};
use super::table::ChainState;
use super::walk::Walk;
use super::{Chain, Gateway, IndexerPolicy, Provider, Router, Table};
use crate::codec;
use crate::error::Error;
use crate::hostile::{Parser, in_virtual_time, join, scratch, split};
use crate::net::hostile::{PEER, address, participant, peers_with_service, proof};
use crate::net::{NodeKey, Purpose, Service};
use crate::testing::sample_listing;

const DELEGATE: NodeKey = NodeKey([5; 32]);

/// An announcement, a question, and then a chain with the oldest first.
pub(crate) const ADVERTISEMENTS: Parser = Parser {
    name: "advertisements",
    samples: || {
        let (context, addresses) = (sample_listing().id(), vec![address()]);
        let own = Provider { id: PEER.id(), addresses: addresses.clone(), gateway: Some(Gateway::Http(address())) };
        let delegation = Some(codec::encode(&Delegation { publisher: PEER.id(), until: 9 }).into());
        let advertisement = |(number, change): (u64, Change)| {
            let provider = Provider { id: if number == 3 { DELEGATE.id() } else { PEER.id() }, ..own.clone() };
            codec::encode(&Advertisement { number, previous: None, provider, delegation: delegation.clone(), change })
        };
        let changes = [
            Change::Snapshot(vec![context]),
            Change::Remove(context),
            Change::Put { context, entries: Some(sample_listing()) },
            Change::Put { context, entries: None },
        ];
        let announcement = codec::encode(&Announcement { number: 4, addresses, proof: proof() });
        let question = codec::encode(&Question::Find(vec![sample_listing().first_block()]));
        vec![join([announcement, question].into_iter().chain((1..).zip(changes).map(advertisement)))]
    },
    read: |bytes| in_virtual_time(follow(&split(bytes))).map_err(|refusal| Error::FromNode(refusal.to_string())),
};

/// Signs and links whatever decodes, and gives the newest first.
fn chain_of(bodies: &[&[u8]]) -> Vec<Bytes> {
    let mut previous = None;
    let sign = |body: &&[u8]| {
        let Ok(advertisement) = codec::decode::<Advertisement>(body, "") else { return Bytes::copy_from_slice(body) };
        let delegation = advertisement.delegation.and_then(|it| codec::decode::<Delegation>(&it, "").ok());
        let delegation = delegation.map(|delegation| Signed::new(&DELEGATE, delegation).bytes);
        let signed = Signed::new(&PEER, Advertisement { previous, delegation, ..advertisement });
        previous = Some(signed.digest());
        signed.bytes
    };
    bodies.iter().map(sign).collect::<Vec<_>>().into_iter().rev().collect()
}

async fn follow(messages: &[&[u8]]) -> Result<(), Refusal> {
    let [announcement, question, chain @ ..] = messages else { return Err(Refusal::Malformed) };
    let (folder, policy, publisher) = (scratch(), IndexerPolicy::default(), PEER.id());
    let (table, peers) = (Arc::new(Table::open(folder.path())?), &peers_with_service(codec::encode(&chain_of(chain))));
    let (address, walked) = Walk { peers, publisher, known: None, now: 0 }.run(&[address()]).await?;
    let (large_runs, state) = (&Semaphore::new(1), &mut ChainState::default());
    let mut ingest =
        Ingest { table: &table, policy: &policy, peers, large_runs, publisher, address: address.clone(), state };
    ingest.run(walked).await?;
    table.find(sample_listing().first_block(), 10, 0)?;
    table.tidy()?;

    let (node, table) = (participant()?, Arc::into_inner(table).ok_or(Refusal::Malformed)?);
    let own = Chain::open(DELEGATE, folder.path().join("chain"));
    let router = Router::new(node.server.clone(), node.transport_for(Purpose::Routing), own, Some((table, policy)))?;
    router.answer(&address, Bytes::copy_from_slice(question)).await;
    _ = router.hear(Bytes::copy_from_slice(announcement), &"");
    router.hear(Signed::new(&PEER, codec::decode::<Announcement>(announcement, "")?).bytes, &"").map(drop)
}
