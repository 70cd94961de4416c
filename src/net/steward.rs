//! Keeps the indexes that a node holds pieces of alive, without their keys or their publishers.
//!
//! For each index it renews the root, frees what that no longer lists, and audits some groups. A holder audits a group
//! by chance, in proportion to its share of it. So each group is audited at a steady rate, whoever has died.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use super::fetch::network_source;
use super::membership::Greeter;
use super::mend::{GroupHealth, GroupSource, survey};
use super::participant::Policy;
use super::placement::{COPIES, NEIGHBOURHOOD};
use super::placer::Placer;
use super::roster::{Health, Member};
use super::server::Server;
use super::transport::{NodeId, Transport};
use super::wire::{Request, Response};
use crate::address::Address;
use crate::block::{BlockId, BlockSource, Keeper, MemoryBlocks};
use crate::error::{Error, Result};
use crate::root::{Edition, PublicKey, Root};
use crate::splitfile::{CHECK_BLOCKS, Group, Manifest};
use crate::store::{Claim, Expiry, Store};

/// However much happens, an index is looked at no more often than this.
const MIN_VISIT_INTERVAL: Duration = Duration::from_secs(20);
/// When a share of the members comes or goes, each group is audited this many times that share more, up to the most.
const AUDITS_PER_CHANGE: f64 = 16.0;
const MAX_AUDITS: f64 = 6.0;
/// A group with fewer spare blocks is mended at once, even if its holders may only be rebooting.
const DANGER_SPARE_BLOCKS: usize = CHECK_BLOCKS / 2;
/// The grace period of a store that is over half full. A watched index can supersede a group every second.
const CROWDED_GRACE: Duration = Duration::from_secs(120);
const GROUPS_PER_SURVEY: usize = 32;
/// The blocks of manifests that stay in memory between visits: 16 MiB, which lists 8 GiB.
const KEPT_MANIFEST_BLOCKS: usize = 512;
/// A member that has been silent for longer has gone, and no longer counts towards the network's size.
const SILENCE_COUNTS_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// What is known and due for one index.
#[derive(Default)]
struct Case {
    last_visit: Option<Instant>,
    next_audit: Option<Instant>,
    next_expiry: Option<Instant>,
    edition: Edition,
    /// How many times each group should be audited at the next visit, by all its holders together.
    audits: f64,
    has_news: bool,
    /// Blocks that were read, whose groups get a sample fetched.
    sampled: Vec<BlockId>,
    /// Degraded groups by their first block, and when to stop waiting for their holders.
    postponed: BTreeMap<BlockId, Instant>,
    /// The groups that were degraded when last seen.
    at_risk: BTreeSet<BlockId>,
    manifest_blocks: MemoryBlocks,
}

impl Case {
    fn is_due(&self, edition: Edition) -> bool {
        let has_work = self.has_news
            || self.audits > 0.0
            || !self.sampled.is_empty()
            || self.postponed.values().chain(&self.next_expiry).any(|due| *due <= Instant::now());
        let is_first_root = self.edition == Edition(0) && edition > self.edition;
        self.last_visit.is_none_or(|time| {
            is_first_root || (time.elapsed() >= MIN_VISIT_INTERVAL && (has_work || edition != self.edition))
        })
    }
}

pub(super) struct Steward {
    server: Arc<Server>,
    transport: Arc<dyn Transport>,
    own_address: Address,
    policy: Policy,
    rng: StdRng,
    cases: BTreeMap<PublicKey, Case>,
    /// The storing members that were alive at the last tick.
    members: BTreeSet<NodeId>,
    scrubbed: Option<BlockId>,
    /// Blocks that are due to be scrubbed. A small store's share of a tick is less than one.
    scrub_due: f64,
}

/// What one visit to an index works with.
struct Visit<'a> {
    server: &'a Server,
    greeter: &'a Greeter,
    owner: PublicKey,
    /// The nodes that may be read from. This node is one, even while it leaves.
    sources: Vec<Member>,
    placer: Placer<'a>,
}

impl Steward {
    pub fn new(
        server: Arc<Server>,
        transport: Arc<dyn Transport>,
        own_address: Address,
        policy: Policy,
        seed: u64,
    ) -> Self {
        let (cases, members) = Default::default();
        Self {
            server,
            transport,
            own_address,
            policy,
            rng: StdRng::seed_from_u64(seed),
            cases,
            members,
            scrubbed: None,
            scrub_due: 0.0,
        }
    }

