//! Who belongs to a network, and how members find each other.
//!
//! A member proves itself with a keyed hash of its own id under the network's secret. The connection proves the id, so
//! the proof is of no use to anyone else, and the secret is never sent.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fmt;
use std::str::FromStr;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};

use super::peers::{Peers, describe_failures};
use super::roster::{Health, Member};
use super::transport::{NoAnswer, NodeId};
use super::wire::{Listening, Request, Response};
use crate::address::Address;
use crate::codec::ticket::{self, TicketType};
use crate::error::{Error, Result};
use crate::root::MAX_ADDRESSES;

/// Greetings under way at once.
const MAX_GREETINGS: usize = 64;

const TICKET: TicketType = TicketType {
    name: "invitation",
    kinds: &["invite"],
    wrong_kind: "an invitation starts with \"spinney:invite:\", and a link goes to `spinney subscribe`",
};

/// What makes a network one network.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secret(pub(super) [u8; 32]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NetworkId([u8; 32]);

pub(crate) type Proof = [u8; 32];

impl Secret {
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// Tells networks apart, and gives nothing of the secret away.
    pub fn network_id(&self) -> NetworkId {
        NetworkId(blake3::derive_key("spinney 2 network id", &self.0))
    }

    fn hash(&self, id: NodeId) -> blake3::Hash {
        blake3::keyed_hash(&blake3::derive_key("spinney 1 membership", &self.0), &id.0)
    }

    pub(super) fn proof_for(&self, id: NodeId) -> Proof {
        self.hash(id).into()
    }

    /// Compares in constant time.
    pub(crate) fn admits(&self, id: NodeId, proof: &Proof) -> bool {
        self.hash(id) == *proof
    }
}

/// A network's secret, and some of its members' addresses. Whoever has it may store and be stored on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub(crate) secret: Secret,
    pub(crate) addresses: Vec<Address>,
}

impl Invitation {
    /// To a new network, whose first nodes will be at these addresses.
    pub fn new(addresses: Vec<Address>) -> Self {
        Self { secret: Secret::random(), addresses }
    }

    /// To the same network, through other nodes.
    pub fn through(&self, addresses: Vec<Address>) -> Self {
        Self { secret: self.secret.clone(), addresses }
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ticket::format(TICKET.kinds[0], self))
    }
}

impl FromStr for Invitation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut invitation: Self = ticket::parse(&TICKET, text)?;
        invitation.addresses.truncate(MAX_ADDRESSES);
        Ok(invitation)
    }
}

/// Greets members, and through them learns of the others.
#[derive(Clone)]
pub(crate) struct Greeter {
    pub peers: Peers,
    pub secret: Secret,
    /// What a node says of itself. Publishers do not listen.
    pub listening: Option<Listening>,
}

impl Greeter {
    pub(crate) fn proof(&self) -> Proof {
        self.secret.proof_for(self.peers.transport.local_id())
    }

    /// A node's own id, which its roster leaves out.
    pub(super) fn own_id(&self) -> Option<NodeId> {
        self.listening.as_ref().map(|_| self.peers.transport.local_id())
    }

    /// Exchanges proofs with whoever is at an address and, `with_list`, takes in the members that it names.
    pub async fn greet(&self, address: &Address, with_list: bool) -> Result<NodeId, NoAnswer> {
        self.exchange_proofs(address, self.listening.clone(), with_list).await
    }

    /// Greets a node that has just greeted us, without making it greet back again.
    pub(super) async fn greet_back(&self, address: &Address) -> Option<NodeId> {
        self.exchange_proofs(address, None, false).await.ok()
    }

    async fn exchange_proofs(
        &self,
        address: &Address,
        listening: Option<Listening>,
        with_list: bool,
    ) -> Result<NodeId, NoAnswer> {
        let (roster, is_announcing) = (&self.peers.roster, listening.is_some());
        let request =
            Request::Hello { proof: self.proof(), listening, known: with_list.then(|| roster.digest(self.own_id())) };
        let answer = self.peers.ask_at(address, &request, 1).await?;
        match answer.response {
            _ if Some(answer.from) == self.own_id() => Err(NoAnswer::Itself),
            Response::Hello { proof, mut members, listed } if self.secret.admits(answer.from, &proof) => {
                // Passing the dead around would keep them from ever being forgotten.
                members.others.retain(|contact| contact.alive && Some(contact.id) != self.own_id());
                roster.learn(answer.from, address, members, answer.took);
                roster.update(answer.from, |member| {
                    (member.proven, member.lists_us) = (true, is_announcing.then_some(listed).or(member.lists_us))
                });
                Ok(answer.from)
            }
            _ => Err(NoAnswer::OtherNetwork),
        }
    }

