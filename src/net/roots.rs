//! Finds an index's newest root: from a link's addresses at first, and afterwards beside each search.

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout, timeout_at};

use super::peers::{Answer, Peers, describe_failures};
use super::placement::NEIGHBOURHOOD;
use super::roster::Member;
use super::transport::NoAnswer;
use super::watching::Watches;
use super::wire::{Request, Response, WATCH_TIME};
use crate::address::Address;
use crate::error::{Error, Result};
use crate::root::{Edition, PublicKey, Rank, Root};

/// After the first root, the other holders get as long again as that took, and at least this long.
const MIN_GRACE: Duration = Duration::from_millis(25);
/// A search checks on this many members. On a network up to this size, one search finds all the dead.
pub(crate) const MAX_PROBED: usize = 32;
/// And on this many that store nothing, which is how mirrors are found without an indexer.
const MAX_PROBED_MIRRORS: usize = 8;

/// The newest root that the nodes gave.
pub(crate) struct Found {
    pub root: Root,
    /// Another root of its edition was seen too, and has lost to it.
    pub has_rival: bool,
}

/// The newest valid root seen so far.
struct Newest {
    publisher: PublicKey,
    /// That of the newest root, or of the one that was held before.
    rank: Rank,
    root: Option<Root>,
    has_rival: bool,
    /// A root that is signed and cannot be used.
    problem: Option<Error>,
}

impl Newest {
    fn above(publisher: PublicKey, rank: Rank) -> Self {
        Self { publisher, rank, root: None, has_rival: false, problem: None }
    }

    fn edition(&self) -> Edition {
        self.rank.edition
    }

    fn consider(&mut self, peers: &Peers, dialled: &Address, answer: Answer) {
        let Response::Root { root, members, runs } = answer.response else { return };
        if let Some(members) = members {
            peers.roster.learn(answer.from, dialled, members, answer.took);
        }
        peers.roster.provides(answer.from, runs);
        let is_new = |bytes: &_| self.root.as_ref().is_none_or(|held| held.bytes() != bytes);
        match root.filter(is_new).map(|bytes| Root::verify_from(self.publisher, bytes)) {
            Some(Ok(root)) if root.rank() > self.rank => {
                self.has_rival = root.edition() == self.edition();
                self.rank = root.rank();
                self.root = Some(root);
            }
            Some(Ok(root)) if root.rank() < self.rank => self.has_rival |= root.edition() == self.edition(),
            Some(Err(error @ Error::NewerFormat { .. })) => self.problem = Some(error),
            _ => {}
        }
    }

    fn take(&mut self) -> Result<Option<Found>> {
        match self.problem.take() {
            Some(problem) => Err(problem),
            None => Ok(self.root.take().map(|root| Found { root, has_rival: self.has_rival })),
        }
    }
}

/// Asks all the addresses at once, and learns the members from them. If none has the root, the members closest to the
/// publisher's key are asked in a second round.
pub(crate) async fn newest_root(
    peers: &Peers,
    publisher: PublicKey,
    at_least: Edition,
    addresses: &[Address],
) -> Result<Found> {
    let (mut newest, mut failures) = (Newest::above(publisher, Rank::default()), Vec::new());
    ask_for_root(peers, addresses, at_least, &mut newest, &mut failures).await;
    let mut asked = addresses.len();
    if newest.edition() < at_least.max(Edition(1)) && newest.problem.is_none() {
        let holders = peers.roster.holders_by_distance(&publisher.0).into_iter().take(NEIGHBOURHOOD);
        let holders = holders.chain(peers.roster.possible_mirrors(MAX_PROBED_MIRRORS));
        let further: Vec<_> =
            holders.map(|member| member.address).filter(|address| !addresses.contains(address)).collect();
        ask_for_root(peers, &further, at_least, &mut newest, &mut failures).await;
        asked += further.len();
    }
    match newest.take()? {
        Some(found) if found.root.edition() >= at_least => Ok(found),
        Some(found) => Err(Error::Stale { found: found.root.edition(), needed: at_least }),
        None if failures.len() == asked => Err(describe_failures(&failures).into_error(Error::Unreachable)),
        None => Err(Error::NotHeld),
    }
}

