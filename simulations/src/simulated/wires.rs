//! The simulated transport: latency, bandwidth, handshakes, loss, partitions, and nodes that die, lie or stall.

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
use spinney::Address;
use spinney::internals::{Handler, NoAnswer, Reply, Transport};
use spinney::operating::NodeId;
use tokio::time::{Instant, sleep, sleep_until};

/// How long the real transport takes to give up on a handshake, and on an open connection.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const PACKET_BYTES: usize = 1200;
/// The first byte of a request for slices.
const SLICES: u8 = 2;

/// What every host's link is like.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Links {
    /// Each host adds a one-way delay from this range, so a round trip is twice the sum of two.
    delay_ms: [u64; 2],
    megabits_per_second: f64,
    /// A message that loses a packet takes one more round trip.
    packet_loss: f64,
}

impl Default for Links {
    fn default() -> Self {
        Self { delay_ms: [5, 45], megabits_per_second: 50.0, packet_loss: 0.005 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Conduct {
    Honest,
    Dead,
    /// It changes a byte of every slice's answer.
    Lying,
    /// It answers everything but requests for slices.
    Stalling,
}

pub struct Host {
    pub id: NodeId,
    pub handler: Option<Arc<dyn Handler>>,
    pub conduct: Conduct,
    /// Hosts on different sides cannot reach each other.
    pub side: bool,
    delay: Duration,
    uplink_free_at: Instant,
}

pub struct State {
    pub hosts: Vec<Host>,
    pub rng: StdRng,
    connections: HashSet<(u32, u32)>,
    links: Links,
}

impl State {
    fn rtt(&self, [a, b]: [usize; 2]) -> Duration {
        2 * (self.hosts[a].delay + self.hosts[b].delay)
    }

    /// When a message that is sent now will have arrived. It queues behind what its sender has sent before.
    fn arrival(&mut self, [from, to]: [usize; 2], bytes: usize) -> Instant {
        let is_whole = self.rng.random_bool((1.0 - self.links.packet_loss).powi(bytes.div_ceil(PACKET_BYTES) as i32));
        let (rtt, uplink) = (self.rtt([from, to]), &mut self.hosts[from].uplink_free_at);
        *uplink =
            Instant::now().max(*uplink) + Duration::from_secs_f64(bytes as f64 * 8e-6 / self.links.megabits_per_second);
        *uplink + rtt / 2 + if is_whole { Duration::ZERO } else { rtt }
    }
}

pub struct Wires(pub Mutex<State>);

/// Addresses are only names here. They are all on loopback, so that none means anything elsewhere.
pub fn address_of(host: usize) -> Address {
    SocketAddr::from((Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + host as u32), 1)).into()
}

fn host_at(address: &Address) -> Option<usize> {
    let SocketAddr::V4(socket) = address.socket()? else { return None };
    Some(socket.ip().to_bits().checked_sub(Ipv4Addr::LOCALHOST.to_bits())? as usize)
}

impl Wires {
    pub fn new(links: Links, seed: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            hosts: Vec::new(),
            rng: StdRng::seed_from_u64(seed),
            connections: HashSet::new(),
            links,
        })))
    }

    /// Adds a host, and gives its number and its transport.
    pub fn add_host(self: &Arc<Self>) -> (usize, Arc<dyn Transport>) {
        let state = &mut *self.0.lock();
        let (id, delay) = (
            NodeId(state.rng.random()),
            Duration::from_millis(state.rng.random_range(state.links.delay_ms[0]..=state.links.delay_ms[1])),
        );
        state.hosts.push(Host {
            id,
            handler: None,
            conduct: Conduct::Honest,
            side: false,
            delay,
            uplink_free_at: Instant::now(),
        });
        let host = state.hosts.len() - 1;
        (host, Arc::new(Endpoint { wires: Arc::downgrade(self), host, id }))
    }
}

struct Endpoint {
    wires: Weak<Wires>,
    host: usize,
    id: NodeId,
}

/// The far end of a connection.
struct Connected {
    id: NodeId,
    handler: Arc<dyn Handler>,
    conduct: Conduct,
    handshake: Duration,
}

impl Endpoint {
    /// Fails with how long it takes to find that out.
    fn connect(&self, state: &mut State, to: usize) -> Result<Connected, Duration> {
        let (pair, own, far) =
            ((self.host.min(to) as u32, self.host.max(to) as u32), &state.hosts[self.host], &state.hosts[to]);
        match far
            .handler
            .clone()
            .filter(|_| far.conduct != Conduct::Dead && own.conduct != Conduct::Dead && far.side == own.side)
        {
            Some(handler) => {
                let (id, conduct, rtt) = (far.id, far.conduct, state.rtt([self.host, to]));
                Ok(Connected {
                    id,
                    handler,
                    conduct,
                    handshake: if state.connections.insert(pair) { rtt } else { Duration::ZERO },
                })
            }
            None => Err(if state.connections.remove(&pair) { IDLE_TIMEOUT } else { HANDSHAKE_TIMEOUT }),
        }
    }

    async fn exchange(&self, to: usize, message: Bytes) -> Option<Reply> {
        let wires = self.wires.upgrade()?;
        let connected = self.connect(&mut wires.0.lock(), to);
        let Connected { id, handler, conduct, handshake } = match connected {
            Ok(connected) => connected,
            Err(wait) => {
                sleep(wait).await;
                return None;
            }
        };
        let is_for_slices = message.first() == Some(&SLICES);
        if to == self.host {
            return Some(Reply { from: id, message: handler.handle(id, address_of(to), message).await? });
        } else if conduct == Conduct::Stalling && is_for_slices {
            return std::future::pending().await;
        }
        let arrival = wires.0.lock().arrival([self.host, to], message.len());
        sleep_until(arrival + handshake).await;
        let mut answer = handler.handle(self.id, address_of(self.host), message).await?;
        if conduct == Conduct::Lying && is_for_slices && answer.len() > PACKET_BYTES / 2 {
            let mut changed = answer.to_vec();
            changed[PACKET_BYTES / 2] ^= 1;
            answer = changed.into();
        }
        let arrival = wires.0.lock().arrival([to, self.host], answer.len());
        sleep_until(arrival).await;
        // A partition that began while the answer was held back cuts it off too.
        let is_through = self.connect(&mut wires.0.lock(), to).is_ok();
        is_through.then(|| Reply { from: id, message: Bytes::copy_from_slice(&answer) })
    }
}

#[async_trait]
impl Transport for Endpoint {
    fn local_id(&self) -> NodeId {
        self.id
    }

    async fn request(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        let reply = async { self.exchange(host_at(to)?, message).await };
        reply.await.ok_or_else(|| NoAnswer("no answer".to_owned()))
    }
}
