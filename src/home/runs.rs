//! A folder of whole runs, a pack each, as publishers and mirrors keep them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::verified::Scrutiny;
use crate::block::{BLOCK_BYTES, BlockSource, Fallback};
use crate::error::{AtPath, Error, Result};
use crate::index::{ListedRun, RunBuilder, RunStore};
use crate::root::Root;
use crate::splitfile::{Listing, Recovering, copy_run};
use crate::store::{PackWriter, Packs, Shelved, Yielding, blocking, files};

/// A copy that nobody asked for leaves a tenth of the disk free, or this much if that is less.
const MAX_DISK_RESERVE: u64 = 2 << 30;

/// Where a new run may be kept.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Storage {
    Blocks,
    InlineIfSmall,
}

/// Who wants runs copied.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Copier {
    /// A user, who may fill the disk. The packs that are here are all verified.
    User,
    /// A node that follows a mirror's editions.
    Follower,
}

#[derive(Clone)]
pub(crate) struct RunFolder(pub PathBuf);

/// Whether an error comes of a pack that is damaged or gone.
pub(crate) fn is_pack_damage(error: &Error) -> bool {
    let is_pack = |path: &Path| path.extension().is_some_and(|extension| extension == "pack");
    matches!(error, Error::Missing(_)) || error.lost_file().is_some_and(is_pack)
}

/// How many bytes a copy may take of a disk.
fn usable_bytes(free: u64, total: u64, copier: Copier) -> u64 {
    match copier {
        Copier::User => free,
        Copier::Follower => free.saturating_sub(MAX_DISK_RESERVE.min(total / 10)),
    }
}

impl RunFolder {
    pub fn pack_path(&self, listing: &Listing) -> PathBuf {
        self.0.join(format!("{}.pack", listing.id()))
    }

    fn packs(&self, manifest: &[Listing]) -> Result<Arc<Packs>> {
        Packs::open(manifest.iter().map(|listing| self.pack_path(listing))).map(Arc::new)
    }

    /// The check blocks mend a damaged disk as they would a damaged network.
    pub fn blocks(&self, manifest: &[Listing]) -> Result<Arc<dyn BlockSource>> {
        Ok(Arc::new(Recovering::new(self.packs(manifest)?, manifest)))
    }

    /// As [`Self::blocks`], without the packs that cannot be opened.
    pub fn blocks_at_hand(&self, manifest: &[Listing]) -> Arc<dyn BlockSource> {
        let packs = manifest.iter().filter_map(|listing| self.packs(std::slice::from_ref(listing)).ok());
        Arc::new(Recovering::new(Arc::new(Fallback(packs.map(|pack| pack as _).collect())), manifest))
    }

    /// Finishes a run, and keeps it. Gives `None` if it has no document.
    pub fn keep(&self, builder: RunBuilder<PackWriter>, storage: Storage) -> Result<Option<ListedRun>> {
        let Some((mut run, listing, pack)) = builder.finish()? else { return Ok(None) };
        if storage == Storage::InlineIfSmall {
            run.inline = run.inline_leaves(|id| pack.block(id));
        }
        if run.inline.is_some() {
            return Ok(Some(ListedRun { run, listing: None }));
        }
        self.keep_run(&listing, pack)?;
        Ok(Some(ListedRun { run, listing: Some(listing) }))
    }

    /// Those of an edition's runs that are here.
    pub fn shelve(&self, root: Root) -> Result<Shelved> {
        let runs: Vec<_> = root.manifest().iter().filter(|run| self.pack_path(run).exists()).cloned().collect();
        Ok(Shelved { packs: self.packs(&runs)?, runs, root })
    }

