//! The node: a participant of the network on real sockets and a real disk, which also keeps subscriptions warm.

mod assistant;
mod control;
mod providing;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::assistant::Assistant;
use crate::address::{Address, DEFAULT_PORT};
use crate::block::BlockId;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::home::{Home, Name};
use crate::net::{
    Health, Invitation, NodeId, NodeKey, P2p, Participant, Policy, Purpose, Rates, Setup, Topic, Transport,
};
use crate::providers::{Chain, Gateway, IndexerPolicy, Provider, Refusal, Router, Table};
use crate::store::Store;
use crate::store::files::{self, Lock, Versioned};

/// How often the home is looked at for new subscriptions, and the members for changes to save.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);

/// In a home with very many indexes, the pause is this many times as long as the look took.
const HOUSEKEEPING_REST: u32 = 100;

/// How to run a node.
#[derive(Clone)]
pub struct NodeConfig {
    /// The UDP address to bind. Port 0 takes a free one.
    pub listen: Address,
    /// If set, the only address that others are told.
    pub advertise: Option<Address>,
    /// The disk that others may use. It is remembered, and is 1 GiB at first.
    pub donate_bytes: Option<u64>,
    /// A network to join. Without one, the node stays in its home's network or starts a new one.
    pub join: Option<Invitation>,
    /// Nodes to try besides those of the invitation and of subscriptions' links, in case those have gone.
    pub peers: Vec<Address>,
    /// Its limits on traffic.
    pub rates: Rates,
    /// Its timing.
    pub policy: Policy,
    /// Makes it an indexer.
    pub indexer: Option<IndexerPolicy>,
    /// Where its [content](Node::content) is served over HTTP, which it advertises.
    pub gateway: Option<Gateway>,
    /// Indexers' gateways that it announces to, besides the indexers that it can dial.
    pub announce_to: Vec<url::Url>,
}

impl Default for NodeConfig {
    fn default() -> Self {
        let listen = SocketAddr::from(([0; 4], DEFAULT_PORT)).into();
        Self {
            listen,
            advertise: None,
            donate_bytes: None,
            join: None,
            peers: Vec::new(),
            rates: Rates::default(),
            policy: Policy::default(),
            indexer: None,
            gateway: None,
            announce_to: Vec::new(),
        }
    }
}

/// The bytes that the operator last donated.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
struct Quota(u64);

impl Versioned for Quota {}
impl Versioned for NodeKey {}

/// A restart without a size must neither take more disk than the operator gave, nor stop storing.
fn remembered_quota(path: &Path, given: Option<u64>) -> Result<u64> {
    const FIRST_QUOTA: Quota = Quota(1 << 30);
    let remembered = files::load(path)?;
    let quota = given.map(Quota).or(remembered).unwrap_or(FIRST_QUOTA);
    if given.is_some() && remembered != Some(quota) {
        files::save(path, &quota)?;
    }
    Ok(quota.0)
}

/// What a node's tasks share.
struct Shared {
    home: Home,
    p2p: Arc<P2p>,
    participant: Participant,
    router: Arc<Router>,
    assistant: Arc<Assistant>,
    gateway: Option<Gateway>,
    /// Held while the shelf is brought up to date.
    providing: parking_lot::Mutex<()>,
    has_left: CancellationToken,
    _lock: Lock,
}

/// What a node has for anyone who asks, such as an HTTP gateway.
#[derive(Clone)]
pub struct Content {
    server: Arc<crate::net::Server>,
    router: Arc<Router>,
}

impl Content {
    /// A block that the node stores or provides, or the root of an edition that it provides.
    pub async fn block(&self, id: BlockId) -> Result<Option<Bytes>> {
        let block = self.server.give_block(id).await?.map(|block| block.bytes().clone());
        let roots = || self.server.shelf.editions().into_iter().map(|shelved| shelved.root.bytes().clone());
        Ok(block.or_else(|| roots().find(|root| BlockId::of(root) == id)))
    }

    /// Whether it knows other providers than itself.
    pub fn is_indexer(&self) -> bool {
        self.router.is_indexer()
    }

    /// Up to `limit` providers of a block.
    pub async fn providers(&self, id: BlockId, limit: usize) -> Result<Vec<Provider>> {
        Ok(self.router.find(vec![id], limit).await?.concat())
    }

    /// Takes a member's signed announcement.
    pub fn announce(&self, announcement: Bytes) -> Result<(), Refusal> {
        self.router.hear(announcement, &"HTTP").map(drop)
    }
}

/// A running node. It stops when it is dropped.
pub struct Node {
    shared: Arc<Shared>,
    listen: SocketAddr,
    donated_bytes: u64,
    tasks: JoinSet<()>,
}

