//! All that a storing node does on the network, over any transport and any store. Simulations run this as it is.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::time::Instant;

use super::membership::{Greeter, Invitation};
use super::meter::Meter;
use super::peers::Peers;
use super::roster::{Health, Member, Roster};
use super::server::Server;
use super::steward::Steward;
use super::sweeper::Sweeper;
use super::traffic::{Accounted, Flow, Purpose, Rates, Traffic};
use super::transport::{Handler, NoAnswer, Transport};
use super::upkeep::Upkeep;
use super::wire::{Listening, Reach};
use crate::address::Address;
use crate::error::Result;
use crate::store::Store;

/// Members greeted at each tick. With more members each is greeted less often, and a node's traffic stays the same.
const GREETINGS: usize = 16;
const HOUR: Duration = Duration::from_secs(3600);

/// How often a node does its chores, and how long it waits.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How often members are greeted, and the store is looked at for what is due.
    pub tick: Duration,
    /// How often each group is audited, on average, by all its holders together.
    pub audit_interval: Duration,
    /// How long a silent node is given to come back before its pieces are made again.
    pub reboot_delay: Duration,
    /// How long the blocks of an edition are kept after a newer one has dropped them.
    pub grace: Duration,
    /// How long blocks are kept that no root has come to list.
    pub lease: Duration,
    /// How long it takes to verify every block on disk.
    pub scrub_interval: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            tick: Duration::from_secs(5),
            audit_interval: 3 * HOUR,
            reboot_delay: HOUR / 6,
            grace: HOUR,
            lease: 24 * HOUR,
            scrub_interval: 7 * 24 * HOUR,
        }
    }
}

/// What a [`Participant`] is made from.
pub struct Setup {
    /// How it reaches others. Whoever owns it must pass requests to [`Participant::handler`].
    pub transport: Arc<dyn Transport>,
    /// What it donates.
    pub store: Arc<Store>,
    /// Its network.
    pub invitation: Invitation,
    /// The members that it knew when it last ran.
    pub members: Vec<Member>,
    /// An address at which the transport reaches this node itself.
    pub address: Address,
    /// Whether others are told that address, or only its port.
    pub is_advertised: bool,
    /// Whether others are told that it is an indexer.
    pub indexes: bool,
    /// Its limits on traffic.
    pub rates: Rates,
    /// Its timing.
    pub policy: Policy,
    /// Decides whom it greets and what it audits.
    pub seed: u64,
}

/// A member of a network that stores and repairs.
pub struct Participant {
    pub(crate) server: Arc<Server>,
    transport: Arc<dyn Transport>,
    /// The addresses to try when no member answers.
    seeds: Mutex<Vec<Address>>,
    upkeep: Arc<Upkeep>,
    steward: tokio::sync::Mutex<Steward>,
    groups_at_risk: AtomicUsize,
    tick: Duration,
    seed: u64,
}

impl Participant {
    /// It does nothing until it is [run](Self::run).
    pub fn new(
        Setup { transport, store, invitation, members, address, is_advertised, indexes, rates, policy, seed }: Setup,
    ) -> Result<Self> {
        let traffic = Arc::new(Traffic::new(rates));
        let accounted =
            |purpose| Arc::new(Accounted { transport: transport.clone(), traffic: traffic.clone(), purpose });
        let reach = if is_advertised { Reach::Advertised(address.clone()) } else { Reach::Port(address.port()) };
        let listening = Some(Listening { reach, stores: store.usage()?.quota_bytes > 0, indexes });
        let peers =
            Peers { transport: accounted(Purpose::Members), roster: Roster::new(members), meter: Meter::default() };
        let server =
            Arc::new(Server::new(store, traffic.clone(), Greeter { peers, secret: invitation.secret, listening }));
        let upkeep = Arc::new(Upkeep::new(server.clone(), accounted(Purpose::Repair), address, policy));
        let steward = Steward::new(upkeep.clone(), seed).into();
        let seeds = Mutex::new(invitation.addresses);
        Ok(Self {
            server,
            transport,
            seeds,
            upkeep,
            steward,
            groups_at_risk: AtomicUsize::new(0),
            tick: policy.tick,
            seed,
        })
    }

    /// What answers others' requests.
    pub fn handler(&self) -> Arc<dyn Handler> {
        self.server.clone()
    }

    /// A transport whose requests count towards the node's rates.
    pub(crate) fn transport_for(&self, purpose: Purpose) -> Arc<dyn Transport> {
        Arc::new(Accounted { transport: self.transport.clone(), traffic: self.server.traffic.clone(), purpose })
    }

    /// The other members that it knows.
    pub fn members(&self) -> Vec<Member> {
        self.server.greeter().peers.roster.members()
    }

    /// Its traffic so far, by purpose.
    pub fn traffic(&self) -> Vec<Flow> {
        self.server.traffic.flows()
    }

    /// How many of its groups had too few copies when it last audited them.
    pub fn groups_at_risk(&self) -> usize {
        self.groups_at_risk.load(Ordering::Relaxed)
    }

