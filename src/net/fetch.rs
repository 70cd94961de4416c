//! Reads slices from the nodes that hold them: batched by node, hedged when one is late, and always verified.
//!
//! A slice is first asked of one node: a quick provider of the whole edition, or else the closest. If that is known to be
//! down, lacks it, lies or is late, the whole neighbourhood is asked at once, and providers with it. Only holders answer
//! with bytes, so that costs one round and little else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use tokio::sync::OnceCell;

use super::peers::{Answer, Peers};
use super::placement::NEIGHBOURHOOD;
use super::roots::list_members;
use super::roster::{Health, Member, Roster};
use super::transport::NodeId;
use super::wire::{MAX_ITEMS, MAX_SLICE_BYTES, Request, Response};
use crate::address::Address;
use crate::block::{BlockSource, Fallback, Slice};
use crate::root::{MAX_ADDRESSES, PublicKey, Root};
use crate::splitfile::{Listing, Recovering, RunId};

/// An answer of this size may be late only because the link is slow.
const SLOW_LINK_BYTES: usize = 32 << 10;

/// Providers that are asked beside the neighbourhood. Each of them sends every slice.
const HEDGED_PROVIDERS: usize = 2;
/// A provider may take twice as long as the usual member, and this much more, and still be preferred. A guess.
const PROVIDER_SLACK: Duration = Duration::from_millis(20);

/// One provider's run as a source of blocks.
pub(crate) fn provider_source(peers: &Peers, id: NodeId, address: Address, run: RunId) -> impl BlockSource + use<> {
    let roster = Roster::new(vec![Member::untried(id, address, false)]);
    roster.provides(id, vec![run]);
    Holders { peers: Peers { roster, ..peers.clone() }, runs: vec![run], waits_for_all: true }
}

/// The network as a source of blocks, with recovery. `held` is tried first for the manifest and for siblings.
///
/// Rebuilding a slice from live nodes is quicker than waiting for a silent one, so waiting comes later. The last resort
/// is to learn the members afresh, from the live ones and from `addresses`.
pub(crate) fn network_source(
    peers: &Peers,
    root: &Root,
    addresses: &[Address],
    held: &Arc<dyn BlockSource>,
) -> Arc<dyn BlockSource> {
    let runs: Vec<_> = root.manifest().iter().map(Listing::id).collect();
    let recovering = |waits_for_all| -> Arc<dyn BlockSource> {
        let holders = Arc::new(Holders { peers: peers.clone(), runs: runs.clone(), waits_for_all });
        Arc::new(Recovering::new(Arc::new(Fallback(vec![held.clone(), holders])), root.manifest()))
    };
    let (publisher, addresses) = (root.publisher(), addresses.to_vec());
    let relisting =
        Relisting { source: recovering(false), peers: peers.clone(), publisher, addresses, has_news: OnceCell::new() };
    Arc::new(Fallback(vec![recovering(false), recovering(true), Arc::new(relisting)]))
}

/// Reads again if asking for the members turns up any that were not known, or not known to provide.
struct Relisting {
    source: Arc<dyn BlockSource>,
    peers: Peers,
    publisher: PublicKey,
    addresses: Vec<Address>,
    has_news: OnceCell<bool>,
}

impl Relisting {
    async fn relist(&self) -> bool {
        let before = self.peers.roster.members();
        let has_failed =
            |address: &&Address| before.iter().any(|member| member.address == **address && member.has_just_failed());
        let alive =
            before.iter().filter(|member| member.was_just_heard()).map(|member| &member.address).take(MAX_ADDRESSES);
        let addresses: BTreeSet<_> =
            alive.chain(self.addresses.iter().filter(|address| !has_failed(address))).cloned().collect();
        list_members(&self.peers, self.publisher, &Vec::from_iter(addresses)).await;
        let is_known = |member: &Member| {
            before.iter().any(|known| {
                (known.id, &known.address, known.stores, &known.runs)
                    == (member.id, &member.address, member.stores, &member.runs)
            })
        };
        !self.peers.roster.members().iter().all(is_known)
    }
}

#[async_trait]
impl BlockSource for Relisting {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        if *self.has_news.get_or_init(|| self.relist()).await {
            self.source.read(slices).await
        } else {
            vec![None; slices.len()]
        }
    }
}

struct Holders {
    peers: Peers,
    /// Those of the edition.
    runs: Vec<RunId>,
    /// Whether to ask and wait for silent and lying nodes too.
    waits_for_all: bool,
}