    /// Removes all but the packs of these runs.
    pub fn keep_only<'a>(&self, runs: impl IntoIterator<Item = &'a Listing>) -> Result<()> {
        let packs: Vec<_> = runs.into_iter().map(|listing| self.pack_path(listing)).collect();
        files::remove_others(&self.0, &packs)
    }

    /// Whether it holds anything but the packs of these runs.
    pub fn has_others(&self, runs: &[Listing]) -> Result<bool> {
        let packs: Vec<_> = runs.iter().map(|listing| self.pack_path(listing)).collect();
        Ok(files::entries(&self.0)?.iter().any(|path| !packs.contains(path)))
    }

    /// Fetches the runs that are not here, and mends those that are damaged. `progress` hears how many bytes of data
    /// blocks are here, and how many there are.
    pub async fn copy(
        &self,
        manifest: &[Listing],
        source: Arc<dyn BlockSource>,
        copier: Copier,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<()> {
        let (folder, runs) = (self.clone(), manifest.to_vec());
        let scrutiny = if copier == Copier::User { Scrutiny::All } else { Scrutiny::Suspect };
        let lacking = blocking(move || folder.unsound(&runs, scrutiny)).await;
        self.ensure_room(&lacking, copier)?;
        let total: u64 = manifest.iter().map(Listing::data_bytes).sum();
        let mut done = total - lacking.iter().map(Listing::data_bytes).sum::<u64>();
        for listing in &lacking {
            let (folder, run) = (self.clone(), listing.clone());
            let salvaged = blocking(move || folder.salvage(&run)).await;
            let source = Yielding(Arc::new(Fallback(salvaged.into_iter().chain([source.clone()]).collect())));
            let pack = copy_run(listing, &source, self.start_run()?, &|bytes| progress(done + bytes, total)).await?;
            self.keep_run(listing, pack)?;
            done += listing.data_bytes();
        }
        Ok(())
    }

    /// What can still be read or rebuilt from a damaged pack. `None` if there is no such file.
    fn salvage(&self, listing: &Listing) -> Option<Arc<dyn BlockSource>> {
        let pack = Packs::salvage(&self.pack_path(listing)).ok()?;
        Some(Arc::new(Recovering::new(Arc::new(pack), std::slice::from_ref(listing))))
    }

    /// Writes damaged packs again from their own check blocks. Gives the runs for which those are not enough.
    pub fn mend_from_check_blocks(&self, manifest: &[Listing], scrutiny: Scrutiny) -> Result<Vec<Listing>> {
        let mut lost = Vec::new();
        for listing in self.unsound(manifest, scrutiny) {
            let source = self.salvage(&listing).unwrap_or_else(|| Arc::new(Packs::default()));
            match futures::executor::block_on(copy_run(&listing, &*source, self.start_run()?, &|_| {})) {
                Ok(pack) => self.keep_run(&listing, pack)?,
                Err(Error::Missing(_)) => lost.push(listing),
                Err(error) => return Err(error),
            }
        }
        Ok(lost)
    }

    fn ensure_room(&self, runs: &[Listing], copier: Copier) -> Result<()> {
        let needed = runs.iter().map(Listing::blocks).sum::<u64>() * BLOCK_BYTES as u64;
        let existing = self.0.ancestors().find(|folder| folder.exists()).unwrap_or(&self.0);
        let disk = rustix::fs::statvfs(existing).map_err(std::io::Error::from).at(existing)?;
        let usable = usable_bytes(disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize, copier);
        if needed > usable { Err(Error::NoDisk { path: existing.to_owned(), needed, usable }) } else { Ok(()) }
    }
}

impl RunStore for RunFolder {
    type Sink = PackWriter;

    fn start_run(&self) -> Result<PackWriter> {
        PackWriter::new(&self.0)
    }

    fn keep_run(&self, listing: &Listing, pack: PackWriter) -> Result<()> {
        pack.commit(&self.pack_path(listing))?;
        self.note_sound(std::slice::from_ref(listing));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::MemoryBlocks;
    use crate::codec;
    use crate::testing::sample_listing;

    const GIB: u64 = 1 << 30;

    #[test]
    fn a_follower_leaves_some_of_the_disk_free() {
        assert_eq!(usable_bytes(5 * GIB, 500 * GIB, Copier::Follower), 3 * GIB);
        assert_eq!(usable_bytes(GIB, 10 * GIB, Copier::Follower), 0);
        assert_eq!(usable_bytes(GIB, 10 * GIB, Copier::User), GIB);
    }

    #[tokio::test]
    async fn an_edition_that_is_larger_than_the_disk_is_refused_before_anything_is_fetched() {
        let folder = tempfile::tempdir().unwrap();
        let top = sample_listing().top().clone();
        let huge: Listing = codec::decode(&codec::encode(&(1u8, top, u32::MAX, u32::MAX)), "").unwrap();
        let runs = RunFolder(folder.path().join("runs"));
        let outcome = runs.copy(&[huge], Arc::new(MemoryBlocks::default()), Copier::Follower, &|_, _| {}).await;
        assert!(matches!(outcome, Err(Error::NoDisk { .. })) && !runs.0.exists(), "{outcome:?}");
    }
}
