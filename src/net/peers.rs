//! Asks peers, and keeps the books: every request is metered, and every outcome updates the roster.

use std::sync::Arc;
use std::time::Duration;

use super::meter::{Exchange, Meter};
use super::roster::{Member, Roster};
use super::transport::{NoAnswer, NodeId, Transport};
use super::wire::{MAX_SLICE_BYTES, Request, Response, WATCH_TIME};
use crate::address::Address;
use crate::codec;
use crate::error::Error;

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
        let sent = self.meter.elapsed();
        let message = codec::encode(request);
        let bytes = message.len() + request.answer_bytes();
        let timeout = ANSWER_TIMEOUT + BULK_TIMEOUT.mul_f64(bytes as f64 / MAX_SLICE_BYTES as f64);
        let (timeout, asking) = match request {
            Request::Watch { .. } => (timeout + WATCH_TIME, self.transport.long_poll(address, message.into())),
            _ => (timeout, self.transport.request(address, message.into())),
        };
        let reply = tokio::time::timeout(timeout, asking).await.unwrap_or(Err(NoAnswer::Silence));
        let (ended, bytes) = (self.meter.elapsed(), reply.as_ref().ok().map(|reply| reply.message.len()));
        self.meter.record(Exchange { round, peer: address.clone(), what: request.describe(), bytes, sent, ended });
        let reply = reply?;
        let response = codec::decode(&reply.message, "").map_err(|_| NoAnswer::Malformed)?;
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

    /// Gives the response only if it is this member's own.
    pub(super) async fn ask_exactly(&self, member: &Member, request: &Request) -> Option<Response> {
        let answer = self.ask(member, request, 1).await.ok()?;
        (answer.from == member.id).then_some(answer.response)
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

/// The addresses that failed, and what most likely helps.
pub(super) struct Failures {
    /// Names the first few, each with why.
    which: String,
    /// `None` if they were only silent.
    advice: Option<&'static str>,
}

pub(super) fn describe_failures(failures: &[(Address, NoAnswer)]) -> Failures {
    const NAMED: usize = 3;
    let advice_for = |why| match why {
        NoAnswer::OwnClock => Some("set the clock"),
        NoAnswer::Handshake => Some("check the clocks of both machines"),
        NoAnswer::OtherProtocol => Some("upgrade spinney on both machines to the same release"),
        NoAnswer::OtherNetwork => Some("ask for a new invitation"),
        NoAnswer::ShutDown => Some("try again"),
        _ => None,
    };
    let mut failures: Vec<_> = failures.iter().collect();
    failures.sort_by_key(|(_, why)| advice_for(*why).is_none());
    let mut parts: Vec<_> = failures.iter().take(NAMED).map(|(address, why)| format!("{address}: {why}")).collect();
    if failures.len() > NAMED {
        parts.push(format!("and {} more", failures.len() - NAMED));
    }
    Failures {
        which: if parts.is_empty() { "no address is known".to_owned() } else { parts.join(", ") },
        advice: failures.first().and_then(|(_, why)| advice_for(*why)),
    }
}

impl Failures {
    /// `silence` makes the error if nothing more is known.
    pub fn into_error(self, silence: fn(String) -> Error) -> Error {
        match self.advice {
            Some(advice) => Error::CannotTalk { which: self.which, advice },
            None => silence(self.which),
        }
    }
}
