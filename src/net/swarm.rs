//! The task that owns the libp2p swarm. Peers are dialled by address alone, and the handshake tells who they are.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::StreamExt;
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::{Transport as _, upgrade};
use libp2p::identity::Keypair;
use libp2p::multiaddr::Protocol;
use libp2p::request_response::{self, Message, OutboundFailure, OutboundRequestId, ProtocolSupport, ResponseChannel};
use libp2p::swarm::dial_opts::DialOpts;
use libp2p::swarm::{self, ConnectionId, DialError, SwarmEvent};
use libp2p::{Multiaddr, PeerId, StreamProtocol, Swarm, TransportError, quic};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use super::framing::WholeStream;
use super::p2p::{MAX_LONG_POLLS, MAX_REQUESTS, NodeKey, node_id_of};
use super::transport::{Handler, NoAnswer};
use crate::address::Address;

const PROTOCOL: StreamProtocol = StreamProtocol::new(super::wire::PROTOCOL);
/// Time for a lost first packet to be sent twice more, on a slow path.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// Callers set their own, shorter limits by the size of the message.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(150);
/// Connections stay warm between searches.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_STREAMS: usize = 2 * (MAX_REQUESTS + MAX_LONG_POLLS) + 32;
/// Each side's own, and room for those that a restart has left behind.
const MAX_CONNECTIONS_PER_PEER: u32 = 8;
/// Past this many, others cannot dial in.
const MAX_CONNECTIONS: usize = 2048;

fn multiaddr_of(socket: SocketAddr) -> Multiaddr {
    Multiaddr::from(socket.ip()).with(Protocol::Udp(socket.port())).with(Protocol::QuicV1)
}

fn socket_of(address: &Multiaddr) -> Option<SocketAddr> {
    let mut parts = address.iter();
    match (parts.next()?, parts.next()?) {
        (Protocol::Ip4(ip), Protocol::Udp(port)) => Some((ip, port).into()),
        (Protocol::Ip6(ip), Protocol::Udp(port)) => Some((ip, port).into()),
        _ => None,
    }
}

/// The peers' certificates hold from 1975 on, so a machine that has lost its clock refuses them all.
fn why_dial_failed(error: &DialError) -> NoAnswer {
    const START_OF_1975: Duration = Duration::from_secs(157_766_400);
    let DialError::Transport(attempts) = error else { return NoAnswer::Silence };
    let was_refused = |(_, error): &(_, TransportError<io::Error>)| {
        let TransportError::Other(cause) = error else { return false };
        let cause = cause.get_ref().and_then(|inner| inner.downcast_ref());
        // The transport shows the causes of a failed connection only as text.
        matches!(cause, Some(quic::Error::Connection(cause)) if cause.to_string().contains("handshake failed"))
    };
    if !attempts.iter().any(was_refused) {
        NoAnswer::Silence
    } else if SystemTime::now() < SystemTime::UNIX_EPOCH + START_OF_1975 {
        NoAnswer::OwnClock
    } else {
        NoAnswer::Handshake
    }
}

/// With lazy negotiation, a peer's refusal of the protocol comes as a failure to read its answer.
fn is_failed_negotiation(cause: &io::Error) -> bool {
    cause.get_ref().is_some_and(|inner| inner.is::<upgrade::NegotiationError>())
}

pub(super) type Answerer<T> = oneshot::Sender<Result<T, NoAnswer>>;

pub(super) enum Command {
    Connect(SocketAddr, Answerer<PeerId>),
    /// Dials from a new port, and hangs up.
    Knock(SocketAddr, Answerer<()>),
    Request(PeerId, Bytes, Answerer<Bytes>),
    Respond(PeerId, ResponseChannel<Bytes>, Option<Bytes>),
}

/// What the handle and the swarm's task both use.
#[derive(Default)]
pub(super) struct Shared {
    pub handler: OnceLock<Weak<dyn Handler>>,
    /// Where this node listens, on each interface.
    pub addresses: RwLock<Vec<Address>>,
}

impl Shared {
    pub fn handler(&self) -> Option<Arc<dyn Handler>> {
        self.handler.get()?.upgrade()
    }
}

/// The task that owns the swarm.
pub(super) struct Driver {
    swarm: Swarm<request_response::Behaviour<WholeStream>>,
    pub shared: Arc<Shared>,
    /// The addresses that are bound.
    bound: Vec<IpAddr>,
    dials: HashMap<ConnectionId, SocketAddr>,
    knocks: HashMap<ConnectionId, Answerer<()>>,
    waiting: HashMap<SocketAddr, Vec<Answerer<PeerId>>>,
    /// Who was last found at an address.
    peers: HashMap<SocketAddr, PeerId>,
    remotes: HashMap<ConnectionId, SocketAddr>,
    requests: HashMap<OutboundRequestId, Answerer<Bytes>>,
}

