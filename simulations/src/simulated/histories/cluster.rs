//! One network's nodes, the troubles that befall them, and what is really on their disks.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::StdRng;
use spinney::internals::{Inventory, SimulatedNetwork, SimulatedNode, StoppedNode, address_of};
use spinney::operating::Policy;
use spinney::{Address, Invitation, Link};

use super::author::Acknowledged;

pub const ROOMY_BYTES: u64 = 1 << 30;
/// Room for about three runs.
pub const CRAMPED_BYTES: u64 = 3 << 20;

/// Every wait is short, so that a history of some minutes has repairs, and freeing, in it.
const POLICY: Policy = Policy {
    tick: Duration::from_secs(5),
    audit_interval: Duration::from_secs(60),
    reboot_delay: Duration::from_secs(30),
    grace: Duration::from_secs(20),
    lease: Duration::from_secs(120),
    scrub_interval: Duration::from_secs(600),
};

pub struct Cluster {
    network: SimulatedNetwork,
    invitation: Invitation,
    quota_bytes: u64,
    /// At least one always runs.
    running: Vec<SimulatedNode>,
    crashed: Vec<StoppedNode>,
    /// What the crashed nodes had when they stopped.
    on_crashed: Inventory,
    /// The host of every node that it has had, with the addresses in that node's invitation.
    seeds: BTreeMap<usize, Vec<Address>>,
    /// By edition.
    pub acknowledged: Vec<Acknowledged>,
    /// Whether it [held all](Self::holds_all_that_it_promised) when the model last looked.
    pub is_whole: bool,
}

impl Cluster {
    pub async fn new(network: &SimulatedNetwork, nodes: usize, quota_bytes: u64) -> Result<Self> {
        let mut cluster = Self {
            network: network.clone(),
            invitation: Invitation::new(Vec::new()),
            quota_bytes,
            running: Vec::new(),
            crashed: Vec::new(),
            on_crashed: Inventory::default(),
            seeds: BTreeMap::new(),
            acknowledged: Vec::new(),
            is_whole: true,
        };
        for _ in 0..nodes {
            cluster.add_node(None).await?;
        }
        Ok(cluster)
    }

    pub fn hosts(&self) -> impl Iterator<Item = usize> {
        self.seeds.keys().copied()
    }

    pub fn is_cramped(&self) -> bool {
        self.quota_bytes == CRAMPED_BYTES
    }

    pub fn is_named_in(&self, link: &Link) -> bool {
        self.hosts().any(|host| link.addresses.contains(&address_of(host)))
    }

    /// Those of the nodes that run.
    pub fn addresses(&self) -> Vec<Address> {
        self.running.iter().map(|node| address_of(node.host)).collect()
    }

    pub fn invitation(&self) -> Invitation {
        self.invitation.through(self.addresses())
    }

    pub fn note(&mut self, acknowledged: Acknowledged) {
        self.acknowledged.push(acknowledged);
        self.acknowledged.sort_by_key(|acknowledged| acknowledged.link.min_edition);
    }

    /// Whether the disks have enough pieces of their newest edition, and none that was acknowledged is newer.
    pub fn holds_all_that_it_promised(&self) -> Result<bool> {
        let mut inventory = self.on_crashed.clone();
        self.running.iter().try_for_each(|node| inventory.add(node))?;
        let promised = self.acknowledged.last().map(|acknowledged| acknowledged.link.min_edition);
        Ok(match inventory.newest_edition() {
            Some((edition, is_readable)) => is_readable && Some(edition) >= promised,
            None => promised.is_none(),
        })
    }

    async fn start(&mut self, mut node: SimulatedNode) {
        _ = node.participant.greet_all().await;
        node.start_chores();
        self.running.push(node);
    }

    pub async fn add_node(&mut self, quota_bytes: Option<u64>) -> Result<()> {
        let node = self.network.add_node(self.invitation(), quota_bytes.unwrap_or(self.quota_bytes), POLICY)?;
        self.seeds.insert(node.host, self.addresses());
        self.start(node).await;
        Ok(())
    }

    /// Takes one of the running nodes, unless it is the last.
    fn take_node(&mut self, rng: &mut StdRng) -> Option<SimulatedNode> {
        let place = rng.random_range(0..self.running.len());
        (self.running.len() > 1).then(|| self.running.remove(place))
    }

    pub async fn leave(&mut self, rng: &mut StdRng) {
        if let Some(node) = self.take_node(rng)
            && node.participant.leave().await.is_err()
        {
            self.running.push(node);
        }
    }

    pub fn lose_node(&mut self, rng: &mut StdRng) {
        self.take_node(rng);
    }

    pub fn crash(&mut self, rng: &mut StdRng) -> Result<()> {
        if let Some(node) = self.take_node(rng) {
            self.on_crashed.add(&node)?;
            self.crashed.push(node.crash());
        }
        Ok(())
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.on_crashed = Inventory::default();
        for crashed in std::mem::take(&mut self.crashed) {
            self.start(crashed.restart()?).await;
        }
        Ok(())
    }

    pub fn fill_disk(&mut self, rng: &mut StdRng) {
        let node = &self.running[rng.random_range(0..self.running.len())];
        node.disk.fail_after(Some(rng.random_range(0..60)));
    }

    pub fn rot(&mut self, share: f64, rng: &mut StdRng) {
        for node in &self.running {
            // The steps that follow must not depend on how many blocks there are.
            let mut own: StdRng = rand::SeedableRng::seed_from_u64(rng.random());
            if own.random_bool(0.5) {
                node.disk.rot(|_| own.random_bool(share));
            }
        }
    }

    /// Whether some nodes cannot find the others, because every node that knew of both sides is gone.
    pub fn has_strangers(&self) -> bool {
        let knows = |node: &SimulatedNode, other: &SimulatedNode| {
            self.seeds[&node.host].contains(&address_of(other.host))
                || node.participant.members().iter().any(|member| member.id == other.id)
        };
        let mut strangers: Vec<_> = self.running.iter().collect();
        let mut found = Vec::from_iter(strangers.pop());
        while let Some(node) = found.pop() {
            found.extend(strangers.extract_if(.., |other| knows(node, other) || knows(other, node)));
        }
        !strangers.is_empty()
    }

    /// Makes room on the full disks, and starts the nodes that have crashed.
    pub async fn recover_from_faults(&mut self) -> Result<()> {
        self.running.iter().for_each(|node| node.disk.fail_after(None));
        self.restart().await
    }
}
