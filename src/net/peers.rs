//! Asks peers, and keeps the books: every request is metered, and every outcome updates the roster.

use std::sync::Arc;
use std::time::Duration;

use super::meter::{Exchange, Meter};
use super::roster::{Member, Roster};
use super::transport::{NoAnswer, NodeId, Transport};
use super::wire::{MAX_SLICE_BYTES, Request, Response, WATCH_TIME};
use crate::address::Address;
use crate::codec;

/// A peer that keeps its connection and sends nothing is given up on after this long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// The largest message may take this much longer. Several share a link, so this allows for 1 Mbit/s.
const BULK_TIMEOUT: Duration = Duration::from_secs(120);
/// No answer is late sooner than this. Below it, a busy machine looks like a dead peer.
const MIN_PATIENCE: Duration = Duration::from_millis(200);
/// An answer is late after a handshake, the request itself and as long again.
const PATIENCE_RTTS: u32 = 4;
/// And after the time that its bytes take at 4 Mbit/s.
const PATIENCE_PER_BYTE: Duration = Duration::from_micros(2);

pub(super) struct Answer {
    pub from: NodeId,
    pub response: Response,
    pub took: Duration,
}

#[derive(Clone)]
pub(crate) struct Peers {
    pub transport: Arc<dyn Transport>,
    pub roster: Roster,
    pub meter: Meter,
}

impl Peers {
    /// Asks whoever is at an address.
    pub(super) async fn ask_at(&self, address: &Address, request: &Request, round: u32) -> Result<Answer, NoAnswer> {
        let (sent, message) = (self.meter.elapsed(), codec::encode(request));
        let held_for = if matches!(request, Request::Watch { .. }) { WATCH_TIME } else { Duration::ZERO };
        let timeout = ANSWER_TIMEOUT
            + held_for
            + BULK_TIMEOUT.mul_f64((message.len() + request.answer_bytes()) as f64 / MAX_SLICE_BYTES as f64);
        let reply = tokio::time::timeout(timeout, self.transport.request(address, message.into())).await;
        let reply = reply.unwrap_or_else(|_| Err(NoAnswer("no answer".to_owned())));
        let (ended, bytes) = (self.meter.elapsed(), reply.as_ref().ok().map(|reply| reply.message.len()));
        self.meter.record(Exchange { round, peer: address.clone(), what: request.describe(), bytes, sent, ended });
        let reply = reply?;
        let response = codec::decode(&reply.message, "").map_err(|_| NoAnswer("a malformed answer".to_owned()))?;
        Ok(Answer { from: reply.from, response, took: ended - sent })
    }

    /// Asks a member. If another node has taken over its address, that one answers and takes its place.
    pub(super) async fn ask(&self, member: &Member, request: &Request, round: u32) -> Result<Answer, NoAnswer> {
        let answer =
            self.ask_at(&member.address, request, round).await.inspect_err(|_| self.roster.failed(member.id))?;
        if answer.from != member.id {
            self.roster.replace(member, answer.from);
        }
        self.roster.answered(answer.from, answer.took, matches!(answer.response, Response::Slices(_)));
        Ok(answer)
    }

    /// Asks in a task of its own, so that an answer still counts when nobody waits for it any more.
    pub(super) fn ask_detached(
        &self,
        member: Member,
        request: Request,
        round: u32,
    ) -> impl Future<Output = Option<Answer>> + Unpin + use<> {
        let peers = self.clone();
        let task = tokio::spawn(async move { peers.ask(&member, &request, round).await.ok() });
        futures::FutureExt::map(task, |outcome| outcome.ok()?)
    }

    /// How long to wait for a member before asking others, while `bytes` are on their way.
    pub(crate) fn patience(&self, member: Option<&Member>, bytes: usize) -> Duration {
        let rtt = member.and_then(|member| member.rtt).unwrap_or_else(|| self.roster.usual_rtt());
        let is_connected = member.is_some_and(Member::was_just_heard);
        MIN_PATIENCE.max(rtt * if is_connected { PATIENCE_RTTS / 2 } else { PATIENCE_RTTS })
            + PATIENCE_PER_BYTE * bytes as u32
    }
}

/// Names the first few addresses that failed, and why.
pub(super) fn describe_failures(failures: &[(Address, NoAnswer)]) -> String {
    const NAMED: usize = 3;
    let mut parts: Vec<_> = failures.iter().take(NAMED).map(|(address, why)| format!("{address}: {why}")).collect();
    parts.extend((failures.len() > NAMED).then(|| format!("and {} more", failures.len() - NAMED)));
    if parts.is_empty() { "no address is known".to_owned() } else { parts.join(", ") }
}