impl Driver {
    pub fn new(key: &NodeKey) -> Self {
        let keypair = Keypair::from(key.keypair());
        let mut quic = quic::Config::new(&keypair);
        quic.handshake_timeout = HANDSHAKE_TIMEOUT;
        let transport = quic::tokio::Transport::new(quic)
            .map(|(peer, connection), _| (peer, StreamMuxerBox::new(connection)))
            .boxed();
        let limits = request_response::Config::default()
            .with_request_timeout(REQUEST_TIMEOUT)
            .with_max_concurrent_streams(MAX_STREAMS);
        let behaviour = request_response::Behaviour::new([(PROTOCOL, ProtocolSupport::Full)], limits);
        // Lazy negotiation sends a request with its protocol's name, and so saves a round trip on each.
        let config = swarm::Config::with_tokio_executor()
            .with_substream_upgrade_protocol_override(upgrade::Version::V1Lazy)
            .with_idle_connection_timeout(IDLE_TIMEOUT);
        Self {
            swarm: Swarm::new(transport, behaviour, keypair.public().to_peer_id(), config),
            shared: Arc::default(),
            bound: Vec::new(),
            dials: HashMap::new(),
            knocks: HashMap::new(),
            waiting: HashMap::new(),
            peers: HashMap::new(),
            remotes: HashMap::new(),
            requests: HashMap::new(),
        }
    }

    fn listen(&mut self, socket: SocketAddr) -> Result<(), String> {
        match self.swarm.listen_on(multiaddr_of(socket)) {
            Ok(_) => self.bound.push(socket.ip()),
            Err(TransportError::Other(cause)) => return Err(cause.to_string()),
            Err(TransportError::MultiaddrNotSupported(_)) => return Err("QUIC cannot use it".to_owned()),
        }
        Ok(())
    }

    /// Waits until the interfaces are known, which come one by one.
    pub async fn listen_and_wait(&mut self, socket: SocketAddr) -> Result<SocketAddr, String> {
        const NEXT_INTERFACE: Duration = Duration::from_millis(20);
        self.listen(socket)?;
        let (mut wait, mut port) = (HANDSHAKE_TIMEOUT, None);
        while let Ok(event) = tokio::time::timeout(wait, self.swarm.select_next_some()).await {
            if let SwarmEvent::NewListenAddr { address, .. } = &event {
                (wait, port) = (NEXT_INTERFACE, socket_of(address).map(|bound| bound.port()));
            }
            self.on_event(event, None);
            if port.is_some() && !socket.ip().is_unspecified() {
                break;
            }
        }
        port.map(|port| SocketAddr::new(socket.ip(), port)).ok_or_else(|| "no interface is up".to_owned())
    }