    pub fn groups_at_risk(&self) -> usize {
        self.cases.values().map(|case| case.at_risk.len()).sum()
    }

    fn greeter(&self) -> Greeter {
        let mut greeter = self.server.greeter();
        greeter.peers.transport = self.transport.clone();
        greeter
    }

    /// Does what is due.
    pub async fn tick(&mut self) -> Result<()> {
        self.scrub().await?;
        let (greeter, now) = (self.greeter(), Instant::now());
        let editions = |store: &Store| {
            store
                .owners()?
                .into_iter()
                .map(|owner| Ok((owner, store.edition(owner)?)))
                .collect::<Result<BTreeMap<_, _>>>()
        };
        let (mut owners, audits) = (self.server.with_store(editions).await?, self.audits_for_change(&greeter));
        let (damaged, sampled) = (self.server.store.take_damaged(), self.server.take_sampled());
        // A mirror looks after the groups that are read from it, if this network's nodes have their root.
        sampled.values().for_each(|&owner| _ = owners.entry(owner).or_default());
        self.cases.retain(|owner, _| owners.contains_key(owner));
        for (owner, edition) in owners {
            let mut case = self.cases.remove(&owner).unwrap_or_default();
            let jittered = now + self.policy.audit_interval.mul_f64(self.rng.random_range(0.5..1.5));
            if *case.next_audit.get_or_insert(jittered) <= now {
                (case.next_audit, case.audits) = (Some(jittered), case.audits + 1.0);
            }
            (case.audits, case.has_news) =
                (MAX_AUDITS.min(case.audits + audits), case.has_news || damaged.contains(&owner));
            case.sampled.extend(sampled.iter().filter(|(_, own)| **own == owner).map(|(id, _)| id));
            if case.is_due(edition) {
                case.edition = edition;
                self.visit(&greeter, owner, &mut case)
                    .await
                    .unwrap_or_else(|error| tracing::warn!("index {owner:.8}: {error}"));
            }
            self.cases.insert(owner, case);
        }
        Ok(())
    }

    async fn scrub(&mut self) -> Result<()> {
        let blocks = self.server.with_store(Store::usage).await?.blocks;
        self.scrub_due += blocks as f64 * self.policy.tick.div_duration_f64(self.policy.scrub_interval).min(1.0);
        let (after, count) = (self.scrubbed, self.scrub_due as usize);
        if count > 0 {
            self.scrub_due = self.scrub_due.fract();
            self.scrubbed = self.server.with_store(move |store| store.scrub(after, count)).await?;
        }
        Ok(())
    }

    /// Newcomers are owed their share, and the dead must be made up for.
    fn audits_for_change(&mut self, greeter: &Greeter) -> f64 {
        let members = greeter.peers.roster.ids_where(|member| member.stores && member.health == Health::Alive);
        let (changed, size) =
            (members.symmetric_difference(&self.members).count(), members.len().max(self.members.len()) + 1);
        self.members = members;
        AUDITS_PER_CHANGE * changed as f64 / size as f64
    }

    fn start_visit<'a>(server: &'a Server, greeter: &'a Greeter, own_address: &Address, owner: PublicKey) -> Visit<'a> {
        let mut sources = greeter.peers.roster.members();
        sources.retain(|member| member.stores && member.proven && member.is_trusted());
        let stores = greeter.listening.as_ref().is_some_and(|own| own.stores);
        sources.push(Member::untried(greeter.peers.transport.local_id(), own_address.clone(), stores));
        Visit { server, greeter, owner, placer: Placer::new(greeter, owner, sources.clone()), sources }
    }

