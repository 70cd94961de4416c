//! The node's side of the control socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::Shared;
use crate::client::NodeStatus;
use crate::client::control::{NodeInfo, Order, SocketPath, receive, send};
use crate::error::{AtPath, Result};
use crate::net::{Purpose, Transport};
use crate::store::{Store, files};

/// How long to wait when a connection cannot be accepted, as when the process is out of files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Binds the socket, and gives the task that answers on it. The node's lock must be held.
pub(super) fn serve(shared: Arc<Shared>) -> Result<impl Future<Output = ()>> {
    let socket = SocketPath::of(&shared.home).at(&shared.home.node_folder())?;
    files::remove(&socket.path)?;
    let listener = UnixListener::bind(&socket.path).at(&socket.path)?;
    // Until this is set, the private folder around it keeps others out.
    fs::set_permissions(&socket.path, Permissions::from_mode(0o600)).at(&socket.path)?;
    Ok(async move {
        let mut orders = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => _ = orders.spawn(obey(shared.clone(), stream)),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
            while orders.try_join_next().is_some() {}
        }
    })
}

impl Shared {
    fn describe(&self) -> NodeInfo {
        let (id, addresses, members) = (self.p2p.local_id(), self.p2p.addresses(), self.participant.members());
        NodeInfo {
            id,
            addresses,
            members,
            // Commands can use a node whose store has failed, and `status` tells of the failure.
            usage: self.participant.server.store.usage().unwrap_or_default(),
            reachable: self.participant.is_reachable(),
        }
    }

    async fn status(&self) -> Result<NodeStatus> {
        let participant = &self.participant;
        Ok(NodeStatus {
            holdings: participant.server.with_store(Store::holdings).await?,
            info: self.describe(),
            traffic: participant.traffic(),
            groups_at_risk: participant.groups_at_risk(),
            provided: participant
                .server
                .shelf
                .editions()
                .iter()
                .map(|it| (it.root.publisher(), it.root.edition()))
                .collect(),
            indexer: self.router.usage().await?,
        })
    }
}

async fn report(stream: &mut UnixStream, outcome: Result<impl Serialize>) -> io::Result<()> {
    send(stream, &outcome.map_err(|error| error.to_string())).await
}

async fn obey(shared: Arc<Shared>, mut stream: UnixStream) -> io::Result<()> {
    let (stream, participant) = (&mut stream, &shared.participant);
    match receive(stream).await? {
        Order::Describe => send(stream, &shared.describe()).await,
        Order::Forward(to, message) => {
            send(stream, &participant.transport_for(Purpose::Own).request(&to, message).await).await
        }
        Order::LongPoll(to, message) => {
            send(stream, &participant.transport_for(Purpose::Own).long_poll(&to, message).await).await
        }
        Order::Rejoin => report(stream, shared.rejoin().await).await,
        Order::Provide => {
            shared.provide();
            report(stream, Ok(())).await
        }
        Order::Status => report(stream, shared.status().await).await,
        Order::Evict(publisher) => {
            report(stream, participant.server.with_store(move |store| store.evict(publisher)).await).await
        }
        Order::Leave { force } => {
            let outcome = shared.leave(force).await;
            let _stop = outcome.is_ok().then(|| shared.has_left.clone().drop_guard());
            report(stream, outcome).await
        }
    }
}
