//! A folder of whole runs, a pack each, as publishers and mirrors keep them.

use std::path::PathBuf;
use std::sync::Arc;

use crate::block::BlockSource;
use crate::error::Result;
use crate::index::{ListedRun, RunBuilder, RunStore};
use crate::root::Root;
use crate::splitfile::{Listing, Recovering, copy_run};
use crate::store::{PackWriter, Packs, Shelved};

/// Where a new run may be kept.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Storage {
    Blocks,
    InlineIfSmall,
}

#[derive(Clone)]
pub(crate) struct RunFolder(pub PathBuf);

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

    /// Fetches the runs that are not here. `progress` hears how many bytes of data blocks are, and how many there are.
    pub async fn copy(
        &self,
        manifest: &[Listing],
        source: &dyn BlockSource,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<()> {
        let (total, mut done) = (manifest.iter().map(Listing::data_bytes).sum(), 0);
        for listing in manifest {
            if self.packs(std::slice::from_ref(listing)).is_err() {
                let pack = copy_run(listing, source, self.start_run()?, &|bytes| progress(done + bytes, total)).await?;
                self.keep_run(listing, pack)?;
            }
            done += listing.data_bytes();
        }
        Ok(())
    }
}

impl RunStore for RunFolder {
    type Sink = PackWriter;

    fn start_run(&self) -> Result<PackWriter> {
        PackWriter::new(&self.0)
    }

    fn keep_run(&self, listing: &Listing, pack: PackWriter) -> Result<()> {
        pack.commit(&self.pack_path(listing))
    }
}