    pub async fn run(
        mut self,
        commands: mpsc::UnboundedSender<Command>,
        mut receiver: mpsc::UnboundedReceiver<Command>,
    ) {
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.on_event(event, Some(&commands)),
                Some(command) = receiver.recv() => self.on_command(command),
            }
        }
    }

    fn on_command(&mut self, command: Command) {
        match command {
            Command::Connect(socket, answerer) => self.connect(socket, answerer),
            Command::Knock(socket, answerer) => {
                let options = DialOpts::unknown_peer_id().address(multiaddr_of(socket)).allocate_new_port().build();
                let connection = options.connection_id();
                self.knocks.extend(self.swarm.dial(options).ok().map(|()| (connection, answerer)));
            }
            Command::Request(peer, message, answerer) => {
                self.requests.insert(self.swarm.behaviour_mut().send_request(&peer, message), answerer);
            }
            Command::Respond(_, channel, Some(message)) => {
                _ = self.swarm.behaviour_mut().send_response(channel, message)
            }
            Command::Respond(peer, _, None) => _ = self.swarm.disconnect_peer_id(peer),
        }
    }

    fn connect(&mut self, socket: SocketAddr, answerer: Answerer<PeerId>) {
        if let Some(&peer) = self.peers.get(&socket) {
            _ = answerer.send(Ok(peer));
            return;
        }
        let waiting = self.waiting.entry(socket).or_default();
        waiting.push(answerer);
        if waiting.len() > 1 {
            return;
        }
        // libp2p dials from a listening socket, or else from one bound to every interface. A peer on loopback needs
        // neither of those to be open to the world, and a distant peer cannot be reached from loopback.
        let same_family = |ip: &&IpAddr| ip.is_ipv4() == socket.is_ipv4();
        let own = self.bound.iter().find(same_family).copied();
        if own.is_none() && socket.ip().is_loopback() {
            _ = self.listen(SocketAddr::new(socket.ip(), 0));
        }
        let options = DialOpts::unknown_peer_id().address(multiaddr_of(socket));
        let is_out_of_reach = own.is_some_and(|own| own.is_loopback()) && !socket.ip().is_loopback();
        let options = if is_out_of_reach { options.allocate_new_port() } else { options }.build();
        let connection = options.connection_id();
        self.dials.insert(connection, socket);
        if let Err(error) = self.swarm.dial(options) {
            self.end_dial(connection, Err(error));
        }
    }

    fn end_dial(&mut self, connection: ConnectionId, outcome: Result<PeerId, DialError>) {
        let Some(socket) = self.dials.remove(&connection) else { return };
        let outcome = outcome.map_err(|error| why_dial_failed(&error));
        self.peers.extend(outcome.as_ref().map(|&peer| (socket, peer)));
        self.waiting.remove(&socket).into_iter().flatten().for_each(|answerer| _ = answerer.send(outcome));
    }

    fn on_event(
        &mut self,
        event: SwarmEvent<request_response::Event<Bytes, Bytes>>,
        commands: Option<&mpsc::UnboundedSender<Command>>,
    ) {
        match event {
            SwarmEvent::ConnectionEstablished { connection_id, .. } if self.knocks.contains_key(&connection_id) => {
                self.swarm.close_connection(connection_id);
                self.knocks.remove(&connection_id).map(|answerer| answerer.send(Ok(())));
            }
            SwarmEvent::ConnectionEstablished { connection_id, endpoint, num_established, .. }
                if endpoint.is_listener()
                    && (num_established.get() > MAX_CONNECTIONS_PER_PEER || self.remotes.len() >= MAX_CONNECTIONS) =>
            {
                self.swarm.close_connection(connection_id);
            }
            SwarmEvent::OutgoingConnectionError { connection_id, .. }
                if self.knocks.remove(&connection_id).is_some() => {}
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                if let Some(socket) = socket_of(endpoint.get_remote_address()) {
                    self.remotes.insert(connection_id, socket);
                    // Another node has taken over this address, and the connection to the old one is dead.
                    if let Some(&old) = self.peers.get(&socket).filter(|&&old| old != peer_id) {
                        self.peers.remove(&socket);
                        _ = self.swarm.disconnect_peer_id(old);
                    }
                }
                self.end_dial(connection_id, Ok(peer_id));
            }
            SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                self.end_dial(connection_id, Err(error))
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, num_established, .. } => {
                let socket = self.remotes.remove(&connection_id);
                self.peers.retain(|own, peer| *peer != peer_id || (num_established > 0 && Some(*own) != socket));
            }
            SwarmEvent::NewListenAddr { address, .. } => {
                self.shared.addresses.write().extend(socket_of(&address).map(Address::from))
            }
            SwarmEvent::ExpiredListenAddr { address, .. } => {
                self.shared.addresses.write().retain(|own| own.socket() != socket_of(&address))
            }
            SwarmEvent::Behaviour(request_response::Event::Message { peer, connection_id, message }) => match message {
                Message::Request { request, channel, .. } => {
                    _ = commands.and_then(|commands| self.serve(peer, connection_id, request, channel, commands))
                }
                Message::Response { request_id, response } => self.end_request(request_id, Ok(response)),
            },
            SwarmEvent::Behaviour(request_response::Event::OutboundFailure { request_id, error, .. }) => {
                let why = match error {
                    OutboundFailure::UnsupportedProtocols => NoAnswer::OtherProtocol,
                    OutboundFailure::Io(cause) if is_failed_negotiation(&cause) => NoAnswer::OtherProtocol,
                    _ => NoAnswer::Broken,
                };
                self.end_request(request_id, Err(why));
            }
            _ => {}
        }
    }

    fn end_request(&mut self, request: OutboundRequestId, outcome: Result<Bytes, NoAnswer>) {
        self.requests.remove(&request).map(|answerer| answerer.send(outcome));
    }

    fn serve(
        &self,
        peer: PeerId,
        connection: ConnectionId,
        message: Bytes,
        channel: ResponseChannel<Bytes>,
        commands: &mpsc::UnboundedSender<Command>,
    ) -> Option<()> {
        let (handler, from, seen_at) = (self.shared.handler()?, node_id_of(&peer)?, *self.remotes.get(&connection)?);
        let commands = commands.clone();
        tokio::spawn(async move {
            _ = commands.send(Command::Respond(peer, channel, handler.handle(from, seen_at.into(), message).await))
        });
        Some(())
    }
}
