//! One peer's view of a network's members: where they are, whether they answer, and how quickly.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::transport::NodeId;
use super::wire::{Contact, Directory, MAX_CONTACTS, Reach};
use crate::address::Address;
use crate::splitfile::RunId;

/// A full table is about 300 KB. With every member at hand, finding a block's holders takes no round.
const MAX_MEMBERS: usize = 4096;
/// Assumed until anyone has answered: across an ocean and back.
const DEFAULT_RTT: Duration = Duration::from_millis(300);
/// For this long, an answer or a failure says what the next request will meet.
const RECENT: Duration = Duration::from_secs(10);

/// For how many of its answers a member that has let a reader down is passed over. A guess.
const PENALTY: u8 = 100;
/// As many as an edition may have.
const MAX_PROVIDED_RUNS: usize = 32;

/// How a member behaved when it was last asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    /// Only known from others, who think it alive.
    Untried,
    /// It answered.
    Alive,
    /// It failed to answer, or was late.
    Silent,
    /// It answers other requests, and left one for slices unanswered.
    Stalling,
    /// It sent bytes that did not verify.
    Lying,
}

/// A node of the network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// Its key.
    pub id: NodeId,
    /// Where it listens.
    pub address: Address,
    /// Whether it donates space.
    pub stores: bool,
    /// Whether it is an indexer.
    pub indexes: bool,
    /// The runs that it has told us it provides, of the index that we last asked it about.
    pub(crate) runs: Vec<RunId>,
    /// It lacked a block of those runs. After this many more answers it is asked first again.
    pub(super) demotion: u8,
    /// How it last behaved.
    pub health: Health,
    /// How long its quicker answers take.
    pub rtt: Option<Duration>,
    /// It has shown us its membership at this address. Only such members are passed on.
    pub(super) proven: bool,
    /// How many more answers it takes for a stalling or lying member to be tried again.
    penalty: u8,
    /// Whether it could dial this node, when it last tried.
    pub(super) lists_us: Option<bool>,
    /// Another member has said that it is alive, although it was silent for us.
    #[serde(skip)]
    pub(super) is_vouched_for: bool,
    #[serde(skip)]
    silent_since: Option<Instant>,
    #[serde(skip)]
    heard: Option<Instant>,
    #[serde(skip)]
    failed: Option<Instant>,
}

impl Member {
    fn new(Contact { id, address, stores, indexes, alive }: Contact) -> Self {
        let health = if alive { Health::Untried } else { Health::Silent };
        Self {
            id,
            address,
            stores,
            indexes,
            runs: Vec::new(),
            demotion: 0,
            health,
            rtt: None,
            proven: false,
            penalty: 0,
            lists_us: None,
            is_vouched_for: false,
            silent_since: None,
            heard: None,
            failed: None,
        }
    }

    pub(super) fn untried(id: NodeId, address: Address, stores: bool) -> Self {
        Self::new(Contact { id, address, stores, indexes: false, alive: true })
    }

    /// Silence from before this process started counts from that start.
    pub(super) fn has_been_silent_under(&self, time: Duration) -> bool {
        self.health == Health::Silent && self.proven && self.silent_since.is_none_or(|since| since.elapsed() < time)
    }

    /// Whether it is worth waiting for.
    pub(crate) fn is_trusted(&self) -> bool {
        matches!(self.health, Health::Untried | Health::Alive)
    }

    /// Lower is better: one that behaves, to which a connection is open, and that is quick.
    pub(super) fn preference(&self) -> impl Ord + use<> {
        (!self.is_trusted(), self.demotion > 0, !self.was_just_heard(), self.rtt.unwrap_or(Duration::MAX))
    }

    pub(super) fn was_just_heard(&self) -> bool {
        self.heard.is_some_and(|time| time.elapsed() < RECENT)
    }

    pub(crate) fn has_just_failed(&self) -> bool {
        self.failed.is_some_and(|time| time.elapsed() < RECENT)
    }
}

/// Clones share one table.
#[derive(Clone, Default)]
pub(crate) struct Roster(Arc<Mutex<BTreeMap<NodeId, Member>>>);

impl Roster {
    pub fn new(members: Vec<Member>) -> Self {
        Self(Arc::new(Mutex::new(members.into_iter().map(|member| (member.id, member)).collect())))
    }

    pub fn members(&self) -> Vec<Member> {
        self.0.lock().values().cloned().collect()
    }

    pub fn ids_where(&self, keep: impl Fn(&Member) -> bool) -> BTreeSet<NodeId> {
        self.0.lock().values().filter(|member| keep(member)).map(|member| member.id).collect()
    }

