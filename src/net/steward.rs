//! Keeps the indexes that a node holds pieces of alive, without their keys or their publishers.
//!
//! For each index it renews the root and audits some groups. A holder audits a group by chance, in proportion to its
//! share of it. So each group is audited at a steady rate, whoever has died.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use super::membership::Greeter;
use super::mend::GroupSource;
use super::placement::COPIES;
use super::roster::Health;
use super::surplus::Surplus;
use super::survey::{Depth, GroupHealth};
use super::transport::NodeId;
use super::upkeep::{Upkeep, Visit};
use super::warrant::ListedEdition;
use crate::block::{BlockId, BlockSource};
use crate::error::Result;
use crate::root::{PublicKey, Rank};
use crate::splitfile::{CHECK_BLOCKS, Group};
use crate::store::{Deposit, Store, UploadKind};

/// However much happens, an index is looked at no more often than this.
const MIN_VISIT_INTERVAL: Duration = Duration::from_secs(20);
/// When a tenth of the members comes or goes, each group gets a tenth of this many further audits.
const AUDITS_PER_CHANGE: f64 = 16.0;
const MAX_AUDITS: f64 = 6.0;
/// A group with fewer spare blocks is mended at once, even if its holders may only be rebooting.
const DANGER_SPARE_BLOCKS: usize = CHECK_BLOCKS / 2;
pub(super) const GROUPS_PER_SURVEY: usize = 32;

/// What is known and due for one index.
#[derive(Default)]
struct Case {
    last_visit: Option<Instant>,
    next_audit: Option<Instant>,
    root: Rank,
    /// How many times each group should be audited at the next visit, by all its holders together.
    audits: f64,
    has_damage: bool,
    /// Blocks whose groups are to be audited: some that were read, and those that another node calls surplus.
    flagged: HashSet<BlockId>,
    /// Degraded groups by their first block, and when to stop waiting for their holders.
    postponed: BTreeMap<BlockId, Instant>,
    /// The groups that were degraded when last seen.
    at_risk: BTreeSet<BlockId>,
}

impl Case {
    fn is_due(&self, root: Rank) -> bool {
        let has_work = self.has_damage
            || self.audits > 0.0
            || !self.flagged.is_empty()
            || self.postponed.values().any(|due| *due <= Instant::now());
        let is_first_root = self.root == Rank::default() && root > self.root;
        self.last_visit.is_none_or(|time| {
            is_first_root || (time.elapsed() >= MIN_VISIT_INTERVAL && (has_work || root != self.root))
        })
    }
}

/// The blocks that this node claims for an index, each with whether it is sound.
type OwnPieces = HashMap<BlockId, bool>;

pub(super) struct Steward {
    upkeep: Arc<Upkeep>,
    rng: StdRng,
    cases: BTreeMap<PublicKey, Case>,
    /// The storing members that were alive at the last tick.
    members: BTreeSet<NodeId>,
}

impl Steward {
    pub fn new(upkeep: Arc<Upkeep>, seed: u64) -> Self {
        Self { upkeep, rng: StdRng::seed_from_u64(seed), cases: BTreeMap::new(), members: BTreeSet::new() }
    }

    pub fn groups_at_risk(&self) -> usize {
        self.cases.values().map(|case| case.at_risk.len()).sum()
    }

    /// Does what is due.
    pub async fn tick(&mut self) -> Result<()> {
        let upkeep = self.upkeep.clone();
        let Upkeep { server, policy, .. } = &*upkeep;
        let greeter = upkeep.greeter();
        let roots = |store: &Store| store.owners()?.into_iter().map(|owner| Ok((owner, store.rank(owner)?))).collect();
        let mut owners: BTreeMap<PublicKey, Rank> = server.with_store(roots).await?;
        let audits = self.audits_for_change(&greeter);
        let damaged = server.store.take_damaged();
        for (id, owner) in server.take_flagged() {
            // A mirror looks after the groups that are read from it, if this network's nodes have their root.
            owners.entry(owner).or_default();
            self.cases.entry(owner).or_default().flagged.insert(id);
        }
        self.cases.retain(|owner, _| owners.contains_key(owner));
        for (owner, root) in owners {
            let mut case = self.cases.remove(&owner).unwrap_or_default();
            let jittered = Instant::now() + policy.audit_interval.mul_f64(self.rng.random_range(0.5..1.5));
            if *case.next_audit.get_or_insert(jittered) <= Instant::now() {
                case.next_audit = Some(jittered);
                case.audits += 1.0;
            }
            case.audits = MAX_AUDITS.min(case.audits + audits);
            case.has_damage |= damaged.contains(&owner);
            if case.is_due(root) {
                case.root = root;
                let outcome = self.visit(&upkeep.visit(&greeter, owner), &mut case).await;
                outcome.unwrap_or_else(|error| tracing::warn!("index {owner:.8}: {error}"));
            }
            self.cases.insert(owner, case);
        }
        Ok(())
    }

    /// Newcomers are owed their share, and the dead must be made up for.
    fn audits_for_change(&mut self, greeter: &Greeter) -> f64 {
        let members = greeter.peers.roster.ids_where(|member| member.stores && member.health == Health::Alive);
        let changed = members.symmetric_difference(&self.members).count();
        let size = members.len().max(self.members.len()) + 1;
        self.members = members;
        AUDITS_PER_CHANGE * changed as f64 / size as f64
    }

