//! The files of someone else's index: its link, the edition that is held, and the members.
//!
//! A plain subscription holds that edition's top layers, and a mirror holds all its runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::runs::{Copier, RunFolder, is_pack_damage};
use super::{Name, across_editions};
use crate::block::{BlockSink, BlockSource, MemoryBlocks};
use crate::error::{Error, Result};
use crate::index::Timestamp;
use crate::net::{Member, Roster};
use crate::root::{Link, PublicKey, Root};
use crate::store::files::{self, Lock, Versioned};
use crate::store::{PackWriter, Packs};

/// How often a copy looks whether the one before it has finished.
const COPY_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Subscription {
    pub name: Name,
    pub(super) folder: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct State {
    pub link: Link,
    pub root: Root,
    pub mirror: Option<Mirror>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mirror {
    /// An imported edition may never have been published, and is then not served.
    pub is_published: bool,
    /// It goes on as a subscription when it is no longer a mirror.
    pub is_subscribed: bool,
}

/// An edition and the blocks of it that are at hand.
#[derive(Clone)]
pub(crate) struct Held {
    pub link: Link,
    pub root: Root,
    pub blocks: Arc<dyn BlockSource>,
    /// All its blocks are.
    pub is_whole: bool,
    /// A file of those that should be at hand is damaged or gone.
    pub lacks_blocks: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Members {
    /// When a node last listed them.
    listed: Timestamp,
    members: Vec<Member>,
}

impl Versioned for State {}
impl Versioned for Members {}

impl Subscription {
    fn state_path(&self) -> PathBuf {
        self.folder.join("edition")
    }

    fn layers_path(&self, root: &Root) -> PathBuf {
        self.folder.join("layers").join(format!("{}.pack", root.edition()))
    }

    pub fn runs(&self) -> RunFolder {
        RunFolder(self.folder.join("runs"))
    }

    pub fn exists(&self) -> bool {
        self.state_path().exists()
    }

    pub fn is_mirror(&self) -> bool {
        self.state().is_ok_and(|state| state.mirror.is_some())
    }

    fn not_found(&self) -> Error {
        Error::NoSuchName { what: "subscription", name: self.name.to_string() }
    }

    pub fn state(&self) -> Result<State> {
        let advice =
            || format!("subscribe to or mirror its link again, or end it with `spinney unsubscribe {}`", self.name);
        let state = files::load(&self.state_path()).map_err(|error| error.advising(advice))?;
        state.ok_or_else(|| self.not_found())
    }

    /// Whether it no longer knows which index it is of.
    pub fn is_damaged(&self) -> bool {
        matches!(self.state(), Err(Error::LostFile { .. }))
    }

    pub(super) fn has_layers(&self) -> bool {
        self.folder.join("layers").exists()
    }

    pub fn held(&self) -> Result<Held> {
        let open = || {
            let State { link, root, mirror } = self.state()?;
            let blocks = match mirror {
                Some(_) => self.runs().blocks(root.manifest())?,
                None => Arc::new(Packs::open([self.layers_path(&root)])?),
            };
            Ok(Held { link, root, blocks, is_whole: mirror.is_some(), lacks_blocks: false })
        };
        match across_editions(open) {
            Err(error) if is_pack_damage(&error) => {
                let State { link, root, mirror } = self.state()?;
                let blocks = self.runs().blocks_at_hand(root.manifest());
                Ok(Held { link, root, blocks, is_whole: mirror.is_some(), lacks_blocks: true })
            }
            outcome => outcome,
        }
    }

    /// Words a failure to read a mirror's packs so that it leads to their repair.
    pub fn explain_damage(&self, error: Error) -> Error {
        if !is_pack_damage(&error) {
            return error;
        }
        self.runs().suspect_all();
        Error::DamagedMirror(self.name.to_string())
    }

    fn lock(&self) -> Result<Lock> {
        Lock::wait(&self.folder.join("lock"))
    }

    /// Keeps out others who would add or remove runs.
    pub async fn lock_runs(&self) -> Result<Lock> {
        loop {
            match Lock::try_take(&self.folder.join("runs.lock"))? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(COPY_POLL_INTERVAL).await,
            }
        }
    }

    /// Starts a plain subscription, or gives one a new link. A mirror stays one, and goes on as a subscription later.
    pub fn hold(&self, link: &Link, root: &Root, layers: &MemoryBlocks) -> Result<()> {
        let (_lock, link) = (self.lock()?, link.clone());
        match self.state() {
            Ok(held) if held.mirror.is_some() || held.root.rank() > root.rank() => {
                let mirror = held.mirror.map(|mirror| Mirror { is_subscribed: true, ..mirror });
                files::save(&self.state_path(), &State { link, mirror, ..held })
            }
            _ => self.save_layers(link, root, layers),
        }
    }

    /// Whether it is still a subscription to this index. Another command may have ended or replaced it.
    pub fn is_to(&self, publisher: PublicKey) -> bool {
        self.state().is_ok_and(|state| state.link.publisher == publisher)
    }

    /// Switches a plain subscription to a newer edition at once, and never back to an older one.
    pub fn advance(&self, root: &Root, layers: &MemoryBlocks) -> Result<()> {
        let _lock = self.exists().then(|| self.lock()).transpose()?;
        match self.state() {
            Ok(State { link, root: held, mirror: None })
                if link.publisher == root.publisher() && held.rank() <= root.rank() =>
            {
                self.save_layers(link, root, layers)
            }
            _ => Ok(()),
        }
    }

    fn save_layers(&self, link: Link, root: &Root, layers: &MemoryBlocks) -> Result<()> {
        let (path, folder) = (self.layers_path(root), self.folder.join("layers"));
        let mut pack = PackWriter::new(&folder)?;
        layers.0.values().try_for_each(|block| pack.put(block.clone()))?;
        pack.commit(&path)?;
        files::save(&self.state_path(), &State { link, root: root.clone(), mirror: None })?;
        files::remove_others(&folder, &[path])
    }

    /// Copies an edition's runs, after removing what other copies have left unfinished. Needs
    /// [the lock on the runs](Self::lock_runs).
    pub async fn copy_runs(
        &self,
        root: &Root,
        source: Arc<dyn BlockSource>,
        copier: Copier,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<()> {
        // If the state was renamed and not yet synced, a crash could bring back the one that needs other runs.
        files::sync_folder(&self.folder)?;
        let held = self.state().ok().map(|state| state.root);
        self.runs().keep_only(held.iter().chain([root]).flat_map(Root::manifest))?;
        self.runs().copy(root.manifest(), source, copier, progress).await
    }

    /// Makes it a mirror of an edition whose runs have been copied, unless it mirrors a newer one. Without a link it
    /// keeps the one that it has. Needs [the lock on the runs](Self::lock_runs).
    pub fn hold_whole(&self, link: Option<&Link>, root: &Root, is_published: bool) -> Result<()> {
        let (_lock, before) = (self.lock()?, self.state().ok());
        let link = link.or(before.as_ref().map(|before| &before.link)).ok_or_else(|| self.not_found())?.clone();
        let is_subscribed =
            before.as_ref().is_some_and(|before| before.mirror.is_none_or(|mirror| mirror.is_subscribed));
        let is_ahead = |before: &State| {
            before.mirror.is_some_and(|mirror| {
                (before.root.edition(), mirror.is_published, before.root.rank())
                    > (root.edition(), is_published, root.rank())
            })
        };
        let state = match before.filter(is_ahead) {
            Some(before) => State { link, ..before },
            None => State { link, root: root.clone(), mirror: Some(Mirror { is_published, is_subscribed }) },
        };
        files::save(&self.state_path(), &state)?;
        self.runs().keep_only(state.root.manifest())?;
        files::remove(&self.folder.join("layers"))
    }

    /// Makes a mirror a plain subscription again. Needs [the lock on the runs](Self::lock_runs).
    pub fn keep_only(&self, Held { link, root, .. }: Held, layers: &MemoryBlocks) -> Result<()> {
        let _lock = self.lock()?;
        self.save_layers(link, &root, layers)?;
        files::remove(&self.runs().0)
    }

    /// The members, and when a node last listed them.
    pub fn roster(&self) -> (Roster, Timestamp) {
        let Members { listed, members } = files::load_hint(&self.folder.join("members")).unwrap_or_default();
        (Roster::new(members), listed)
    }

    pub fn save_roster(&self, roster: &Roster, listed: Timestamp) {
        files::save_hint(&self.folder.join("members"), &Members { listed, members: roster.members() });
    }

    /// Whether it has runs and is no mirror, because the start or the end of one was interrupted.
    pub fn is_unfinished(&self) -> bool {
        !self.is_mirror() && self.runs().0.exists()
    }

    /// Removes what a crash has left of editions other than the one that is held, unless a copy is under way.
    pub fn remove_leftovers(&self) -> Result<()> {
        let layers = self.folder.join("layers");
        let has_leftovers = |state: State| match state.mirror {
            Some(_) => Ok::<_, Error>(layers.exists() || self.runs().has_others(state.root.manifest())?),
            None => Ok(files::entries(&layers)?.len() > 1),
        };
        if !has_leftovers(self.state()?)? {
            return Ok(());
        }
        let Some(_runs_lock) = Lock::try_take(&self.folder.join("runs.lock"))? else { return Ok(()) };
        let _lock = self.lock()?;
        files::sync_folder(&self.folder)?;
        let State { root, mirror, .. } = self.state()?;
        if mirror.is_none() {
            return files::remove_others(&layers, &[self.layers_path(&root)]);
        }
        self.runs().keep_only(root.manifest())?;
        files::remove(&layers)
    }

    pub fn remove(&self) -> Result<()> {
        if !self.folder.exists() {
            return Err(self.not_found());
        }
        files::remove(&self.state_path())?;
        files::sync_folder(&self.folder)?;
        files::remove(&self.folder)
    }
}
