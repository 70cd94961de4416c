//! What a user does over the network: join it, publish to it, subscribe and search.
//!
//! Requests go through the home's running node, whose connections are warm, or else straight out from this process.

pub(crate) mod assist;
mod content;
pub(crate) mod control;
mod mirror;
mod open_index;
mod opening;
mod operator;
mod prefetch;
mod publisher;
mod recovery;
mod remote;
mod searcher;
mod subscriber;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use control::NodeInfo;
pub use mirror::Mirrored;
pub use open_index::{IndexKind, OpenIndex};
pub use opening::{Listed, SearchOptions, Target};
pub use operator::{Checked, NodeStatus};
pub(crate) use publisher::Mode;
pub use publisher::Published;
pub use searcher::{Cost, Outcome, Searcher};
pub use subscriber::Subscribed;
use tokio::sync::OnceCell;

use self::control::{Control, Order};
use self::remote::Turns;
use crate::address::Address;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::net::{Greeter, Health, Invitation, Meter, Peers, Roster, Transport, dialer};
use crate::root::MAX_ADDRESSES;

/// A home's way to the network. It opens no socket until it needs one.
#[derive(Clone)]
pub struct Client {
    home: Home,
    transport: Arc<OnceCell<Arc<dyn Transport>>>,
    has_own_transport: bool,
    extra_peers: Vec<Address>,
    turns: Arc<Turns>,
}

impl Client {
    /// A client for a home.
    pub fn new(home: Home) -> Self {
        Self {
            home,
            transport: Arc::default(),
            has_own_transport: false,
            extra_peers: Vec::new(),
            turns: Arc::default(),
        }
    }

    /// Sends every request through this transport.
    #[doc(hidden)]
    pub fn with_transport(self, transport: Arc<dyn Transport>) -> Self {
        Self { transport: Arc::new(OnceCell::from(transport)), has_own_transport: true, ..self }
    }

    /// Tries these addresses too, for links and invitations whose own have gone stale.
    pub fn with_peers(self, extra_peers: Vec<Address>) -> Self {
        Self { extra_peers, ..self }
    }

    /// The addresses that it tries besides those of links and invitations.
    pub fn extra_peers(&self) -> &[Address] {
        &self.extra_peers
    }

    /// The home that it works in.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// The same client, which looks afresh for a running node unless it was given a transport.
    pub(crate) fn reconnected(self) -> Self {
        if self.has_own_transport { self } else { Self { transport: Arc::default(), ..self } }
    }

    async fn peers(&self, roster: Roster, meter: &Meter) -> Peers {
        let connect = || async {
            match Control::connect(&self.home).await {
                Ok(node) => Arc::new(node) as Arc<dyn Transport>,
                Err(_) => dialer(),
            }
        };
        Peers { transport: self.transport.get_or_init(connect).await.clone(), roster, meter: meter.clone() }
    }

    async fn greeter(&self, invitation: &Invitation, roster: Roster) -> Greeter {
        Greeter {
            peers: self.peers(roster, &Meter::default()).await,
            secret: invitation.secret.clone(),
            listening: None,
        }
    }

    /// What the home's running node says of itself.
    pub async fn node_info(&self) -> Result<NodeInfo> {
        Ok(Control::connect(&self.home).await?.info)
    }

    /// An invitation to the home's network, through its own node and the members that were last alive.
    pub async fn invite(&self) -> Result<Invitation> {
        /// A node may have many interfaces, and other members are worth more than its last ones.
        const OWN_ADDRESSES: usize = MAX_ADDRESSES / 2;
        let (network, node) = (self.home.network(), self.node_info().await.ok());
        let Invitation { secret, addresses: seeds } = network.invitation()?;
        let (own, members) =
            node.map_or_else(|| (Vec::new(), network.members()), |node| (node.addresses, node.members));
        let alive = members.into_iter().filter(|member| member.health == Health::Alive).map(|member| member.address);
        let addresses = Address::for_strangers(
            Address::for_strangers(own, OWN_ADDRESSES).into_iter().chain(alive).chain(seeds),
            MAX_ADDRESSES,
        );
        if addresses.is_empty() { Err(Error::NoNode) } else { Ok(Invitation { secret, addresses }) }
    }

    /// Joins a network, if a member of it answers. Gives how many did.
    pub async fn join(&self, invitation: &Invitation) -> Result<usize> {
        let (network, node) = (self.home.network(), Control::connect(&self.home).await.ok());
        network.is_in(invitation, node.as_ref().map(|node| node.info.id))?;
        let invitation =
            Invitation { addresses: [&self.extra_peers[..], &invitation.addresses].concat(), ..invitation.clone() };
        let greeter = self.greeter(&invitation, Roster::default()).await;
        let members = greeter.greet_all(&invitation.addresses).await?;
        network.join(&invitation, &greeter.peers.roster.members())?;
        if let Some(node) = node {
            node.obey::<()>(&Order::Rejoin).await?;
        }
        Ok(members.len())
    }

    /// Has the home's node, if one runs, look at once at what it is to provide.
    async fn tell_node_to_provide(&self) {
        if let Ok(node) = Control::connect(&self.home).await {
            _ = node.obey::<()>(&Order::Provide).await;
        }
    }
}
