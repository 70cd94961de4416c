//! A node's traffic: counted by purpose, and held to the operator's rates with searches ahead of everything else.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::transport::{NoAnswer, NodeId, Reply, Transport};
use crate::address::Address;

/// An idle link may send this much of its rate at once, so that a lone search is never slowed.
const BURST: Duration = Duration::from_millis(500);

/// What traffic is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    /// Answering others' searches.
    Search,
    /// Giving out whole blocks, and saying which are held.
    Bulk,
    /// Taking in blocks and roots.
    Store,
    /// This node's own audits and repairs.
    Repair,
    /// Greetings.
    Members,
    /// Advertisements, and finding providers.
    Routing,
    /// This home's own commands and subscriptions.
    Own,
}

impl Purpose {
    const ALL: [Self; 7] =
        [Self::Search, Self::Bulk, Self::Store, Self::Repair, Self::Members, Self::Routing, Self::Own];

    fn may_wait(self, bytes: usize) -> bool {
        matches!(self, Self::Bulk | Self::Store | Self::Repair | Self::Routing)
            || (self == Self::Own && bytes >= 8 * crate::block::BLOCK_BYTES)
    }
}

/// Bytes a second. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    /// What the node sends.
    pub upload: Option<u64>,
    /// What it receives.
    pub download: Option<u64>,
}

/// The traffic of one purpose since the node started.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Flow {
    /// What it was for.
    pub purpose: Purpose,
    /// Requests made or answered.
    pub requests: u64,
    /// The bytes of the messages sent.
    pub sent_bytes: u64,
    /// The bytes of the messages received.
    pub received_bytes: u64,
}

/// One direction of the link.
struct Lane {
    rate: u64,
    /// When everything booked so far will have passed, and when the urgent part of it will.
    free_at: Mutex<[Instant; 2]>,
}

impl Lane {
    fn new(rate: u64) -> Self {
        Self { rate: rate.max(1), free_at: Mutex::new([Instant::now(); 2]) }
    }

    /// Urgent bytes wait only for each other. What they overtake is made up for by the bytes booked after them.
    async fn pass(&self, bytes: usize, may_wait: bool) {
        let (now, cost) = (Instant::now(), Duration::from_secs_f64(bytes as f64 / self.rate as f64));
        let due = {
            let mut free_at = self.free_at.lock();
            let booked = if may_wait { &mut free_at[..1] } else { &mut free_at[..] };
            booked.iter_mut().for_each(|free_at| *free_at = now.max(*free_at) + cost);
            booked[booked.len() - 1]
        };
        if due > now + BURST {
            sleep_until(due - BURST).await;
        }
    }
}

pub(crate) struct Traffic {
    upload: Option<Lane>,
    download: Option<Lane>,
    flows: Mutex<[Flow; Purpose::ALL.len()]>,
}

impl Traffic {
    pub fn new(rates: Rates) -> Self {
        let flows =
            Mutex::new(Purpose::ALL.map(|purpose| Flow { purpose, requests: 0, sent_bytes: 0, received_bytes: 0 }));
        Self { upload: rates.upload.map(Lane::new), download: rates.download.map(Lane::new), flows }
    }

    pub fn flows(&self) -> Vec<Flow> {
        self.flows.lock().to_vec()
    }

    /// Returns when the message may be sent.
    pub(super) async fn send(&self, purpose: Purpose, bytes: usize) {
        if let Some(lane) = &self.upload {
            lane.pass(bytes, purpose.may_wait(bytes)).await;
        }
        let flow = &mut self.flows.lock()[purpose as usize];
        (flow.requests, flow.sent_bytes) = (flow.requests + 1, flow.sent_bytes + bytes as u64);
    }

    /// Returns when the message may be acted on. Its sender waits for that, which is what slows it down.
    pub(super) async fn receive(&self, purpose: Purpose, bytes: usize) {
        self.flows.lock()[purpose as usize].received_bytes += bytes as u64;
        if let Some(lane) = &self.download {
            lane.pass(bytes, purpose.may_wait(bytes)).await;
        }
    }
}

/// A transport whose requests all count for one purpose.
pub(super) struct Accounted {
    pub transport: Arc<dyn Transport>,
    pub traffic: Arc<Traffic>,
    pub purpose: Purpose,
}

#[async_trait]
impl Transport for Accounted {
    fn random_seed(&self) -> u64 {
        self.transport.random_seed()
    }

    fn local_id(&self) -> NodeId {
        self.transport.local_id()
    }

    async fn request(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        self.traffic.send(self.purpose, message.len()).await;
        let reply = self.transport.request(to, message).await?;
        self.traffic.receive(self.purpose, reply.message.len()).await;
        Ok(reply)
    }

    async fn long_poll(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        self.traffic.send(self.purpose, message.len()).await;
        let reply = self.transport.long_poll(to, message).await?;
        self.traffic.receive(self.purpose, reply.message.len()).await;
        Ok(reply)
    }

    async fn is_open_to_strangers(&self, address: &Address) -> bool {
        self.transport.is_open_to_strangers(address).await
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn repair_keeps_to_the_rate_and_a_search_does_not_wait_for_it() {
        let (traffic, started) = (Traffic::new(Rates { upload: Some(100_000), download: None }), Instant::now());
        let timed = async |purpose, bytes| {
            traffic.send(purpose, bytes).await;
            started.elapsed().as_millis()
        };
        let purposes = [Purpose::Repair, Purpose::Repair, Purpose::Search, Purpose::Repair];
        let sent =
            join_all(purposes.map(|purpose| timed(purpose, if purpose == Purpose::Search { 30_000 } else { 200_000 })))
                .await;
        assert_eq!(sent, [1500, 3500, 0, 5800]);
    }
}