    /// Renews an index's root, and audits the groups that are due, damaged here, flagged, or drawn by chance.
    async fn visit(&mut self, visit: &Visit<'_>, case: &mut Case) -> Result<()> {
        let audits = std::mem::take(&mut case.audits);
        let flagged = std::mem::take(&mut case.flagged);
        case.last_visit = Some(Instant::now());
        case.has_damage = false;
        let Some(root) = visit.renew_root().await?.root else { return Ok(()) };
        case.root = root.rank();
        let edition = self.upkeep.list(visit.placer.greeter, root).await;
        let owner = visit.placer.owner;
        let claims = visit.server.with_store(move |store| store.claims(owner)).await?;
        let own: OwnPieces = claims.into_iter().map(|claim| (claim.id, claim.is_sound)).collect();

        let firsts: HashSet<_> = edition.manifest.groups.iter().map(|group| group.ids()[0]).collect();
        case.postponed.retain(|first, _| firsts.contains(first));
        case.at_risk.retain(|first| firsts.contains(first));
        let is_flagged = |group: &Group| group.ids().iter().any(|id| flagged.contains(id));
        let mut chosen = Vec::new();
        for group in &edition.manifest.groups {
            let pieces = group.ids().iter().filter(|id| own.contains_key(id)).count();
            let share = pieces as f64 / (COPIES * group.ids().len()) as f64;
            let is_due = case.postponed.get(&group.ids()[0]).is_some_and(|due| *due <= Instant::now());
            let is_damaged = group.ids().iter().any(|id| own.get(id) == Some(&false));
            if is_due
                || is_damaged
                || is_flagged(group)
                || (pieces > 0 && self.rng.random_bool((audits * share).min(1.0)))
            {
                chosen.push(group.clone());
            }
        }
        for groups in chosen.chunks(GROUPS_PER_SURVEY) {
            let mut surplus = Surplus::default();
            for mut health in visit.placer.survey(groups, Depth::Sample).await {
                visit.add_own_pieces(&mut health, |id| own.get(id) == Some(&true));
                let Some(health) = self.audit(visit, &edition, health, &own, case).await? else { continue };
                surplus.note_own(visit, &health);
                // Two nodes that disagree must not flag a group back and forth.
                if !is_flagged(&health.group) {
                    surplus.note_others(visit, &health);
                }
            }
            surplus.shed(visit).await?;
        }
        Ok(())
    }

    /// Mends one group, unless it is lost or its holders may only be rebooting. Gives its health once it is mended.
    async fn audit(
        &self,
        visit: &Visit<'_>,
        edition: &ListedEdition,
        mut health: GroupHealth,
        own: &OwnPieces,
        case: &mut Case,
    ) -> Result<Option<GroupHealth>> {
        let first = health.group.ids()[0];
        let Some(spare) = health.spare_blocks().or_else(|| visit.server.shelf.find(first).map(|_| 0)) else {
            case.at_risk.insert(first);
            return Ok(None);
        };
        let damaged: Vec<_> = health.group.ids().iter().copied().filter(|id| own.get(id) == Some(&false)).collect();
        let replacements = visit.source_for(&health).read_blocks(&damaged).await.unwrap_or_default();
        if !replacements.is_empty() {
            let root = Some(edition.root.rank());
            let deposit = Deposit { owner: visit.placer.owner, root, kind: UploadKind::Bulk, now: visit.server.now() };
            visit.server.with_store(move |store| store.put_blocks(deposit, &replacements)).await?;
            visit.add_own_pieces(&mut health, |id| damaged.contains(id));
        }

        let reboot_delay = self.upkeep.policy.reboot_delay;
        let may_be_rebooting = visit.placer.greeter.peers.roster.has_silence_shorter_than(reboot_delay);
        let due = *case.postponed.entry(first).or_insert_with(|| Instant::now() + reboot_delay);
        if health.is_degraded() && may_be_rebooting && spare >= DANGER_SPARE_BLOCKS && Instant::now() < due {
            case.at_risk.insert(first);
            return Ok(None);
        }
        case.postponed.remove(&first);
        let mended = visit.placer.mend(edition, &visit.source_for(&health)).await;
        if mended.is_degraded() {
            case.at_risk.insert(first);
        } else {
            case.at_risk.remove(&first);
        }
        Ok(Some(mended))
    }
}

impl Visit<'_> {
    /// Counts this node among the holders of some blocks, also where it is too far from them to have been asked.
    pub(super) fn add_own_pieces(&self, health: &mut GroupHealth, is_own: impl Fn(&BlockId) -> bool) {
        let own_id = self.placer.greeter.peers.transport.local_id();
        for (id, holders) in health.group.ids().iter().zip(&mut health.holders) {
            if is_own(id) && !holders.contains(&own_id) {
                holders.push(own_id);
                holders.sort_by_key(|node| node.distance(&id.0));
            }
        }
    }

    pub(super) fn source_for<'a>(&'a self, health: &'a GroupHealth) -> GroupSource<'a> {
        let mut source = GroupSource::new(&self.placer.greeter.peers, health, &self.sources);
        source.shelf = Some(&self.server.shelf);
        source
    }
}
