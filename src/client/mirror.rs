//! Holding a whole index: from the network, or from a CAR file.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::Client;
use super::prefetch::prefetch;
use super::remote::Remote;
use crate::block::{BlockSource, MemoryBlocks};
use crate::error::{Error, Result};
use crate::home::{Copier, Name, RunFolder, Subscription};
use crate::index::Snapshot;
use crate::net::Meter;
use crate::root::{Access, Edition, Link, PublicKey, Root};
use crate::splitfile::{Listing, Manifest};
use crate::store::{PackWriter, Packs, blocking, car, files};

/// A mirror, and the edition that it holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Mirrored {
    /// Its name in this home.
    pub name: String,
    /// The edition.
    pub edition: Edition,
    /// How many data and check blocks that has.
    pub blocks: u64,
    /// Their size.
    pub bytes: u64,
    /// It has no key, so it cannot be searched.
    pub keyless: bool,
    /// Two homes have published that edition, and this is the one that everyone settles on.
    pub forked: bool,
}

impl Mirrored {
    fn of(mirror: &Subscription) -> Result<Self> {
        let state = mirror.state()?;
        let (name, blocks) = (mirror.name.to_string(), state.root.manifest().iter().map(Listing::blocks).sum());
        let (bytes, keyless) = (blocks * crate::block::BLOCK_BYTES as u64, state.link.access == Access::Verify);
        Ok(Self { name, edition: state.root.edition(), blocks, bytes, keyless, forked: false })
    }
}

impl Client {
    /// Copies an index's newest edition. The home's node then serves it, and follows its editions.
    ///
    /// Any link will do. `progress` hears how many bytes of data blocks are held, and how many there are.
    pub async fn mirror(
        &self,
        link: &Link,
        name: Option<&Name>,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Mirrored> {
        let (link, meter) = (&self.with_keys_held(link)?, Meter::default());
        let remote = Remote::find(self, link, &meter).await?;
        remote.resolve_providers().await;
        let (root, source) = (&remote.held.root, remote.source(&meter, None));
        let mirror = self.mirror_for(link, name, root, true, source.clone()).await?;
        let lock = mirror.lock_runs().await?;
        mirror.copy_runs(root, source, Copier::User, progress).await?;
        mirror.hold_whole(Some(link), root, true)?;
        drop(lock);
        remote.save_roster_in(&mirror);
        self.tell_node_to_provide().await;
        Ok(Mirrored { forked: remote.has_rival, ..Mirrored::of(&mirror)? })
    }

    /// The subscription that is to hold an edition whole.
    async fn mirror_for(
        &self,
        link: &Link,
        name: Option<&Name>,
        root: &Root,
        is_published: bool,
        source: Arc<dyn BlockSource>,
    ) -> Result<Subscription> {
        let publishers_name = match link.access {
            Access::Verify => None,
            _ => Some(Snapshot::open(root.clone(), &link.access, source.clone()).await?.name().to_owned()),
        };
        let mut mirror = self.subscription_for(link, name, publishers_name.as_deref())?;
        if !is_published && mirror.exists() && !mirror.is_mirror() {
            // A subscription must not be left on an edition that the network never had.
            let beside = format!("{:.8}-import", link.publisher);
            mirror = if name.is_none() {
                self.subscription_for(link, Some(&beside.parse()?), None)?
            } else {
                return Err(Error::NameTaken { name: mirror.name.to_string(), by: "a subscription" });
            };
        }
        Ok(mirror)
    }

    /// Ends a mirror, and frees its runs. Says whether it goes on as the subscription that it was.
    pub async fn unmirror(&self, name: &Name) -> Result<bool> {
        let mirror = self.home.subscription(name);
        if !mirror.is_mirror() && !mirror.is_unfinished() {
            return Err(Error::NoSuchName { what: "mirror", name: name.to_string() });
        }
        let _lock = mirror.lock_runs().await?;
        if mirror.state().is_ok_and(|state| state.mirror.is_none()) {
            return files::remove(&mirror.runs().0).map(|()| true);
        }
        let is_subscribed = mirror
            .state()
            .is_ok_and(|state| state.mirror.is_some_and(|mirror| mirror.is_subscribed && mirror.is_published));
        if is_subscribed {
            let held = mirror.held()?;
            let layers = match prefetch(&held.root, &held.link.access, held.blocks.clone(), &|_, _| {}).await {
                Ok((_, layers)) => layers,
                // The subscription reads from the network what the mirror has lost.
                Err(Error::Missing(_)) => MemoryBlocks::default(),
                Err(error) => return Err(error),
            };
            mirror.keep_only(held, &layers)?;
        } else {
            mirror.remove()?;
        }
        self.tell_node_to_provide().await;
        Ok(is_subscribed)
    }

    /// The mirror with this index's newest edition, if that is `at_least` so new.
    pub(super) fn mirror_of(&self, publisher: PublicKey, at_least: Edition) -> Result<Option<Subscription>> {
        let edition = |same: &Subscription| {
            same.state().ok().filter(|state| state.mirror.is_some()).map(|state| state.root.edition())
        };
        Ok(self
            .home
            .mirrors()?
            .into_iter()
            .filter(|mirror| mirror.is_to(publisher) && edition(mirror) >= Some(at_least))
            .max_by_key(edition))
    }

    /// Makes a mirror of the edition in a CAR file, if all of it is there and sound. A link brings its keys later.
    pub async fn import(
        &self,
        path: &Path,
        name: Option<&Name>,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Mirrored> {
        let scratch = self.home.scratch()?;
        let pack_path = scratch.path().join("import.pack");
        let mut pack = PackWriter::new(scratch.path())?;
        let file = path.to_owned();
        let (pack, (root, is_published)) =
            blocking(move || car::read(&file, &mut pack).map(|read| (pack, read))).await?;
        pack.commit(&pack_path)?;
        let blocks = Arc::new(Packs::open([pack_path])?);
        if !Manifest::read(root.manifest(), &*blocks)
            .await
            .is_ok_and(|manifest| manifest.ids().all(|id| blocks.lists(id)))
        {
            return Err(Error::BadCar {
                path: path.to_owned(),
                why: "some of the index's blocks are missing".to_owned(),
            });
        }
        let held: Vec<_> =
            self.subscriptions_to(root.publisher())?.iter().filter_map(|same| same.state().ok()).collect();
        if let Some(newer) = held.iter().find(|state| state.root.edition() > root.edition()) {
            return Err(Error::OlderImport { found: root.edition(), held: newer.root.edition() });
        } else if held.iter().any(|state| state.root.rank() > root.rank()) {
            return Err(Error::TwoRoots(root.edition()));
        }
        let keyless = Link {
            publisher: root.publisher(),
            access: Access::Verify,
            min_edition: root.edition(),
            addresses: Vec::new(),
        };
        let link = self.with_keys_held(held.first().map_or(&keyless, |state| &state.link))?;
        let mirror = self.mirror_for(&link, name, &root, is_published, blocks.clone()).await?;
        // The runs are made apart from the mirror, so that an import that is interrupted leaves none of them.
        let staged = RunFolder(scratch.path().join("runs"));
        staged.copy(root.manifest(), blocks, Copier::User, progress).await?;
        let lock = mirror.lock_runs().await?;
        for listing in root.manifest().iter().filter(|listing| staged.pack_path(listing).exists()) {
            files::move_to(&staged.pack_path(listing), &mirror.runs().pack_path(listing))?;
        }
        mirror.hold_whole(Some(&link), &root, is_published)?;
        drop(lock);
        self.tell_node_to_provide().await;
        Mirrored::of(&mirror)
    }
}