    /// Whether members can dial it. `None` until one has tried.
    pub fn is_reachable(&self) -> Option<bool> {
        self.members().iter().filter(|member| member.health == Health::Alive).filter_map(|member| member.lists_us).max()
    }

    /// Greets every member that it can find, and gives how many answered.
    pub async fn greet_all(&self) -> Result<usize> {
        let seeds = self.seeds.lock().clone();
        Ok(self.server.greeter().greet_all(&seeds).await?.len())
    }

    /// Moves to an invitation's network, if it is not there.
    pub(crate) fn adopt(&self, invitation: Invitation) {
        *self.seeds.lock() = invitation.addresses;
        self.server.change_greeter(|greeter| {
            if greeter.secret != invitation.secret {
                (greeter.secret, greeter.peers.roster) = (invitation.secret, Roster::default());
            }
        });
    }

    /// Keeps in touch with the members, and keeps its indexes alive. It never returns.
    pub async fn run(&self) {
        let sweeper = Sweeper::new(self.upkeep.clone());
        futures::join!(
            self.keep_in_touch(),
            self.reach_every_seed(),
            self.keep_indexes(),
            sweeper.run(),
            self.keep_scrubbing()
        );
    }

    async fn keep_in_touch(&self) {
        let mut rng = StdRng::seed_from_u64(!self.seed);
        loop {
            tokio::time::sleep(self.tick).await;
            let greeter = self.server.greeter();
            greeter.peers.roster.forget_the_long_gone();
            let members = greeter.peers.roster.members();
            if members.iter().any(|member| member.health == Health::Alive) {
                // Those that are only heard of go first. One list a tick is enough to hear of more.
                let (untried, known): (Vec<_>, Vec<_>) =
                    members.iter().partition(|member| member.health == Health::Untried);
                let chosen = known.sample(&mut rng, GREETINGS).chain(untried.sample(&mut rng, 4 * GREETINGS));
                join_all(
                    chosen
                        .enumerate()
                        .map(|(place, member)| greeter.greet_member(member, place == 0))
                        .collect::<Vec<_>>(),
                )
                .await;
            } else {
                _ = self.greet_all().await;
            }
        }
    }

    /// Nodes that joined through each other during a partition would otherwise stay a network of their own.
    async fn reach_every_seed(&self) {
        /// A seed may be gone for good, so the pause grows to this share of the time that the node has run.
        const PAUSE_DIVISOR: u32 = 20;
        let started = Instant::now();
        let mut reached = HashSet::new();
        loop {
            tokio::time::sleep((started.elapsed() / PAUSE_DIVISOR).min(HOUR).max(self.tick)).await;
            let greeter = self.server.greeter();
            let mut seeds = self.seeds.lock().clone();
            seeds.retain(|seed| !reached.contains(seed));
            let answers = join_all(seeds.iter().map(|seed| greeter.greet(seed, true)).collect::<Vec<_>>()).await;
            for (seed, answer) in seeds.into_iter().zip(answers) {
                if matches!(answer, Ok(_) | Err(NoAnswer::Itself | NoAnswer::OtherNetwork)) {
                    reached.insert(seed);
                }
            }
        }
    }

    async fn keep_indexes(&self) {
        loop {
            tokio::time::sleep(self.tick).await;
            let mut steward = self.steward.lock().await;
            steward.tick().await.unwrap_or_else(|error| tracing::error!("{error}"));
            self.groups_at_risk.store(steward.groups_at_risk(), Ordering::Relaxed);
        }
    }

    async fn keep_scrubbing(&self) {
        let mut last_step = Instant::now();
        loop {
            tokio::time::sleep(self.tick).await;
            let share = last_step.elapsed().div_duration_f64(self.upkeep.policy.scrub_interval).min(1.0);
            last_step = Instant::now();
            let outcome = self.server.with_store(move |store| store.scrub(share)).await;
            outcome.unwrap_or_else(|error| tracing::error!("{error}"));
        }
    }

    /// Stops storing, tells the members, and puts its pieces on them. If that fails, it goes on as before.
    pub async fn leave(&self) -> Result<()> {
        // No audit may free a piece as surplus meanwhile.
        let _audits_wait = self.steward.lock().await;
        let before = self.server.greeter().listening;
        self.server.change_greeter(|greeter| greeter.listening.iter_mut().for_each(|own| own.stores = false));
        let outcome = self.hand_over().await;
        if outcome.is_err() {
            self.server.change_greeter(|greeter| greeter.listening = before);
            _ = self.greet_all().await;
        }
        outcome
    }

    /// For some seconds after a member has restarted, requests to it are lost on its old connection.
    async fn hand_over(&self) -> Result<()> {
        const MAX_TRIES: u32 = 4;
        let roster = self.server.greeter().peers.roster;
        let mut tries = 0;
        loop {
            tries += 1;
            _ = self.greet_all().await;
            let outcome = self.upkeep.hand_over().await;
            let was_cut_short = !roster.ids_where(|member| member.stores && member.has_just_failed()).is_empty();
            if outcome.is_ok() || !was_cut_short || tries == MAX_TRIES {
                return outcome;
            }
        }
    }
}
