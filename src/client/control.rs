//! The control socket, through which commands use the home's running node. Only the home's owner can open it.
//!
//! Each connection carries one order and its answer, so that any number can be under way.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use crate::address::Address;
use crate::codec;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::net::{MAX_MESSAGE_BYTES, Member, NoAnswer, NodeId, Reply, Transport};
use crate::root::PublicKey;
use crate::store::Usage;

/// A node that takes longer to say who it is has hung, and the command dials out by itself.
const INFO_TIMEOUT: Duration = Duration::from_secs(2);
/// Each request under way takes one of the process's open files.
const MAX_FORWARDED: usize = 256;
/// The shortest `sun_path` among Unix systems, less its terminator.
const MAX_SOCKET_PATH: usize = 103;

/// What a running node says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Its key.
    pub id: NodeId,
    /// What it tells others.
    pub addresses: Vec<Address>,
    /// The other members that it knows.
    pub members: Vec<Member>,
    /// Its donated space.
    pub usage: Usage,
    /// Whether members can dial it. `None` until one has tried.
    pub reachable: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Answered with a [`NodeInfo`].
    Describe,
    /// Answered with what [`Transport::request`] gives.
    Forward(Address, Bytes),
    /// Answered with what [`Transport::long_poll`] gives.
    LongPoll(Address, Bytes),
    /// The home has joined a network. This and the rest are answered with a result whose error is a message.
    Rejoin,
    /// What the home mirrors or has published has changed.
    Provide,
    Status,
    Evict(PublicKey),
    Leave {
        force: bool,
    },
}

/// Where a home's socket is.
pub(crate) struct SocketPath {
    pub path: PathBuf,
    /// A long path is reached through its open folder, which Linux can name briefly.
    _folder: Option<File>,
}

impl SocketPath {
    pub fn of(home: &Home) -> io::Result<Self> {
        let path = home.node_folder().join("control");
        if path.as_os_str().len() <= MAX_SOCKET_PATH {
            return Ok(Self { path, _folder: None });
        }
        let folder = File::open(home.node_folder())?;
        Ok(Self { path: format!("/proc/self/fd/{}/control", folder.as_raw_fd()).into(), _folder: Some(folder) })
    }
}

pub(crate) async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&codec::encode(message)).await?;
    stream.shutdown().await
}

pub(crate) async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut bytes = Vec::new();
    stream.take(2 * MAX_MESSAGE_BYTES as u64).read_to_end(&mut bytes).await?;
    codec::decode(&bytes, "a control message").map_err(io::Error::other)
}

async fn order<T: DeserializeOwned>(socket: &SocketPath, order: &Order) -> io::Result<T> {
    let mut stream = UnixStream::connect(&socket.path).await?;
    send(&mut stream, order).await?;
    receive(&mut stream).await
}

/// A running node, as a transport.
pub(super) struct Control {
    socket: SocketPath,
    pub info: NodeInfo,
    turns: Semaphore,
}

impl Control {
    pub async fn connect(home: &Home) -> Result<Self> {
        let socket = SocketPath::of(home).map_err(|_| Error::NoNode)?;
        match tokio::time::timeout(INFO_TIMEOUT, order(&socket, &Order::Describe)).await {
            Ok(Ok(info)) => Ok(Self { socket, info, turns: Semaphore::new(MAX_FORWARDED) }),
            _ => Err(Error::NoNode),
        }
    }

    pub async fn obey<T: DeserializeOwned>(&self, command: &Order) -> Result<T> {
        order::<Result<T, String>>(&self.socket, command).await.map_err(|_| Error::NoNode)?.map_err(Error::FromNode)
    }
}

#[async_trait]
impl Transport for Control {
    fn local_id(&self) -> NodeId {
        self.info.id
    }

    async fn request(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        let _turn = self.turns.acquire().await;
        order(&self.socket, &Order::Forward(to.clone(), message)).await.unwrap_or(Err(NoAnswer::ShutDown))
    }

    async fn long_poll(&self, to: &Address, message: Bytes) -> Result<Reply, NoAnswer> {
        order(&self.socket, &Order::LongPoll(to.clone(), message)).await.unwrap_or(Err(NoAnswer::ShutDown))
    }
}
