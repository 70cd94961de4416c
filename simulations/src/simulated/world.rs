//! A simulated network of real participants, with the publisher and readers that use it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rand::seq::SliceRandom;
use spinney::internals::{Conduct, Links, SimulatedNetwork, SimulatedNode, address_of};
use spinney::operating::{Group, Policy, Purpose};
use spinney::searching::Cost;
use spinney::{Client, Home, Invitation, Link, SearchOptions, Target};

use super::fixture::{Fixture, LIMIT};

const QUOTA_BYTES: u64 = 4 << 30;
/// The time between a reader's searches.
const THINKING_TIME: Duration = Duration::from_secs(30);

pub struct World<'a> {
    pub fixture: &'a Fixture,
    pub network: SimulatedNetwork,
    /// The living, by host.
    pub nodes: BTreeMap<usize, SimulatedNode>,
    invitation: Invitation,
    /// How often nodes do their chores. Without one they do none, and so mend nothing.
    tick: Option<Duration>,
    /// The traffic of the dead, for repair and for greetings.
    past_bytes: [u64; 2],
    homes: tempfile::TempDir,
}

/// Runs a future in virtual time.
pub fn simulate<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build()?.block_on(future)
}

impl<'a> World<'a> {
    pub async fn new(
        fixture: &'a Fixture,
        links: Links,
        nodes: usize,
        tick: Option<Duration>,
        seed: u64,
    ) -> Result<Self> {
        let mut world = Self {
            fixture,
            network: SimulatedNetwork::new(links, seed),
            nodes: BTreeMap::new(),
            invitation: Invitation::new(Vec::new()),
            tick,
            past_bytes: [0; 2],
            homes: tempfile::tempdir_in(fixture.folder.path())?,
        };
        for _ in 0..nodes {
            world.add_node().await?;
        }
        Ok(world)
    }

    /// The living nodes' hosts, shuffled.
    pub fn shuffled(&self) -> Vec<usize> {
        let mut hosts: Vec<_> = self.nodes.keys().copied().collect();
        self.network.random(|rng| hosts.shuffle(rng));
        hosts
    }

    fn invitation(&self) -> Invitation {
        self.invitation.through(self.shuffled().into_iter().take(3).map(address_of).collect())
    }

    pub async fn add_node(&mut self) -> Result<()> {
        let policy = Policy { tick: self.tick.unwrap_or(Duration::MAX), ..Policy::default() };
        let mut node = self.network.add_node(self.invitation(), QUOTA_BYTES, policy)?;
        if !self.nodes.is_empty() {
            node.participant.greet_all().await?;
        }
        if self.tick.is_some() {
            node.start_chores();
        }
        self.nodes.insert(node.host, node);
        Ok(())
    }

    pub fn kill(&mut self, host: usize) {
        let Some(node) = self.nodes.remove(&host) else { return };
        self.past_bytes = [0, 1].map(|kind| self.past_bytes[kind] + upkeep_bytes_of(&node)[kind]);
    }

    /// All the bytes that nodes have moved for audits and repairs, and for greetings.
    pub fn upkeep_bytes(&self) -> [u64; 2] {
        [0, 1].map(|kind| {
            self.past_bytes[kind] + self.nodes.values().map(|node| upkeep_bytes_of(node)[kind]).sum::<u64>()
        })
    }

    /// Publishes the fixture's newest edition from a host that then goes away.
    pub async fn publish(&self) -> Result<Link> {
        let host = self.network.add_host();
        let transport = self.network.transport(host);
        let publisher = Client::new(self.fixture.home.clone()).with_transport(transport);
        _ = publisher.leave(true).await;
        publisher.join(&self.invitation.through(self.nodes.keys().copied().take(3).map(address_of).collect())).await?;
        let link = publisher.publish(&self.fixture.name, &|_, _| {}).await?.link;
        self.network.set_conduct(host, Conduct::Dead);
        Ok(link)
    }

    /// A new reader whose connections stay open, as they do with a node running, and its host.
    pub fn reader(&self) -> Result<(usize, Client)> {
        let host = self.network.add_host();
        let transport = self.network.transport(host);
        Ok((host, Client::new(Home::open(self.homes.path().join(host.to_string()))?).with_transport(transport)))
    }

    pub async fn subscriber(&self, link: &Link) -> Result<(usize, Client)> {
        let (host, reader) = self.reader()?;
        reader.subscribe(link, None, &|_, _| {}).await?;
        Ok((host, reader))
    }

    pub async fn groups(&self, link: &Link) -> Result<Vec<Group>> {
        let checked = self.reader()?.1.check(&Target::Link(link.clone()), false, &|_, _| {}).await?;
        Ok(checked.groups.into_iter().map(|health| health.group).collect())
    }

    /// For each block of each group, the hosts that really have it.
    pub fn holders(&self, groups: &[Group]) -> Result<Vec<Vec<Vec<usize>>>> {
        let ids: Vec<_> = groups.iter().flat_map(Group::ids).copied().collect();
        let mut holders = vec![Vec::new(); ids.len()];
        for (&host, node) in &self.nodes {
            holders
                .iter_mut()
                .zip(node.store.holds(&ids)?)
                .filter(|(_, held)| *held)
                .for_each(|(own, _)| own.push(host));
        }
        Ok(groups.iter().map(|group| holders.drain(..group.ids().len()).collect()).collect())
    }

    /// Runs some queries as one-shot commands would, without the cache. A cost is `None` if the hits were not right.
    pub async fn search(&self, reader: &Client, targets: &[Target], queries: usize) -> Result<Vec<Option<Cost>>> {
        let mut costs = Vec::new();
        for (query, hits) in self.fixture.queries.iter().take(queries) {
            tokio::time::sleep(THINKING_TIME).await;
            let options = SearchOptions::uncached(targets);
            let mut searcher = reader.searcher(&options).await?;
            let outcome = searcher.search_metered(query, LIMIT, &options.meter, |_| {}).await;
            searcher.settle().await;
            costs.push((outcome.results.is_complete() && outcome.results.hits == *hits).then_some(outcome.cost));
        }
        Ok(costs)
    }
}

/// What a node has moved for audits and repairs, and for greetings.
fn upkeep_bytes_of(node: &SimulatedNode) -> [u64; 2] {
    let flow = |purpose| node.participant.traffic().into_iter().find(|flow| flow.purpose == purpose);
    // A node counts repair when it asks, and greetings when it answers too.
    [
        flow(Purpose::Repair).map_or(0, |flow| flow.sent_bytes + flow.received_bytes),
        flow(Purpose::Members).map_or(0, |flow| flow.sent_bytes),
    ]
}