impl Node {
    /// Returns when the node answers, and the members of a network that it is new to have listed it.
    pub async fn start(home: Home, config: NodeConfig) -> Result<Self> {
        let (folder, network, lock) = (home.node_folder(), home.network(), home.lock_node()?);
        let key = files::load_or_create(&folder.join("key"), NodeKey::random)?;
        let (p2p, listen) = P2p::listener(&key, &config.listen, config.advertise.clone()).await?;
        let (p2p, donated_bytes) = (Arc::new(p2p), remembered_quota(&folder.join("quota"), config.donate_bytes)?);
        let is_in = |invitation| network.is_in(invitation, Some(p2p.local_id()));
        let is_new = !config.join.as_ref().map_or(Ok(true), is_in)?;
        let invitation = config.join.clone().map_or_else(|| network.invitation_or_new(), Ok)?;
        let invitation = invitation.through([&config.peers[..], &invitation.addresses].concat());
        let participant = Participant::new(Setup {
            transport: p2p.clone(),
            store: Arc::new(Store::open(&home.store_folder(), donated_bytes)?),
            invitation: invitation.clone(),
            members: if is_new { Vec::new() } else { network.members() },
            address: p2p.addresses().pop().unwrap_or_else(|| listen.into()),
            is_advertised: config.advertise.is_some(),
            indexes: config.indexer.is_some(),
            rates: config.rates,
            policy: config.policy,
            seed: rand::random(),
        })?;
        let indexer = config
            .indexer
            .map(|policy| Table::open(&home.indexer_folder()).map(|table| (table, policy)))
            .transpose()?;
        let router = Router::new(
            participant.server.clone(),
            participant.transport_for(Purpose::Routing),
            Chain::open(key, folder.join("chain")),
            indexer,
        )?;
        let (assistant, gateway, providing) = (Arc::<Assistant>::default(), config.gateway, Default::default());
        participant.server.offer(Topic::Assist, Arc::downgrade(&assistant) as _);
        let shared = Arc::new(Shared {
            home,
            p2p,
            participant,
            router: router.clone(),
            assistant,
            gateway,
            providing,
            has_left: CancellationToken::new(),
            _lock: lock,
        });
        shared.provide();
        shared.p2p.serve(&shared.participant.handler());
        let mut node = Self { shared: shared.clone(), listen, donated_bytes, tasks: JoinSet::new() };
        if is_new {
            shared.participant.greet_all().await?;
        }
        if config.join.is_some() {
            network.join(&invitation, &shared.participant.members())?;
        }
        node.tasks.spawn(control::serve(shared.clone())?);
        node.tasks.spawn(shared.clone().keep_house(config.peers));
        for gateway in config.announce_to {
            node.tasks.spawn(providing::announce_over_http(gateway, router.announcements()));
        }
        node.tasks.spawn(async move { router.run().await });
        node.tasks.spawn(async move {
            if !is_new {
                _ = shared.participant.greet_all().await;
            }
            shared.participant.run().await;
        });
        Ok(node)
    }

    /// Its key.
    pub fn id(&self) -> NodeId {
        self.shared.p2p.local_id()
    }

    /// What it has for anyone who asks.
    pub fn content(&self) -> Content {
        Content { server: self.shared.participant.server.clone(), router: self.shared.router.clone() }
    }

    /// The address that it is bound to.
    pub fn listen(&self) -> SocketAddr {
        self.listen
    }

    /// The disk that others may use.
    pub fn donated_bytes(&self) -> u64 {
        self.donated_bytes
    }

    /// Resolves when the node has left its network, and so has nothing more to do.
    pub async fn left(&self) {
        self.shared.has_left.cancelled().await;
    }

    /// Stops it, and saves what it knows of the members.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.shared.save_members();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.shared.p2p.stop();
    }
}

impl Shared {
    fn save_members(&self) {
        // Another network's members must not be saved under an invitation that has replaced it meanwhile.
        let network = self.home.network();
        if network.invitation().is_ok_and(|invitation| invitation.secret == self.participant.server.greeter().secret) {
            network.save_members(&self.participant.members());
        }
    }

    /// Takes up the home's network as it now stands on disk, and greets all its members.
    async fn rejoin(&self) -> Result<()> {
        self.participant.adopt(self.home.network().invitation()?);
        self.participant.greet_all().await.map(drop)
    }

    /// Hands the pieces over unless `force`, and then frees the store and forgets the network.
    async fn leave(&self, force: bool) -> Result<()> {
        self.participant.leave().await.or_else(|error| if force { Ok(()) } else { Err(error) })?;
        self.participant.server.with_store(Store::clear).await?;
        self.home.network().forget()
    }

    /// Gives each subscription a task as other commands make them, and logs and saves changes among the members.
    async fn keep_house(self: Arc<Self>, peers: Vec<Address>) {
        let client = Client::new(self.home.clone()).with_transport(self.participant.transport_for(Purpose::Own));
        let client = client.with_peers(peers);
        let mut followed: BTreeMap<Name, AbortOnDropHandle<()>> = BTreeMap::new();
        let (mut members, mut was_reachable) = (BTreeMap::new(), None);
        loop {
            let started = std::time::Instant::now();
            self.provide();
            followed.retain(|_, task| !task.is_finished());
            for subscription in self.home.subscriptions().unwrap_or_default() {
                let (client, name, shared) = (client.clone(), subscription.name.clone(), self.clone());
                followed.entry(name).or_insert_with(|| {
                    AbortOnDropHandle::new(tokio::spawn(async move {
                        client.follow(subscription, || shared.provide()).await
                    }))
                });
            }
            let now: BTreeMap<_, _> = self
                .participant
                .members()
                .into_iter()
                .map(|member| (member.id, (member.address, member.health)))
                .collect();
            for (id, (address, health)) in
                now.iter().filter(|&(id, state)| state.1 != Health::Untried && members.get(id) != Some(state))
            {
                tracing::info!("member {id} at {address} is {}", format!("{health:?}").to_lowercase());
            }
            if std::mem::replace(&mut members, now) != members {
                self.save_members();
            }
            let is_reachable = self.participant.is_reachable();
            if std::mem::replace(&mut was_reachable, is_reachable) != is_reachable && is_reachable == Some(false) {
                tracing::warn!("{}", Error::NotReachable);
            }
            tokio::time::sleep(HOUSEKEEPING_INTERVAL.max(started.elapsed() * HOUSEKEEPING_REST)).await;
        }
    }
}