    pub(super) fn has_silence_shorter_than(&self, time: Duration) -> bool {
        self.0.lock().values().any(|member| member.has_been_silent_under(time))
    }

    /// Forgets those that have been silent for a day, but for the latest few. After a long partition, those are all
    /// that either side has to find the other by.
    pub(super) fn forget_the_long_gone(&self) {
        const KEPT: usize = 32;
        const GONE_AFTER: Duration = Duration::from_secs(24 * 3600);
        let mut members = self.0.lock();
        let mut silent: Vec<_> =
            members.values().filter_map(|member| Some((member.silent_since?.elapsed(), member.id))).collect();
        silent.sort_unstable();
        silent
            .into_iter()
            .skip(KEPT)
            .filter(|(time, _)| *time > GONE_AFTER)
            .for_each(|(_, id)| _ = members.remove(&id));
    }

    pub(super) fn member(&self, id: NodeId) -> Option<Member> {
        self.0.lock().get(&id).cloned()
    }

    /// The members that store, closest to a key first.
    pub(super) fn holders_by_distance(&self, key: &[u8; 32]) -> Vec<Member> {
        let mut holders: Vec<_> = self.0.lock().values().filter(|member| member.stores).cloned().collect();
        holders.sort_by_key(|member| member.id.distance(key));
        holders
    }

    /// The members that provide any run, those that are worth waiting for and quick first.
    pub fn providers(&self) -> Vec<Member> {
        let mut providers: Vec<_> = self.0.lock().values().filter(|member| !member.runs.is_empty()).cloned().collect();
        providers.sort_by_key(Member::preference);
        providers
    }

    /// Up to `count` indexers, those that are worth waiting for first.
    pub fn indexers(&self, count: usize) -> Vec<Member> {
        let mut indexers: Vec<_> = self.0.lock().values().filter(|member| member.indexes).cloned().collect();
        indexers.sort_by_key(|member| !member.is_trusted());
        indexers.truncate(count);
        indexers
    }

    /// Up to `count` of the members that store nothing, any of which may be a mirror.
    pub(super) fn possible_mirrors(&self, count: usize) -> Vec<Member> {
        let mut others: Vec<_> = self.0.lock().values().filter(|member| !member.stores).cloned().collect();
        others.sort_by_key(|member| (member.runs.is_empty(), member.preference()));
        others.truncate(count);
        others
    }

    /// The median of the known round-trip times.
    pub(super) fn usual_rtt(&self) -> Duration {
        let mut known: Vec<_> = self.0.lock().values().filter_map(|member| member.rtt).collect();
        known.sort_unstable();
        known.get(known.len() / 2).copied().unwrap_or(DEFAULT_RTT)
    }

    /// The proven members that are closest to whoever asks.
    pub(super) fn contacts_for(&self, asker: NodeId) -> Vec<Contact> {
        let contact = |member: &Member| Contact {
            id: member.id,
            address: member.address.clone(),
            stores: member.stores,
            indexes: member.indexes,
            alive: member.is_trusted(),
        };
        let mut contacts: Vec<_> = self.0.lock().values().filter(|member| member.proven).map(contact).collect();
        contacts.sort_by_key(|contact| (!contact.alive, contact.id.distance(&asker.0)));
        contacts.truncate(MAX_CONTACTS);
        contacts
    }

    /// Equal for two members that see the same members alive, themselves included.
    pub(super) fn digest(&self, own: Option<NodeId>) -> u64 {
        let members = self.0.lock();
        let alive = members.values().filter(|member| member.proven && member.is_trusted()).map(|member| member.id);
        alive.chain(own).fold(0, |digest, id| digest ^ id.distance(&[0; 32]))
    }

    /// Takes in a node that answered at `dialled`, and the members that it names.
    pub(super) fn learn(&self, from: NodeId, dialled: &Address, directory: Directory, rtt: Duration) {
        let address = match directory.own.reach {
            Reach::Advertised(address) => address,
            Reach::Port(_) => dialled.clone(),
        };
        let (stores, indexes) = (directory.own.stores, directory.own.indexes);
        self.hear_of(Contact { id: from, address: address.clone(), stores, indexes, alive: true });
        self.update(from, |member| {
            // Of a node's several addresses, one that works for others too is the one to pass on.
            if !(address.is_loopback() && !member.address.is_loopback() && member.was_just_heard()) {
                member.address = address;
            }
            (member.stores, member.indexes) = (stores, indexes);
        });
        self.answered(from, rtt, false);
        for mut contact in directory.others.into_iter().take(MAX_CONTACTS) {
            contact.address = contact.address.told_from(dialled);
            self.hear_of(contact);
        }
    }

