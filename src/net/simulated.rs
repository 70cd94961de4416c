//! The simulated network: real participants, with latency, bandwidth, handshakes, loss, partitions, and hosts that die,
//! lie or stall. It runs in tokio's virtual time, for the protocol's tests and for the simulations.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::wire::{Request, Response};
use super::{
    Handler, Invitation, Member, NoAnswer, NodeId, NodeKey, Participant, Policy, Rates, Reply, Setup, Transport,
};
use crate::address::Address;
use crate::block::ProvenSlice;
use crate::codec;
use crate::error::Result;
use crate::store::{BlockPool, SimulatedDisk, Store};

/// How long the real transport takes to give up on a handshake, and on an open connection.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const PACKET_BYTES: usize = 1200;

/// What every host's link is like.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Links {
    /// Each host adds a one-way delay from this range, so a round trip is twice the sum of two.
    delay_ms: [u64; 2],
    megabits_per_second: f64,
    /// A message that loses a packet takes one more round trip.
    packet_loss: f64,
    /// Whether a new connection takes a round trip.
    handshakes: bool,
}

impl Default for Links {
    fn default() -> Self {
        Self { delay_ms: [5, 45], megabits_per_second: 50.0, packet_loss: 0.005, handshakes: true }
    }
}

impl Links {
    /// Links on which every exchange takes just this long.
    pub fn exact(rtt: Duration) -> Self {
        let delay_ms = [rtt.as_millis() as u64 / 4; 2];
        Self { delay_ms, megabits_per_second: f64::INFINITY, packet_loss: 0.0, handshakes: false }
    }
}

/// How a host behaves.
#[derive(Clone, Copy, PartialEq)]
pub enum Conduct {
    /// As its code says.
    Honest,
    /// It neither asks nor answers.
    Dead,
    /// It changes a byte of every slice that it sends.
    Lying,
    /// It answers everything but requests for slices.
    Stalling,
    /// It says that it holds whatever it is asked about.
    Boasting,
    /// It answers no knock from a port that it has not dialled.
    BehindNat,
}

struct Host {
    id: NodeId,
    handler: Option<Arc<dyn Handler>>,
    conduct: Conduct,
    /// Hosts on different sides cannot reach each other.
    side: u8,
    delay: Duration,
    uplink_free_at: Instant,
}

struct State {
    hosts: Vec<Host>,
    rng: StdRng,
    connections: HashSet<(usize, usize)>,
    links: Links,
}

impl State {
    fn rtt(&self, a: usize, b: usize) -> Duration {
        2 * (self.hosts[a].delay + self.hosts[b].delay)
    }

    /// When a message that is sent now will have arrived. It queues behind what its sender has sent before.
    fn arrival(&mut self, from: usize, to: usize, bytes: usize) -> Instant {
        let is_whole = self.rng.random_bool((1.0 - self.links.packet_loss).powi(bytes.div_ceil(PACKET_BYTES) as i32));
        let rtt = self.rtt(from, to);
        let sending = Duration::from_secs_f64(bytes as f64 * 8e-6 / self.links.megabits_per_second);
        let uplink = &mut self.hosts[from].uplink_free_at;
        *uplink = Instant::now().max(*uplink) + sending;
        *uplink + rtt / 2 + if is_whole { Duration::ZERO } else { rtt }
    }

    /// Fails with how long it takes to find that out.
    fn connect(&mut self, from: usize, to: usize) -> Result<Connected, Duration> {
        let pair = (from.min(to), from.max(to));
        let own = &self.hosts[from];
        let is_up = |far: &&Host| far.conduct != Conduct::Dead && own.conduct != Conduct::Dead && far.side == own.side;
        let Some(&Host { id, handler: Some(ref handler), conduct, .. }) = self.hosts.get(to).filter(is_up) else {
            return Err(if self.connections.remove(&pair) { IDLE_TIMEOUT } else { HANDSHAKE_TIMEOUT });
        };
        let needs_handshake = self.links.handshakes && self.connections.insert(pair);
        let handshake = if needs_handshake { self.rtt(from, to) } else { Duration::ZERO };
        Ok(Connected { id, handler: handler.clone(), conduct, handshake })
    }
}

/// The far end of a connection.
struct Connected {
    id: NodeId,
    handler: Arc<dyn Handler>,
    conduct: Conduct,
    handshake: Duration,
}

