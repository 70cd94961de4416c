//! The real transport: libp2p's request-response protocol over QUIC.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use libp2p::PeerId;
use libp2p::identity::{PublicKey, ed25519};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::allowance::Allowances;
use super::swarm::{Answerer, Command, Driver, Shared};
use super::transport::{Handler, NoAnswer, NodeId, Reply, Transport};
use crate::address::Address;
use crate::error::{Error, Result};

/// libp2p fails requests past its limit on streams, so ours queue below it.
pub(super) const MAX_REQUESTS: usize = 96;
/// Requests that the peer holds open queue apart. A node needs 16, and the rest are for `log --follow` in its home.
pub(super) const MAX_LONG_POLLS: usize = 48;
/// A connection that fails this soon was to a peer that has since restarted, and a new one is worth a try.
const STALE_WITHIN: Duration = Duration::from_secs(1);

/// The secret half of a [`NodeId`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NodeKey(pub(crate) [u8; 32]);

impl NodeKey {
    pub fn random() -> Self {
        Self(rand::random())
    }

    pub fn id(&self) -> NodeId {
        NodeId(self.keypair().public().to_bytes())
    }

    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.keypair().sign(message)
    }

    pub(super) fn keypair(&self) -> ed25519::Keypair {
        ed25519::SecretKey::try_from_bytes(self.0).expect("any 32 bytes are a key").into()
    }
}

pub(super) fn peer_id_of(id: &NodeId) -> Option<PeerId> {
    Some(PublicKey::from(ed25519::PublicKey::try_from_bytes(&id.0).ok()?).to_peer_id())
}

/// An Ed25519 peer id holds its key as it is.
pub(super) fn node_id_of(peer: &PeerId) -> Option<NodeId> {
    Some(NodeId(PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?.try_into_ed25519().ok()?.to_bytes()))
}

/// A transport over QUIC that only dials out, under a key that is used for nothing else.
pub fn dialer() -> Arc<dyn Transport> {
    let key = NodeKey::random();
    Arc::new(P2p::spawn(&key, Driver::new(&key), None))
}

/// The swarm stops when this is dropped.
pub(crate) struct P2p {
    id: NodeId,
    commands: mpsc::UnboundedSender<Command>,
    shared: Arc<Shared>,
    advertised: Option<Address>,
    turns: Allowances<PeerId>,
    long_poll_turns: Allowances<PeerId>,
    task: AbortOnDropHandle<()>,
}

impl P2p {
    /// A transport that listens. Gives the address that it is bound to.
    pub async fn listener(key: &NodeKey, address: &Address, advertised: Option<Address>) -> Result<(Self, SocketAddr)> {
        let cannot = |cause: String| Error::Listen { address: address.to_string(), cause };
        let socket = resolve(address).await.map_err(|why| cannot(why.to_string()))?[0];
        let mut driver = Driver::new(key);
        let bound = driver.listen_and_wait(socket).await.map_err(cannot)?;
        Ok((Self::spawn(key, driver, advertised), bound))
    }

    fn spawn(key: &NodeKey, driver: Driver, advertised: Option<Address>) -> Self {
        let (commands, receiver) = mpsc::unbounded_channel();
        let (id, shared) = (key.id(), driver.shared.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(driver.run(commands.clone(), receiver)));
        Self {
            id,
            commands,
            shared,
            advertised,
            turns: Allowances::new(MAX_REQUESTS),
            long_poll_turns: Allowances::new(MAX_LONG_POLLS),
            task,
        }
    }

    /// Starts answering requests.
    pub fn serve(&self, handler: &Arc<dyn Handler>) {
        _ = self.shared.handler.set(Arc::downgrade(handler));
    }

    /// Closes the socket, even while others still hold this.
    pub fn stop(&self) {
        self.task.abort();
    }

    /// The addresses to tell others.
    pub fn addresses(&self) -> Vec<Address> {
        self.advertised.clone().map_or_else(|| self.shared.addresses.read().clone(), |advertised| vec![advertised])
    }

    async fn command<T>(&self, command: impl FnOnce(Answerer<T>) -> Command) -> Result<T, NoAnswer> {
        let (answerer, answer) = oneshot::channel();
        _ = self.commands.send(command(answerer));
        answer.await.unwrap_or(Err(NoAnswer::ShutDown))
    }

    /// Connects to whichever of a name's addresses answers first.
    async fn connect(&self, sockets: &[SocketAddr]) -> Result<PeerId, NoAnswer> {
        let attempts =
            sockets.iter().map(|&socket| self.command(move |answerer| Command::Connect(socket, answerer)).boxed());
        Ok(futures::future::select_ok(attempts).await?.0)
    }

    async fn ask(&self, peer: PeerId, message: Bytes, turns: &Allowances<PeerId>) -> Result<Reply, NoAnswer> {
        let from = node_id_of(&peer).ok_or(NoAnswer::OtherProtocol)?;
        let _turn = turns.take(peer, 1).await;
        Ok(Reply { from, message: self.command(|answerer| Command::Request(peer, message, answerer)).await? })
    }

    async fn send(&self, to: &Address, message: Bytes, turns: &Allowances<PeerId>) -> Result<Reply, NoAnswer> {
        let sockets = resolve(to).await?;
        let is_own = |&socket: &SocketAddr| self.shared.addresses.read().contains(&socket.into());
        if self.advertised.as_ref() == Some(to) || sockets.iter().any(is_own) {
            return self.ask_self(to, message).await;
        }
        let peer = self.connect(&sockets).await?;
        let sent = Instant::now();
        match self.ask(peer, message.clone(), turns).await {
            Err(_) if sent.elapsed() < STALE_WITHIN => self.ask(self.connect(&sockets).await?, message, turns).await,
            outcome => outcome,
        }
    }

    /// libp2p will not dial itself, and a publisher's own node may well be a holder.
    async fn ask_self(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        let answer = async { self.shared.handler()?.handle(self.id, to.clone(), message).await };
        Ok(Reply { from: self.id, message: answer.await.ok_or(NoAnswer::Declined)? })
    }
}

async fn resolve(address: &Address) -> Result<Vec<SocketAddr>, NoAnswer> {
    const MAX_SOCKETS: usize = 4;
    let mut sockets: Vec<_> = match address.socket() {
        Some(socket) => vec![socket],
        None => tokio::net::lookup_host(address.to_string()).await.into_iter().flatten().take(MAX_SOCKETS).collect(),
    };
    sockets.sort_by_key(SocketAddr::is_ipv6);
    if sockets.is_empty() { Err(NoAnswer::UnknownName) } else { Ok(sockets) }
}

#[async_trait]
impl Transport for P2p {
    fn local_id(&self) -> NodeId {
        self.id
    }

    async fn request(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        self.send(to, message, &self.turns).await
    }

    async fn long_poll(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        self.send(to, message, &self.long_poll_turns).await
    }

    /// A NAT lets in the port that its node has just dialled, so this knocks from another.
    async fn is_open_to_strangers(&self, address: &Address) -> bool {
        let Ok(sockets) = resolve(address).await else { return false };
        let knocks =
            sockets.into_iter().map(|socket| self.command(move |answerer| Command::Knock(socket, answerer)).boxed());
        address.is_loopback() || futures::future::select_ok(knocks).await.is_ok()
    }
}