    async fn visit(&mut self, greeter: &Greeter, owner: PublicKey, case: &mut Case) -> Result<()> {
        let server = self.server.clone();
        let (visit, now) = (Self::start_visit(&server, greeter, &self.own_address, owner), Instant::now());
        let (audits, sampled) = (std::mem::take(&mut case.audits), std::mem::take(&mut case.sampled));
        (case.last_visit, case.next_expiry, case.has_news) = (Some(now), None, false);
        let (root, is_confirmed) = visit.renew_root().await?;
        case.edition = root.as_ref().map(Root::edition).unwrap_or_default();
        let kept_elsewhere: usize = self.cases.values().map(|other| other.manifest_blocks.0.len()).sum();
        let groups = visit.groups(root.as_ref(), &mut case.manifest_blocks).await?;
        if kept_elsewhere + case.manifest_blocks.0.len() > KEPT_MANIFEST_BLOCKS {
            case.manifest_blocks = MemoryBlocks::default();
        }
        // A root that is out of reach is never a reason to delete.
        let usage = server.with_store(Store::usage).await?;
        let grace = if usage.used_bytes > usage.quota_bytes / 2 {
            self.policy.grace.min(CROWDED_GRACE)
        } else {
            self.policy.grace
        };
        let expiry = Expiry { pending: is_confirmed.then_some(self.policy.lease), superseded: grace };
        let (own, time_left) = visit.sweep(&groups, expiry).await?;
        case.next_expiry = time_left.map(|time| now + time);

        let firsts: HashSet<_> = groups.iter().map(|group| group.ids()[0]).collect();
        case.postponed.retain(|first, _| firsts.contains(first));
        case.at_risk.retain(|first| firsts.contains(first));
        let mut chosen = Vec::new();
        for group in groups {
            let share = group.ids().iter().filter(|id| own.contains_key(id)).count() as f64
                / (COPIES * group.ids().len()) as f64;
            let is_due = case.postponed.get(&group.ids()[0]).is_some_and(|due| *due <= now);
            let is_touched = group.ids().iter().any(|id| own.get(id) == Some(&false) || sampled.contains(id));
            if is_due || is_touched || (share > 0.0 && self.rng.random_bool((audits * share).min(1.0))) {
                chosen.push(group);
            }
        }
        for groups in chosen.chunks(GROUPS_PER_SURVEY) {
            for mut health in survey(&greeter.peers, &visit.sources, groups).await {
                if health.group.ids().iter().any(|id| sampled.contains(id)) {
                    self.fetch_samples(&visit, &mut health).await;
                }
                self.audit(&visit, &health, &own, case).await?;
            }
        }
        Ok(())
    }

    /// Fetches a check block and one more block, since a node may say that it holds what it cannot give.
    async fn fetch_samples(&mut self, visit: &Visit<'_>, health: &mut GroupHealth) {
        let (data, all) = (health.group.data().len(), health.group.ids().len());
        for place in [self.rng.random_range(data..all), self.rng.random_range(0..all)] {
            if GroupSource::new(&visit.greeter.peers, health, &visit.sources).fetch(place).await.is_none() {
                health.holders[place].clear();
            }
        }
    }

    async fn audit(
        &self,
        visit: &Visit<'_>,
        health: &GroupHealth,
        own: &HashMap<BlockId, bool>,
        case: &mut Case,
    ) -> Result<()> {
        let (first, mut source) =
            (health.group.ids()[0], GroupSource::new(&visit.greeter.peers, health, &visit.sources));
        source.shelf = Some(&visit.server.shelf);
        let Some(spare) = health.spare_blocks().or_else(|| visit.server.shelf.find(first).map(|_| 0)) else {
            case.at_risk.insert(first);
            return Ok(());
        };
        let damaged: Vec<_> = health.group.ids().iter().copied().filter(|id| own.get(id) == Some(&false)).collect();
        if !damaged.is_empty()
            && let Ok(blocks) = source.read_blocks(&damaged).await
        {
            let (owner, now) = (visit.owner, self.server.now());
            return self.server.with_store(move |store| store.put_blocks(owner, &blocks, now)).await.map(drop);
        }
        let may_be_rebooting = visit.greeter.peers.roster.has_silence_shorter_than(self.policy.reboot_delay);
        let due = *case.postponed.entry(first).or_insert_with(|| Instant::now() + self.policy.reboot_delay);
        let is_degraded = if health.is_degraded()
            && may_be_rebooting
            && spare >= DANGER_SPARE_BLOCKS
            && Instant::now() < due
        {
            true
        } else {
            case.postponed.remove(&first);
            visit.placer.mend(&source).await.map_or(true, |mended| mended.is_some_and(|health| health.is_degraded()))
        };
        _ = if is_degraded { case.at_risk.insert(first) } else { case.at_risk.remove(&first) };
        Ok(())
    }