/// Learns the members from whoever answers at these addresses, and what those who answer provide.
pub(crate) async fn list_members(peers: &Peers, publisher: PublicKey, addresses: &[Address]) {
    ask_for_root(peers, addresses, Edition(0), &mut Newest::above(publisher, Rank::default()), &mut Vec::new()).await;
}

async fn ask_for_root(
    peers: &Peers,
    addresses: &[Address],
    at_least: Edition,
    newest: &mut Newest,
    failures: &mut Vec<(Address, NoAnswer)>,
) {
    let (request, round) = (
        Request::Root { publisher: newest.publisher, held: Rank::default(), with_members: true },
        peers.meter.next_round(),
    );
    let ask = |address| peers.ask_at(address, &request, round).map(move |answer| (address, answer));
    let mut pending: FuturesUnordered<_> = addresses.iter().map(ask).collect();
    let (started, mut deadline, mut waiting_for) = (Instant::now(), None, addresses.to_vec());
    loop {
        let next = match deadline {
            Some(deadline) => timeout_at(deadline, pending.next()).await.ok().flatten(),
            None => pending.next().await,
        };
        let Some((address, answer)) = next else { break };
        waiting_for.retain(|other| other != address);
        match answer {
            Ok(answer) => newest.consider(peers, address, answer),
            Err(why) => failures.push((address.clone(), why)),
        }
        if newest.root.is_some() && newest.edition() >= at_least {
            deadline.get_or_insert_with(|| Instant::now() + started.elapsed().max(MIN_GRACE));
        }
    }
    // Whoever is this much slower than the first is no node to wait for in the rounds to come.
    let slow = peers.roster.members().into_iter().filter(|member| waiting_for.contains(&member.address));
    slow.for_each(|member| peers.roster.was_late(member.id));
    peers.meter.reach(if addresses.is_empty() { 0 } else { round });
}

/// Waits until one of the closest members tells of a newer root. Gives `None` when none of them is watching any more,
/// or when it is time to poll the others.
pub(crate) async fn watch_root(peers: &Peers, watches: &Watches, root: &Root) -> Option<Found> {
    /// One that is dead or lying then delays nothing.
    const WATCHERS: usize = 3;
    /// However many indexes are followed, no more than about four are polled a second.
    const POLL_INTERVAL_PER_WAIT: Duration = Duration::from_millis(80);
    let holders = peers.roster.holders_by_distance(&root.publisher().0).into_iter();
    let members: Vec<_> = holders.chain(peers.roster.providers()).filter(Member::is_trusted).take(WATCHERS).collect();
    let mut waits: FuturesUnordered<_> = members
        .iter()
        .map(|member| watches.wait(peers, &member.address, root).map(move |answer| (member, answer)))
        .collect();
    let mut newest = Newest::above(root.publisher(), root.rank());
    let deadline = Instant::now() + WATCH_TIME.max(POLL_INTERVAL_PER_WAIT * watches.len() as u32);
    while newest.root.is_none() {
        if let (member, Some(answer)) = timeout_at(deadline, waits.next()).await.ok()?? {
            newest.consider(peers, &member.address, answer);
        }
    }
    newest.take().ok()?
}

/// Asks the members for a newer root while a search runs. It also opens the connections that the search's second round
/// will need, and finds out who is dead.
pub(crate) struct Probe {
    peers: Peers,
    newest: Newest,
    round: u32,
    pending: FuturesUnordered<BoxFuture<'static, Option<Probed>>>,
    /// How many of the pending were thought alive.
    expected: usize,
    was_answered: bool,
    /// How many of the pending store and were thought alive, until one has answered. A mirror hears of an edition
    /// after they do.
    awaited_holders: usize,
}

struct Probed {
    address: Address,
    was_expected: bool,
    stores: bool,
    answer: Option<Answer>,
}