    /// Greets a known member. One that fails is forgotten unless it has been proven before.
    pub(super) async fn greet_member(&self, member: &Member, with_list: bool) -> Result<NodeId, NoAnswer> {
        let outcome = self.greet(&member.address, with_list).await;
        if outcome.as_ref().ok() != Some(&member.id) {
            let roster = &self.peers.roster;
            // It may have answered at a new address in the meantime.
            match roster.member(member.id).filter(|now| now.address == member.address) {
                Some(now) if now.proven && outcome.is_err() => roster.failed(member.id),
                Some(_) => roster.forget(member.id),
                None => {}
            }
        }
        outcome
    }

    /// Greets the seeds, the known members, and all that they lead to. Gives those that answered.
    ///
    /// Once anyone has answered, it does not wait for seeds, or for members that are known to be silent.
    pub async fn greet_all(&self, seeds: &[Address]) -> Result<Vec<Member>> {
        let (mut round, mut greetings) = (Round::default(), FuturesUnordered::new());
        round.add(self.peers.roster.members());
        round
            .queue
            .extend(seeds.iter().filter(|&seed| round.seen.insert(seed.clone())).map(|seed| (seed.clone(), None)));
        while round.answered.is_empty() || !round.awaited.is_empty() {
            while greetings.len() < MAX_GREETINGS
                && let Some((address, member)) = round.queue.pop_front()
            {
                // A few lists name everyone, and asking each member for one would cost the square of their number.
                greetings.push(self.greet_target(address, member, round.answered.is_empty()));
            }
            let Some((address, with_list, outcome)) = greetings.next().await else { break };
            round.awaited.remove(&address);
            round.ended.insert(address.clone());
            match outcome {
                Ok(id) => _ = round.answered.insert(id),
                Err(why) => round.failures.push((address, why)),
            }
            if with_list {
                round.add(self.peers.roster.members());
            }
        }
        // One that has come back needs a handshake, and may be a little later than the rest.
        let mut returning =
            self.peers.roster.ids_where(|member| member.health == Health::Silent && member.is_vouched_for);
        let deadline = tokio::time::Instant::now() + self.peers.patience(None, 0);
        while !returning.is_empty()
            && let Ok(Some((_, _, outcome))) = tokio::time::timeout_at(deadline, greetings.next()).await
        {
            round.answered.extend(outcome.inspect(|id| _ = returning.remove(id)));
        }
        let members: Vec<_> = round.answered.into_iter().filter_map(|id| self.peers.roster.member(id)).collect();
        if members.is_empty() {
            Err(describe_failures(&round.failures).into_error(Error::NoMembers))
        } else {
            Ok(members)
        }
    }

    async fn greet_target(
        &self,
        address: Address,
        member: Option<Member>,
        with_list: bool,
    ) -> (Address, bool, Result<NodeId, NoAnswer>) {
        let outcome = match member {
            Some(member) => self.greet_member(&member, with_list).await,
            None => self.greet(&address, with_list).await,
        };
        (address, with_list, outcome)
    }
}

/// The state of greeting everyone.
#[derive(Default)]
struct Round {
    queue: VecDeque<(Address, Option<Member>)>,
    seen: HashSet<Address>,
    awaited: HashSet<Address>,
    ended: HashSet<Address>,
    answered: BTreeSet<NodeId>,
    failures: Vec<(Address, NoAnswer)>,
}

impl Round {
    fn add(&mut self, members: Vec<Member>) {
        for member in members
            .into_iter()
            .filter(|member| !self.answered.contains(&member.id) && !self.ended.contains(&member.address))
        {
            self.awaited.extend((member.health != Health::Silent).then(|| member.address.clone()));
            if self.seen.insert(member.address.clone()) {
                self.queue.push_back((member.address.clone(), Some(member)));
            }
        }
    }
}