/// Addresses are only names here. They are all on loopback, so that none means anything elsewhere.
pub fn address_of(host: usize) -> Address {
    SocketAddr::from((Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + host as u32), 1)).into()
}

pub(crate) fn key_of(seed: u64, host: usize) -> NodeKey {
    NodeKey(blake3::hash(&codec::encode(&(seed, host))).into())
}

fn host_at(address: &Address) -> Option<usize> {
    let SocketAddr::V4(socket) = address.socket()? else { return None };
    Some(socket.ip().to_bits().checked_sub(Ipv4Addr::LOCALHOST.to_bits())? as usize)
}

/// Hosts, numbered from 0, and the links between them. Clones are the same.
#[derive(Clone)]
pub struct SimulatedNetwork {
    state: Arc<Mutex<State>>,
    pool: BlockPool,
    seed: u64,
}

impl SimulatedNetwork {
    /// The seed decides the hosts' keys and delays, and which packets are lost.
    pub fn new(links: Links, seed: u64) -> Self {
        let state = State { hosts: Vec::new(), rng: StdRng::seed_from_u64(seed), connections: HashSet::new(), links };
        Self { state: Arc::new(Mutex::new(state)), pool: BlockPool::default(), seed }
    }

    /// Draws from its random numbers.
    pub fn random<T>(&self, draw: impl FnOnce(&mut StdRng) -> T) -> T {
        draw(&mut self.state.lock().rng)
    }

    /// Adds a host that only dials out, and gives its number.
    pub fn add_host(&self) -> usize {
        let state = &mut *self.state.lock();
        let id = key_of(self.seed, state.hosts.len()).id();
        let [shortest, longest] = state.links.delay_ms;
        state.hosts.push(Host {
            id,
            handler: None,
            conduct: Conduct::Honest,
            side: 0,
            delay: Duration::from_millis(state.rng.random_range(shortest..=longest)),
            uplink_free_at: Instant::now(),
        });
        state.hosts.len() - 1
    }

    /// How a host reaches the others.
    pub fn transport(&self, host: usize) -> Arc<dyn Transport> {
        Arc::new(Endpoint { state: Arc::downgrade(&self.state), host, id: self.state.lock().hosts[host].id })
    }

    /// Changes how a host behaves.
    pub fn set_conduct(&self, host: usize, conduct: Conduct) {
        self.state.lock().hosts[host].conduct = conduct;
    }

    /// Puts a host on a side of a partition. All start on side 0.
    pub fn set_side(&self, host: usize, side: u8) {
        self.state.lock().hosts[host].side = side;
    }

    /// Adds a host with an empty disk and a node, which answers and has yet to greet anyone or do any chore.
    pub fn add_node(&self, invitation: Invitation, quota_bytes: u64, policy: Policy) -> Result<SimulatedNode> {
        let settings = Settings { host: self.add_host(), invitation, quota_bytes, policy };
        self.boot(settings, SimulatedDisk::new(&self.pool), Vec::new())
    }

    fn boot(&self, settings: Settings, disk: SimulatedDisk, members: Vec<Member>) -> Result<SimulatedNode> {
        let host = settings.host;
        let store = Arc::new(disk.store(settings.quota_bytes)?);
        let transport = self.transport(host);
        let id = transport.local_id();
        let participant = Arc::new(Participant::new(Setup {
            transport,
            store: store.clone(),
            invitation: settings.invitation.clone(),
            members,
            address: address_of(host),
            is_advertised: false,
            indexes: false,
            rates: Rates::default(),
            policy: settings.policy,
            seed: self.random(|rng| rng.random()),
        })?);
        self.state.lock().hosts[host].handler = Some(participant.handler());
        self.set_conduct(host, Conduct::Honest);
        Ok(SimulatedNode { host, id, disk, store, participant, network: self.clone(), settings, chores: None })
    }
}

#[derive(Clone)]
struct Settings {
    host: usize,
    invitation: Invitation,
    quota_bytes: u64,
    policy: Policy,
}

/// A storing node. Its host dies when it is dropped.
pub struct SimulatedNode {
    /// The number of its host.
    pub host: usize,
    /// Its key.
    pub id: NodeId,
    /// What its store is on.
    pub disk: SimulatedDisk,
    /// What it donates.
    pub store: Arc<Store>,
    /// Its logic.
    pub participant: Arc<Participant>,
    network: SimulatedNetwork,
    settings: Settings,
    chores: Option<JoinHandle<()>>,
}

