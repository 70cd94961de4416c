//! A reader's side of content routing: asks all the indexers who provides some blocks.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::advertisement::{Provider, Question};
use crate::address::Address;
use crate::block::BlockId;
use crate::net::{Member, Peers, Topic, list_members};
use crate::root::{MAX_ADDRESSES, PublicKey};
use crate::splitfile::Listing;

/// The blocks in one question, which is as many as an edition has runs, and the providers of each in the answer.
pub(super) const MAX_SOUGHT: usize = 32;
pub(super) const MAX_FOUND: usize = 12;
/// The indexers that are asked or told.
pub(super) const MAX_INDEXERS: usize = 16;
/// Without an indexer, this many members are asked what they themselves provide.
const MAX_ASKED_MEMBERS: usize = 32;
/// The providers that a reader gets in touch with.
const MAX_RESOLVED: usize = 4;

/// The providers of any of these blocks, those with the most first. `None` if nobody answered.
pub(crate) async fn find(peers: &Peers, ids: &[BlockId]) -> Option<Vec<Provider>> {
    let mut indexers = peers.roster.indexers(MAX_INDEXERS);
    indexers.retain(Member::is_trusted);
    if let Some(found) = ask(peers, &indexers, ids).await {
        return Some(found);
    }
    let mut members = peers.roster.members();
    members.retain(Member::is_trusted);
    members.sort_by_key(|member| (member.runs.is_empty(), member.stores));
    ask(peers, &members[..members.len().min(MAX_ASKED_MEMBERS)], ids).await
}

async fn ask(peers: &Peers, members: &[Member], ids: &[BlockId]) -> Option<Vec<Provider>> {
    let (question, round) = (&Question::Find(ids[..ids.len().min(MAX_SOUGHT)].to_vec()), peers.meter.next_round());
    let ask_one = |member: Member| async move {
        let call = peers.call::<Vec<Vec<Provider>>>(&member.address, Topic::Routing, question, round);
        let (from, found) = tokio::time::timeout(peers.patience(Some(&member), 0), call).await.ok()?.ok()?;
        let as_meant = |mut provider: Provider| {
            provider.addresses.truncate(MAX_ADDRESSES);
            provider.addresses = provider.addresses.into_iter().map(|own| own.told_from(&member.address)).collect();
            if provider.id == from { provider.reached_at(&member.address) } else { provider }
        };
        Some(
            found
                .into_iter()
                .take(MAX_SOUGHT)
                .flat_map(|found| found.into_iter().take(MAX_FOUND))
                .map(as_meant)
                .collect::<Vec<_>>(),
        )
    };
    let answers: Vec<_> = join_all(members.iter().cloned().map(ask_one)).await.into_iter().flatten().collect();
    let (was_answered, mut counted) = (!answers.is_empty(), BTreeMap::new());
    answers.into_iter().flatten().for_each(|provider| counted.entry(provider.id).or_insert((0, provider)).0 += 1);
    let mut counted: Vec<_> = counted.into_values().collect();
    counted.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    was_answered.then(|| counted.into_iter().map(|(_, provider)| provider).collect())
}

/// Finds the providers of an index's runs, and asks each what it has. The roster then knows how quick they are.
pub(crate) async fn resolve(peers: &Peers, publisher: PublicKey, runs: &[Listing]) {
    let ids: Vec<_> = runs.iter().map(Listing::first_block).collect();
    let providers = find(peers, &ids).await.unwrap_or_default().into_iter().take(MAX_RESOLVED);
    let addresses: Vec<Address> = providers.filter_map(|provider| provider.addresses.into_iter().next()).collect();
    // Each is asked on its own, so that a distant one is not cut short by a near one.
    let greet = |address| {
        tokio::time::timeout(peers.patience(None, 0), list_members(peers, publisher, std::slice::from_ref(address)))
    };
    join_all(addresses.iter().map(greet).collect::<Vec<_>>()).await;
}