    /// Puts every live piece that this node holds on the others. The node must have stopped storing.
    pub async fn hand_over(&mut self) -> Result<()> {
        let (server, greeter) = (self.server.clone(), self.greeter());
        for owner in server.with_store(Store::owners).await? {
            let visit = Self::start_visit(&server, &greeter, &self.own_address, owner);
            let mut groups = visit.groups(visit.renew_root().await?.0.as_ref(), &mut MemoryBlocks::default()).await?;
            let own: HashSet<_> =
                server.with_store(move |store| store.claims(owner)).await?.iter().map(|claim| claim.id).collect();
            groups.retain(|group| group.ids().iter().any(|id| own.contains(id)));
            for groups in groups.chunks(GROUPS_PER_SURVEY) {
                for mut health in survey(&greeter.peers, &visit.placer.nodes, groups).await {
                    let held_here =
                        health.group.ids().iter().map(|id| own.contains(id).then(|| self.transport.local_id()));
                    health.holders.iter_mut().zip(held_here).for_each(|(holders, here)| holders.extend(here));
                    let mended = visit.placer.mend(&GroupSource::new(&greeter.peers, &health, &visit.sources)).await?;
                    if visit.placer.live_nodes().is_empty()
                        || mended.is_some_and(|mended| mended.holders.iter().any(Vec::is_empty))
                    {
                        return Err(Error::NoHeir);
                    }
                }
            }
        }
        Ok(())
    }
}

impl Visit<'_> {
    /// Takes the newest root from the closest nodes, and gives it to those that lack it. Also says whether most of
    /// the closest answered, so that no newer one is likely to exist.
    async fn renew_root(&self) -> Result<(Option<Root>, bool)> {
        let (owner, closest) = (self.owner, &self.placer.nodes[..self.placer.nodes.len().min(NEIGHBOURHOOD)]);
        let held = self.server.with_store(move |store| store.root(owner, Edition(0))).await?;
        let mut root = held.and_then(|bytes| Root::verify_from(owner, bytes).ok());
        let request = Request::Edition(owner);
        let read_edition = |response| if let Response::Edition(edition) = response { Some(edition) } else { None };
        let editions =
            join_all(closest.iter().map(|node| self.placer.ask(node, &request, read_edition)).collect::<Vec<_>>())
                .await;
        for (node, &edition) in closest.iter().zip(&editions) {
            let held = root.as_ref().map(Root::edition).unwrap_or_default();
            if edition > Some(held)
                && let Some(newer) = self.placer.fetch_root(node, held).await.filter(|newer| newer.edition() > held)
            {
                self.server.put_root(newer.clone()).await?;
                root = Some(newer);
            }
        }
        if let Some(root) = &root {
            let behind = closest
                .iter()
                .zip(&editions)
                .filter(|(_, edition)| edition.is_some_and(|edition| edition < root.edition()));
            self.placer.place_root(root, behind.map(|(node, _)| node).collect()).await;
        }
        // The silent count too, or a node that is cut off would take itself for the whole network.
        let roster = self.greeter.peers.roster.holders_by_distance(&owner.0);
        let silent =
            roster.iter().take(NEIGHBOURHOOD).filter(|member| member.has_been_silent_under(SILENCE_COUNTS_FOR)).count();
        let is_newest =
            editions.iter().all(|edition| *edition <= Some(root.as_ref().map(Root::edition).unwrap_or_default()));
        Ok((root, is_newest && 2 * editions.iter().flatten().count() > closest.len() + silent))
    }

    /// The groups that a root lists. The manifest's blocks are taken from `kept` where they are there, and left in it.
    async fn groups(&self, root: Option<&Root>, kept: &mut MemoryBlocks) -> Result<Vec<Group>> {
        let Some(root) = root else { return Ok(Vec::new()) };
        let held: Arc<dyn BlockSource> = Arc::new(crate::block::Fallback(vec![
            Arc::new(kept.clone()),
            self.server.shelf.clone(),
            self.server.store.clone(),
        ]));
        let keeper = Keeper::new(network_source(&self.greeter.peers, root, &[], &held));
        let manifest = Manifest::read(root.manifest(), &keeper).await?;
        *kept = keeper.kept();
        Ok(manifest.groups)
    }

    /// Frees what has expired, and gives the blocks that are claimed here with whether each is sound,
    /// and how long it is until more will expire.
    async fn sweep(&self, groups: &[Group], expiry: Expiry) -> Result<(HashMap<BlockId, bool>, Option<Duration>)> {
        let (owner, now, listed) =
            (self.owner, self.server.now(), groups.iter().flat_map(Group::ids).copied().collect::<HashSet<_>>());
        let sweep = move |store: &Store| {
            let claims = store.claims(owner)?;
            let time_left = store.sweep(owner, &claims, |id| listed.contains(&id), &expiry, now)?;
            Ok((claims.into_iter().map(|Claim { id, is_sound, .. }| (id, is_sound)).collect(), time_left))
        };
        self.server.with_store(sweep).await
    }
}