    /// Hearsay adds a member, or moves one that no longer answers where it was.
    fn hear_of(&self, contact: Contact) {
        let mut members = self.0.lock();
        if members.len() >= MAX_MEMBERS {
            members.retain(|_, member| member.health == Health::Alive);
        }
        let has_moved =
            |known: &Member| known.health == Health::Silent && contact.alive && known.address != contact.address;
        if members.get(&contact.id).map_or(members.len() < MAX_MEMBERS, has_moved) {
            members.insert(contact.id, Member::new(contact));
        } else if let Some(known) = members.get_mut(&contact.id) {
            known.is_vouched_for = contact.alive;
            known.indexes = if known.proven { known.indexes } else { contact.indexes };
        }
    }

    pub(super) fn update(&self, id: NodeId, change: impl FnOnce(&mut Member)) {
        self.0.lock().get_mut(&id).map(change);
    }

    /// Another node answers at a member's address.
    pub(super) fn replace(&self, old: &Member, id: NodeId) {
        self.forget(old.id);
        self.hear_of(Contact { id, address: old.address.clone(), stores: old.stores, indexes: false, alive: true });
    }

    pub(super) fn forget(&self, id: NodeId) {
        self.0.lock().remove(&id);
    }

    pub(super) fn answered(&self, id: NodeId, took: Duration, with_slices: bool) {
        self.update(id, |member| {
            // A slow answer may have had a handshake or many bytes in it, so it counts for little.
            member.rtt = Some(member.rtt.map_or(took, |rtt| took.min((rtt * 7 + took) / 8)));
            (member.heard, member.failed, member.silent_since) = (Some(Instant::now()), None, None);
            (member.penalty, member.demotion) = (member.penalty.saturating_sub(1), member.demotion.saturating_sub(1));
            if member.penalty == 0 || (with_slices && member.health == Health::Stalling) {
                (member.health, member.penalty) = (Health::Alive, 0);
            }
        });
    }

    pub(super) fn failed(&self, id: NodeId) {
        self.update(id, |member| {
            (member.heard, member.failed) = (None, Some(Instant::now()));
            member.silent_since.get_or_insert_with(Instant::now);
        });
        self.was_late(id);
    }

    pub(super) fn lied(&self, id: NodeId) {
        self.update(id, |member| (member.health, member.penalty) = (Health::Lying, u8::MAX));
    }

    /// Notes what a node says that it provides.
    pub(super) fn provides(&self, id: NodeId, mut runs: Vec<RunId>) {
        runs.truncate(MAX_PROVIDED_RUNS);
        self.update(id, |member| {
            if member.runs != runs {
                (member.runs, member.demotion) = (runs, 0);
            }
        });
    }

    pub(super) fn lacked(&self, id: NodeId) {
        self.update(id, |member| member.demotion = PENALTY);
    }

    pub(super) fn stalled(&self, id: NodeId) {
        self.update(id, |member| {
            if member.is_trusted() {
                (member.health, member.penalty) = (Health::Stalling, PENALTY);
            }
        });
    }

    /// A member that is answering other requests is only busy.
    pub(super) fn was_late(&self, id: NodeId) {
        self.update(id, |member| {
            if member.is_trusted() && !member.was_just_heard() {
                member.health = Health::Silent;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::tests::{address, id};

    fn hear_of(roster: &Roster, hosts: std::ops::Range<usize>) {
        let contact =
            |host| Contact { id: id(host), address: address(host), stores: true, indexes: false, alive: true };
        hosts.map(contact).for_each(|contact| roster.hear_of(contact));
    }

    #[tokio::test(start_paused = true)]
    async fn hearsay_never_overfills_the_table_or_pushes_out_a_member_that_answers() {
        let roster = Roster::default();
        hear_of(&roster, 0..1);
        roster.answered(id(0), Duration::ZERO, false);
        hear_of(&roster, 1..MAX_MEMBERS + 100);
        assert!(roster.members().len() <= MAX_MEMBERS && roster.member(id(0)).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn the_long_silent_are_forgotten_but_for_the_latest_few() {
        let roster = Roster::default();
        hear_of(&roster, 0..50);
        for host in 0..50 {
            roster.failed(id(host));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        roster.forget_the_long_gone();
        assert_eq!(roster.members().len(), 50);
        tokio::time::sleep(Duration::from_secs(25 * 3600)).await;
        roster.forget_the_long_gone();
        assert_eq!(roster.ids_where(|_| true), (18..50).map(id).collect());
    }
}