impl Holders {
    fn runs_lacked_by(&self, member: &Member) -> usize {
        self.runs.iter().filter(|run| !member.runs.contains(run)).count()
    }

    fn is_preferable(&self, provider: &Member) -> bool {
        let is_quick = provider.rtt.is_some_and(|rtt| rtt <= 2 * self.peers.roster.usual_rtt() + PROVIDER_SLACK);
        is_quick && provider.is_trusted() && provider.demotion == 0 && self.runs_lacked_by(provider) == 0
    }
}

#[async_trait]
impl BlockSource for Holders {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        let mut members = self.peers.roster.members();
        members.retain(|member| member.stores || self.runs_lacked_by(member) < self.runs.len());
        let mut providers: Vec<_> =
            (0..members.len()).filter(|&place| self.runs_lacked_by(&members[place]) < self.runs.len()).collect();
        providers.sort_by_key(|&place| (self.runs_lacked_by(&members[place]), members[place].preference()));
        let preferred = providers.iter().copied().find(|&place| self.is_preferable(&members[place]));
        let mut read = Read {
            holders: self,
            members,
            providers,
            preferred,
            slices,
            answers: vec![None; slices.len()],
            asked: vec![Vec::new(); slices.len()],
            batches: Vec::new(),
            events: FuturesUnordered::new(),
            last_round: 0,
        };
        read.run().await;
        read.answers
    }
}

/// One request: a member, and the places of the slices asked of it.
struct Batch {
    member: usize,
    places: Vec<usize>,
    round: u32,
    awaited: bool,
    /// It is late, and has not been answered since.
    is_overdue: bool,
}

enum Event {
    Answered(usize, Option<Answer>),
    Late(usize),
}

/// One call to [`Holders::read`].
struct Read<'a> {
    holders: &'a Holders,
    members: Vec<Member>,
    /// The places of the members that provide any of the runs, the best first.
    providers: Vec<usize>,
    /// The provider that is asked first, and alone.
    preferred: Option<usize>,
    slices: &'a [Slice],
    answers: Vec<Option<Bytes>>,
    /// For each slice, the members that it has been asked of.
    asked: Vec<Vec<usize>>,
    batches: Vec<Batch>,
    events: FuturesUnordered<BoxFuture<'static, Event>>,
    /// The latest round that gave a slice.
    last_round: u32,
}

