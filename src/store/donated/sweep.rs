//! Brings an index's claims in line with its newest root, and frees those that have expired.

use std::collections::BTreeMap;
use std::time::Duration;

use super::tables::{ClaimRow, Standing, awaited_root};
use super::{Claim, Store};
use crate::block::BlockId;
use crate::error::Result;
use crate::root::{PublicKey, Rank};

/// The grace period of an index that supersedes more than its own size, as a busy watcher does. A search that began on
/// such an edition has this long to end.
const CHURN_GRACE: Duration = Duration::from_secs(5);

/// What a sweep goes by.
pub(crate) struct SweepRules<'a> {
    /// The root that lists the blocks, or the lowest rank if there is none.
    pub root: Rank,
    pub is_listed: &'a dyn Fn(BlockId) -> bool,
    /// How long superseded pieces are kept.
    pub grace: Duration,
    /// How long pending pieces are kept.
    pub lease: Duration,
    /// Whether the network has just confirmed that it has no newer root. Without that, no lease ends.
    pub is_root_confirmed: bool,
    /// In Unix seconds.
    pub now: u64,
}

/// What a sweep has left for later.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Swept {
    /// How long it is until more will expire.
    pub next_expiry: Option<Duration>,
    /// Some pending pieces are past their lease, and wait for the root to be confirmed.
    pub has_overdue_leases: bool,
}

impl SweepRules<'_> {
    /// What a claim's row should be, before anything expires.
    fn row_for(&self, claim: &Claim) -> ClaimRow {
        let standing = match (claim.row.standing, claim.awaited) {
            _ if (self.is_listed)(claim.id) => Standing::Live,
            (_, Some(awaited)) if awaited > self.root => Standing::Pending,
            (Standing::Pending, None) => Standing::Pending,
            _ => Standing::Superseded,
        };
        // A time in the future was written under a wrong clock.
        let since = if standing == claim.row.standing { claim.row.since.min(self.now) } else { self.now };
        ClaimRow { standing, since }
    }
}

/// Claims that were superseded before this time get only [`CHURN_GRACE`]. The latest get the whole grace period, and
/// earlier ones as far as they are no more than the live ones.
fn churn_horizon(rows: &[ClaimRow]) -> u64 {
    let mut allowance = rows.iter().filter(|row| row.standing == Standing::Live).count();
    let mut by_time: BTreeMap<u64, usize> = BTreeMap::new();
    for row in rows.iter().filter(|row| row.standing == Standing::Superseded) {
        *by_time.entry(row.since).or_default() += 1;
    }
    for (&since, &count) in by_time.iter().rev().skip(1) {
        match allowance.checked_sub(count) {
            Some(left) => allowance = left,
            None => return since + 1,
        }
    }
    0
}

impl Store {
    pub(crate) fn sweep(&self, owner: PublicKey, rules: &SweepRules) -> Result<Swept> {
        let claims = self.claims(owner)?;
        let rows: Vec<_> = claims.iter().map(|claim| rules.row_for(claim)).collect();
        let horizon = churn_horizon(&rows);
        let mut swept = Swept::default();
        // Each with its new row, or `None` to free it.
        let mut changes: Vec<(&Claim, Option<ClaimRow>)> = Vec::new();
        for (claim, row) in claims.iter().zip(rows) {
            let lifetime = match row.standing {
                Standing::Live => None,
                Standing::Pending => Some(rules.lease),
                Standing::Superseded if row.since < horizon => Some(rules.grace.min(CHURN_GRACE)),
                Standing::Superseded => Some(rules.grace),
            };
            match lifetime.map(|lifetime| lifetime.saturating_sub(Duration::from_secs(rules.now - row.since))) {
                Some(Duration::ZERO) if row.standing == Standing::Pending && !rules.is_root_confirmed => {
                    swept.has_overdue_leases = true;
                }
                Some(Duration::ZERO) => {
                    changes.push((claim, None));
                    continue;
                }
                Some(left) => swept.next_expiry = Some(swept.next_expiry.map_or(left, |next| next.min(left))),
                None => {}
            }
            if row != claim.row || claim.awaited.is_some_and(|awaited| awaited <= rules.root) {
                changes.push((claim, Some(row)));
            }
        }
        if !changes.is_empty() {
            self.apply(owner, &changes, rules.root)?;
        }
        Ok(swept)
    }

    fn apply(&self, owner: PublicKey, changes: &[(&Claim, Option<ClaimRow>)], root: Rank) -> Result<()> {
        let _turn = self.writing.lock();
        self.write(|tables| {
            for &(claim, row) in changes {
                let was_claimed_afresh = tables.claim(owner, claim.id)? != Some(claim.row)
                    || awaited_root(&tables.awaited, owner, claim.id)? != claim.awaited;
                match row {
                    _ if was_claimed_afresh => {}
                    Some(row) => {
                        tables.set_claim(owner, claim.id, row)?;
                        tables.set_awaited(owner, claim.id, claim.awaited.filter(|awaited| *awaited > root))?;
                    }
                    None => tables.release(owner, claim.id)?,
                }
            }
            Ok(())
        })
    }

    /// The indexes whose root has changed since they were last swept, each with that root.
    pub(crate) fn unswept(&self) -> BTreeMap<PublicKey, Rank> {
        self.unswept.lock().clone()
    }

    /// Notes that an index's claims are in line with this root.
    pub(crate) fn note_swept(&self, owner: PublicKey, root: Rank) {
        let mut unswept = self.unswept.lock();
        if unswept.get(&owner).is_some_and(|newest| *newest <= root) {
            unswept.remove(&owner);
        }
    }
}