impl SimulatedNode {
    /// Has it do its chores from now on.
    pub fn start_chores(&mut self) {
        let participant = self.participant.clone();
        self.chores = Some(tokio::spawn(async move { participant.run().await }));
    }

    /// Cuts its power, which loses some of the writes that it has not synced.
    pub fn crash(self) -> StoppedNode {
        self.disk.cut_power(0.5, self.network.random(|rng| rng.random()));
        StoppedNode {
            disk: self.disk.clone(),
            network: self.network.clone(),
            settings: self.settings.clone(),
            members: self.participant.members(),
        }
    }
}

impl Drop for SimulatedNode {
    fn drop(&mut self) {
        self.chores.iter().for_each(JoinHandle::abort);
        self.network.set_conduct(self.host, Conduct::Dead);
        self.network.state.lock().hosts[self.host].handler = None;
    }
}

/// What a node leaves behind when it stops.
pub struct StoppedNode {
    disk: SimulatedDisk,
    network: SimulatedNetwork,
    settings: Settings,
    members: Vec<Member>,
}

impl StoppedNode {
    /// Starts it again on its disk, without its chores.
    pub fn restart(self) -> Result<SimulatedNode> {
        self.network.boot(self.settings, self.disk, self.members)
    }
}

struct Endpoint {
    state: Weak<Mutex<State>>,
    host: usize,
    id: NodeId,
}

/// What a host of this conduct makes of its node's answer.
fn tampered(conduct: Conduct, request: &Request, answer: &[u8]) -> Option<Response> {
    match (conduct, request, codec::decode(answer, "").ok()?) {
        (Conduct::Lying, _, Response::Slices(mut slices)) => {
            slices.iter_mut().flatten().for_each(ProvenSlice::falsify);
            Some(Response::Slices(slices))
        }
        (Conduct::Boasting, Request::Holds(ids) | Request::Claim { ids, .. }, _) => {
            Some(Response::Held(vec![true; ids.len()]))
        }
        (Conduct::Boasting, Request::PutBlocks { blocks, .. }, _) => Some(Response::Held(vec![true; blocks.len()])),
        _ => None,
    }
}

impl Endpoint {
    async fn exchange(&self, to: usize, message: Bytes) -> Option<Reply> {
        let state = self.state.upgrade()?;
        let connected = state.lock().connect(self.host, to);
        let Connected { id, handler, conduct, handshake } = match connected {
            Ok(connected) => connected,
            Err(wait) => {
                sleep(wait).await;
                return None;
            }
        };
        if to == self.host {
            return Some(Reply { from: id, message: handler.handle(id, address_of(to), message).await? });
        }
        let request = if conduct == Conduct::Honest { None } else { codec::decode(&message, "").ok() };
        if conduct == Conduct::Stalling && matches!(request, Some(Request::Slices(_))) {
            return std::future::pending().await;
        }
        let arrival = state.lock().arrival(self.host, to, message.len());
        sleep_until(arrival + handshake).await;
        let answer = handler.handle(self.id, address_of(self.host), message).await?;
        // The copy lets go of the node's memory for answers.
        let answer = match request.as_ref().and_then(|request| tampered(conduct, request, &answer)) {
            Some(tampered) => codec::encode(&tampered),
            None => answer.to_vec(),
        };
        let arrival = state.lock().arrival(to, self.host, answer.len());
        sleep_until(arrival).await;
        // A partition that began while the answer was held back cuts it off too.
        let is_through = state.lock().connect(self.host, to).is_ok();
        is_through.then(|| Reply { from: id, message: answer.into() })
    }
}

#[async_trait]
impl Transport for Endpoint {
    fn local_id(&self) -> NodeId {
        self.id
    }

    async fn is_open_to_strangers(&self, address: &Address) -> bool {
        let conduct = || Some(self.state.upgrade()?.lock().hosts.get(host_at(address)?)?.conduct);
        conduct() != Some(Conduct::BehindNat)
    }

    fn random_seed(&self) -> u64 {
        self.state.upgrade().map_or(0, |state| state.lock().rng.random())
    }

    async fn request(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        let reply = async { self.exchange(host_at(to)?, message).await };
        reply.await.ok_or(NoAnswer::Silence)
    }
}