impl Read<'_> {
    async fn run(&mut self) {
        let peers = &self.holders.peers;
        self.ask((0..self.slices.len()).collect(), peers.meter.next_round());
        while self.batches.iter().any(|batch| batch.awaited && self.unanswered(batch).next().is_some()) {
            let batch = match self.events.next().await {
                Some(Event::Answered(batch, answer)) => self.accept(batch, answer),
                Some(Event::Late(batch)) if self.batches[batch].awaited => self.note_late(batch),
                Some(Event::Late(_)) => continue,
                None => break,
            };
            self.ask(self.unanswered(&self.batches[batch]).collect(), self.batches[batch].round + 1);
        }
        self.batches
            .iter()
            .filter(|batch| batch.is_overdue)
            .for_each(|batch| peers.roster.stalled(self.members[batch.member].id));
        // To learn that a slice is nowhere took every round.
        let in_vain =
            self.batches.iter().filter(|batch| self.unanswered(batch).next().is_some()).map(|batch| batch.round);
        peers.meter.reach(in_vain.fold(self.last_round, u32::max));
    }

    fn unanswered<'s>(&'s self, batch: &'s Batch) -> impl Iterator<Item = usize> + 's {
        batch.places.iter().copied().filter(|&place| self.answers[place].is_none())
    }

    fn is_worth_asking(&self, member: &Member) -> bool {
        if self.holders.waits_for_all { !member.has_just_failed() } else { member.is_trusted() }
    }

    /// Who to ask for a slice next: one node, or else all the rest of the neighbourhood.
    fn next_members(&self, place: usize) -> Vec<usize> {
        let distance = |&member: &usize| self.members[member].id.distance(&self.slices[place].block().0);
        let storing = (0..self.members.len()).filter(|&member| self.members[member].stores);
        let closest = || storing.clone().min_by_key(distance).filter(|&member| self.members[member].is_trusted());
        if self.asked[place].is_empty()
            && !self.holders.waits_for_all
            && let Some(first) = self.preferred.or_else(closest)
        {
            return vec![first];
        }
        let is_worth_asking = |&member: &usize| self.is_worth_asking(&self.members[member]);
        let mut near: Vec<_> = storing.filter(is_worth_asking).collect();
        near.sort_by_key(distance);
        // Members that have answered get places of their own, so that no list of invented ones can crowd them out.
        let mut taken = [0; 2];
        near.retain(|&member| {
            let taken = &mut taken[usize::from(self.members[member].rtt.is_some())];
            *taken += 1;
            *taken <= NEIGHBOURHOOD
        });
        let hedged = if self.holders.waits_for_all { NEIGHBOURHOOD } else { HEDGED_PROVIDERS };
        let providers = self.providers.iter().copied().filter(is_worth_asking).take(hedged);
        near.extend(providers.filter(|provider| !near.contains(provider)).collect::<Vec<_>>());
        near.retain(|member| !self.asked[place].contains(member));
        near
    }

    fn ask(&mut self, places: Vec<usize>, round: u32) {
        let bytes = places.iter().map(|&place| self.slices[place].range().len()).sum();
        let mut by_member: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for place in places {
            for member in self.next_members(place) {
                self.asked[place].push(member);
                by_member.entry(member).or_default().push(place);
            }
        }
        for (member, places) in by_member {
            let mut rest = &places[..];
            while let Some(places) =
                rest.split_off(..self.fitting_one_request(rest)).filter(|places| !places.is_empty())
            {
                self.send(Batch { member, places: places.to_vec(), round, awaited: true, is_overdue: false }, bytes);
            }
        }
    }

    fn fitting_one_request(&self, places: &[usize]) -> usize {
        let mut bytes = 0;
        let fits = |&&place: &&usize| {
            bytes += self.slices[place].range().len();
            bytes <= MAX_SLICE_BYTES
        };
        places.iter().take(MAX_ITEMS).take_while(fits).count()
    }

    fn send(&mut self, batch: Batch, bytes_under_way: usize) {
        let (peers, member, number) = (&self.holders.peers, &self.members[batch.member], self.batches.len());
        let request = Request::Slices(batch.places.iter().map(|&place| self.slices[place]).collect());
        self.events.push(
            tokio::time::sleep(peers.patience(Some(member), bytes_under_way))
                .map(move |()| Event::Late(number))
                .boxed(),
        );
        self.events.push(
            peers
                .ask_detached(member.clone(), request, batch.round)
                .map(move |answer| Event::Answered(number, answer))
                .boxed(),
        );
        self.batches.push(batch);
    }

    fn accept(&mut self, number: usize, answer: Option<Answer>) -> usize {
        let batch = &mut self.batches[number];
        (batch.awaited, batch.is_overdue) = (false, false);
        let (mut right, mut wrong) = (false, false);
        if let Some(Response::Slices(proven)) = answer.map(|answer| answer.response) {
            for (&place, proven) in
                batch.places.iter().zip(&proven).filter_map(|(place, proven)| Some((place, proven.as_ref()?)))
            {
                let verified = self.slices[place].verify(proven);
                (right, wrong) = (right || verified.is_some(), wrong || verified.is_none());
                if verified.is_some() && self.answers[place].is_none() {
                    self.answers[place] = verified;
                    self.last_round = self.last_round.max(batch.round);
                }
            }
        }
        let (roster, member) = (&self.holders.peers.roster, &mut self.members[batch.member]);
        if self.preferred == Some(batch.member) && batch.places.iter().any(|&place| self.answers[place].is_none()) {
            roster.lacked(member.id);
        }
        if wrong {
            roster.lied(member.id);
        } else if right {
            roster.update(member.id, |member| member.health = Health::Alive);
        }
        *member = roster.member(member.id).unwrap_or_else(|| member.clone());
        number
    }

    fn note_late(&mut self, number: usize) -> usize {
        let (batch, roster) = (&mut self.batches[number], &self.holders.peers.roster);
        let member = &mut self.members[batch.member];
        let is_bulk =
            batch.places.iter().map(|&place| self.slices[place].range().len()).sum::<usize>() >= SLOW_LINK_BYTES;
        roster.was_late(member.id);
        *member = roster.member(member.id).unwrap_or_else(|| member.clone());
        // A large answer from a node that answers other requests is likely on its way, and rebuilding would cost more.
        (batch.awaited, batch.is_overdue) = (self.holders.waits_for_all || (member.is_trusted() && is_bulk), true);
        number
    }
}
