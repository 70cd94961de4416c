//! An index as plain blocks, for which no key is needed: their ids, their providers, and a CAR file of them.

use std::path::Path;
use std::sync::Arc;

use super::remote::Remote;
use super::{Client, Target};
use crate::block::{BlockId, BlockSource};
use crate::error::{Error, Result};
use crate::net::{Meter, Roster, list_members};
use crate::providers::{self, Provider};
use crate::root::{PublicKey, Root};
use crate::splitfile::{Group, Listing, Manifest, RunId, copy_run};
use crate::store::{Yielding, blocking, car};

impl Client {
    /// The edition that is held under a name or that a link leads to, its blocks, and whether it has been published.
    async fn edition_of(&self, target: &Target) -> Result<(Root, Arc<dyn BlockSource>, bool)> {
        let meter = Meter::default();
        let remote = match target {
            Target::Link(link) => Remote::open(self, link, &meter).await?,
            Target::Name(name) if self.home.subscription(name).exists() => {
                Remote::resume(self, &self.home.subscription(name)).await?
            }
            Target::Name(name) => {
                let (index, own) = (self.home.index(name), self.home.index(name));
                let (root, blocks) = blocking(move || own.edition_to_send()).await?;
                let is_published = index.sent()?.placed.is_some_and(|placed| placed.hash() == root.hash());
                return Ok((root, blocks, is_published));
            }
        };
        Ok((remote.held.root.clone(), remote.source(&meter, None), remote.is_published()))
    }

    /// The groups of each of an index's runs.
    pub async fn blocks(&self, target: &Target) -> Result<Vec<(RunId, Vec<Group>)>> {
        let ((root, source, _), mut runs) = (self.edition_of(target).await?, Vec::new());
        for listing in root.manifest() {
            runs.push((listing.id(), Manifest::read(std::slice::from_ref(listing), &*source).await?.groups));
        }
        Ok(runs)
    }

    /// Writes an index to a CAR file, without its keys. Gives how many data and check blocks that has.
    ///
    /// `progress` hears how many bytes of data blocks are written, and how many there are.
    pub async fn export(&self, target: &Target, path: &Path, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<u64> {
        self.write_car(target, path, progress).await.map_err(|error| match target {
            Target::Name(name) if self.home.subscription(name).is_mirror() => {
                self.home.subscription(name).explain_damage(error)
            }
            Target::Name(name) if self.home.index(name).exists() => self.home.index(name).explain_damage(error),
            _ => error,
        })
    }

    async fn write_car(&self, target: &Target, path: &Path, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<u64> {
        let (root, source, is_published) = self.edition_of(target).await?;
        let (total, mut done) = (root.manifest().iter().map(Listing::data_bytes).sum(), 0);
        let source = Yielding(source);
        let mut export = car::Export::start(path, &root, is_published)?;
        for listing in root.manifest() {
            export = copy_run(listing, &source, export, &|bytes| progress(done + bytes, total)).await?;
            done += listing.data_bytes();
        }
        let blocks = export.blocks;
        export.finish().map(|()| blocks)
    }

    /// Who provides a block, by the indexers of the home's network and its subscriptions', or else by their members.
    pub async fn providers(&self, id: BlockId) -> Result<Vec<Provider>> {
        let own = self.invite().await.map(|invitation| invitation.addresses).unwrap_or_default();
        let subscribed =
            self.home.subscriptions()?.into_iter().flat_map(|subscription| subscription.roster().0.members());
        let peers = self.peers(Roster::new(subscribed.collect()), &Meter::default()).await;
        let addresses = [&self.extra_peers[..], &own].concat();
        if addresses.is_empty() && peers.roster.members().is_empty() {
            return Err(Error::NoNetwork);
        }
        // Any node lists the members when it is asked for a root, whether or not it has that.
        list_members(&peers, PublicKey(id.0), &addresses).await;
        providers::find(&peers, &[id]).await.ok_or_else(|| Error::Unreachable("no indexer or member did".to_owned()))
    }
}