impl Probe {
    /// Asks up to `breadth` storing members. With `with_members`, the answers list the members afresh, as those from
    /// `strangers` always do.
    pub fn start(peers: &Peers, root: &Root, breadth: usize, with_members: bool, strangers: Vec<Address>) -> Self {
        let (publisher, held, round) = (root.publisher(), root.rank(), peers.meter.next_round());
        let mut members = peers.roster.holders_by_distance(&publisher.0);
        if members.len() > breadth {
            // Half are the closest of those that have ever answered, whatever members others claim there are.
            let (mut known, unknown): (Vec<_>, Vec<_>) = members.into_iter().partition(|member| member.rtt.is_some());
            known.sort_by_key(|member| !member.is_trusted());
            let further = known.split_off(known.len().min(breadth / 2));
            members = [unknown, further].concat();
            members.sort_by_key(|member| (!member.is_trusted(), member.id.distance(&publisher.0)));
            members = known.into_iter().chain(members).take(breadth).collect();
        }
        let awaited_holders = members.iter().filter(|member| member.is_trusted()).count();
        let others = peers.roster.providers().into_iter().filter(|provider| provider.stores).take(MAX_PROBED_MIRRORS);
        let others: Vec<_> = others.filter(|other| members.iter().all(|member| member.id != other.id)).collect();
        members.extend(others.into_iter().chain(peers.roster.possible_mirrors(MAX_PROBED_MIRRORS)));
        let expected = members.iter().filter(|member| member.is_trusted()).count();
        let ask_member = |member: Member| {
            let answer = peers.ask_detached(member.clone(), Request::Root { publisher, held, with_members }, round);
            let (peers, patience) = (peers.clone(), peers.patience(Some(&member), 0));
            timeout(patience, answer).map(move |answer| {
                let answer = answer.inspect_err(|_| peers.roster.was_late(member.id)).ok().flatten();
                Probed { was_expected: member.is_trusted(), stores: member.stores, address: member.address, answer }
            })
        };
        let ask_stranger = |address: Address| {
            let peers = peers.clone();
            let task = tokio::spawn(async move {
                let request = Request::Root { publisher, held, with_members: true };
                let answer = timeout(peers.patience(None, 0), peers.ask_at(&address, &request, round)).await.ok()?.ok();
                Some(Probed { address, was_expected: false, stores: false, answer })
            });
            task.map(|probed| probed.ok().flatten())
        };
        let members = members.into_iter().map(|member| ask_member(member).map(Some).boxed());
        let pending = members.chain(strangers.into_iter().map(|address| ask_stranger(address).boxed())).collect();
        Self {
            peers: peers.clone(),
            newest: Newest::above(publisher, held),
            round,
            pending,
            expected,
            was_answered: false,
            awaited_holders,
        }
    }

    fn absorb(&mut self, probed: Option<Probed>) {
        let Some(Probed { address, was_expected, stores, answer }) = probed else { return };
        self.expected -= usize::from(was_expected);
        if stores {
            self.awaited_holders =
                if answer.is_some() { 0 } else { self.awaited_holders.saturating_sub(was_expected.into()) };
        }
        if let Some(answer) = answer {
            self.was_answered = true;
            self.newest.consider(&self.peers, &address, answer);
        }
    }

    /// Waits for the first answer, takes in any others that have come, and gives a newer root if there is one.
    pub async fn newer_root(&mut self) -> Result<Option<Found>> {
        while (!self.was_answered || self.awaited_holders > 0)
            && let Some(outcome) = self.pending.next().await
        {
            self.absorb(outcome);
        }
        while let Some(Some(outcome)) = self.pending.next().now_or_never() {
            self.absorb(outcome);
        }
        self.peers.meter.reach(self.round);
        self.newest.take()
    }

    /// Waits until anyone has answered, and every member that was thought alive has or is late.
    pub async fn settle(&mut self) {
        while (self.expected > 0 || !self.was_answered)
            && let Some(outcome) = self.pending.next().await
        {
            self.absorb(outcome);
        }
    }

    /// Whether any member has answered.
    pub fn was_answered(&self) -> bool {
        self.was_answered
    }
}
