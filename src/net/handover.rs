//! Hands a leaving node's pieces to the others.

use std::collections::HashSet;

use super::steward::GROUPS_PER_SURVEY;
use super::survey::{Depth, GroupHealth};
use super::upkeep::{Upkeep, Visit};
use crate::error::{Error, Result};
use crate::store::Store;

impl Upkeep {
    /// Succeeds once other nodes hold each root that is here, and have proved each piece that those list. This node
    /// must have stopped storing.
    pub async fn hand_over(&self) -> Result<()> {
        let greeter = self.greeter();
        for owner in self.server.with_store(Store::owners).await? {
            self.hand_over_index(&self.visit(&greeter, owner)).await?;
        }
        Ok(())
    }

    async fn hand_over_index(&self, visit: &Visit<'_>) -> Result<()> {
        let renewed = visit.renew_root().await?;
        let Some(root) = renewed.root else { return Ok(()) };
        let edition = self.list(visit.placer.greeter, root).await;
        if renewed.other_holders == 0 || edition.manifest.unreachable_groups > 0 {
            return Err(Error::NoHeir);
        }
        let owner = visit.placer.owner;
        let claims = self.server.with_store(move |store| store.claims(owner)).await?;
        let own: HashSet<_> = claims.iter().filter(|claim| claim.is_sound).map(|claim| claim.id).collect();
        let mut groups = edition.manifest.groups.clone();
        groups.retain(|group| group.ids().iter().any(|id| own.contains(id)));
        for groups in groups.chunks(GROUPS_PER_SURVEY) {
            for mut health in visit.placer.survey(groups, Depth::Every).await {
                visit.add_own_pieces(&mut health, |id| own.contains(id));
                visit.placer.mend(&edition, &visit.source_for(&health)).await;
            }
            let unheld_in = |health: GroupHealth| {
                let blocks = health.group.ids().iter().zip(&health.holders);
                blocks
                    .filter(|(id, holders)| holders.is_empty() && own.contains(id))
                    .map(|(&id, _)| id)
                    .collect::<Vec<_>>()
            };
            let unproved: Vec<_> =
                visit.placer.survey(groups, Depth::Every).await.into_iter().flat_map(unheld_in).collect();
            // A piece that has turned out to be damaged is no loss.
            if self.server.with_store(move |store| store.holds(&unproved)).await?.contains(&true) {
                return Err(Error::NoHeir);
            }
        }
        Ok(())
    }
}
