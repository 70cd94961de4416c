//! Walks a publisher's chain back to what is known, and checks all of it before any is applied.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;

use super::advertisement::{Advertisement, Change, Position, Question};
use super::signed::{Refusal, Signed};
use crate::address::Address;
use crate::net::{NodeId, Peers, Topic};

/// An honest chain has at most two advertisements of about 1.3 KB for each context.
const MAX_WALK_BYTES: usize = 64 << 20;
/// A full page at 300 kbit/s.
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

/// An advertisement that has been checked, and when its delegation runs out.
pub(super) type Walked = (Signed<Advertisement>, Option<u64>);

pub(super) struct Walk<'a> {
    pub peers: &'a Peers,
    pub publisher: NodeId,
    pub known: Option<Position>,
    pub now: u64,
}

impl Walk<'_> {
    /// Gives the address that answered, and the new advertisements with the oldest first.
    pub async fn run(&self, addresses: &[Address]) -> Result<(Address, Vec<Walked>), Refusal> {
        if addresses.is_empty() {
            return Err(Refusal::Unreachable("it gave no address".to_owned()));
        }
        let first = async |address: &Address| self.page(address, u64::MAX).await.map(|page| (address.clone(), page));
        let attempts: Vec<_> = addresses.iter().map(|address| first(address).boxed()).collect();
        let ((address, mut page), _) = futures::future::select_ok(attempts).await?;
        let (mut walked, mut bytes) = (Vec::<Walked>::new(), 0);
        while !page.is_empty() {
            for advertisement in page {
                bytes += advertisement.len();
                if bytes > MAX_WALK_BYTES {
                    return Err(Refusal::Oversized("its chain's size in bytes", MAX_WALK_BYTES as u64));
                }
                let (older, until) = self.check(advertisement, walked.last().map(|(newer, _)| newer))?;
                let is_oldest = matches!(older.change, Change::Snapshot(_))
                    || older.previous == self.known.map(|known| known.digest);
                walked.push((older, until));
                if is_oldest {
                    walked.reverse();
                    return Ok((address, walked));
                }
            }
            page = self.page(&address, walked.last().map_or(0, |(oldest, _)| oldest.number)).await?;
        }
        if walked.is_empty() { Ok((address, walked)) } else { Err(Refusal::BrokenChain) }
    }

    fn check(&self, bytes: Bytes, newer: Option<&Signed<Advertisement>>) -> Result<Walked, Refusal> {
        let older = Signed::<Advertisement>::verify(bytes)?;
        let (until, known) = (older.check(self.publisher, self.now)?, self.known.map_or(0, |known| known.number));
        if newer.is_some_and(|newer| newer.previous != Some(older.digest()) || newer.number <= older.number) {
            Err(Refusal::BrokenChain)
        } else if older.number <= known {
            Err(Refusal::Replayed { found: older.number, known })
        } else {
            Ok((older, until))
        }
    }

    /// Only the publisher's own answer shows that it is still there.
    async fn page(&self, address: &Address, before: u64) -> Result<Vec<Bytes>, Refusal> {
        let question = Question::Advertisements { after: self.known.map_or(0, |known| known.number), before };
        let why = match tokio::time::timeout(PAGE_TIMEOUT, self.peers.call(address, Topic::Routing, &question, 1)).await
        {
            Ok(Ok((from, page))) if from == self.publisher => return Ok(page),
            Ok(Ok(_)) => "another node is there".to_owned(),
            Ok(Err(why)) => why.to_string(),
            Err(_) => "too slow".to_owned(),
        };
        Err(Refusal::Unreachable(format!("{address}: {why}")))
    }
}
