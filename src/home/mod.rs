//! The home: the folder that holds a user's keys, indexes, subscriptions and donated space.
//!
//! Any number of commands may use one home at once. Files are immutable or replaced whole, so readers take no lock.

mod adoption;
mod draft;
mod intake;
mod interim;
mod key_backup;
mod ledger;
mod local;
mod lost_runs;
mod merging;
mod network;
mod register;
mod removal;
mod restart;
mod review;
mod runs;
mod scan;
mod scratch;
mod sent;
mod subscription;
#[cfg(test)]
mod tests;
mod update;
mod verified;

use std::fmt;
use std::fs::{self, Permissions};
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub(crate) use adoption::Adopted;
pub(crate) use draft::Draft;
pub(crate) use intake::Intake;
pub(crate) use interim::Interim;
pub(crate) use ledger::SourceId;
pub(crate) use local::Head;
pub use local::LocalIndex;
pub(crate) use network::Network;
pub use removal::Selection;
pub use review::PurgedSecrets;
pub(crate) use runs::{Copier, RunFolder, Storage};
pub(crate) use sent::Sent;
pub(crate) use subscription::{Held, State, Subscription};
pub use update::{Change, Observer, Update, UpdateReport};
pub(crate) use verified::Scrutiny;

use crate::error::{AtPath, Error, Result};
use crate::root::Seed;
use crate::store::files;

/// What a user calls an index or a subscription. It is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl Name {
    /// The name as it was typed.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let allowed = |character: char| character.is_alphanumeric() || "._-".contains(character);
        let valid = text.len() <= 64 && text.starts_with(char::is_alphanumeric) && text.chars().all(allowed);
        if valid { Ok(Self(text.to_owned())) } else { Err(Error::BadName(text.to_owned())) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A data folder.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// Makes the folder if need be. A new or empty one becomes private to its owner, as all that is put in it is.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = std::path::absolute(&path).at(path.as_ref())?;
        files::create_folder(&path)?;
        // A folder with other things in it, such as /tmp, is not ours to close.
        if fs::read_dir(&path).at(&path)?.next().is_none() {
            fs::set_permissions(&path, Permissions::from_mode(0o700)).at(&path)?;
        }
        let home = Self(path);
        // What cannot be removed now is tried again by the next command.
        _ = home.clear_scratch();
        Ok(home)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The index that this home builds under a name, whether or not it exists yet.
    pub fn index(&self, name: &Name) -> LocalIndex {
        LocalIndex { home: self.clone(), name: name.clone(), folder: self.0.join("indexes").join(name.as_str()) }
    }

    /// The indexes that have an edition, by name.
    pub fn indexes(&self) -> Result<Vec<LocalIndex>> {
        Ok(self.names_in("indexes")?.iter().map(|name| self.index(name)).filter(LocalIndex::exists).collect())
    }

    pub(crate) fn subscription(&self, name: &Name) -> Subscription {
        Subscription { name: name.clone(), folder: self.0.join("subscriptions").join(name.as_str()) }
    }

    pub(crate) fn subscriptions(&self) -> Result<Vec<Subscription>> {
        Ok(self
            .names_in("subscriptions")?
            .iter()
            .map(|name| self.subscription(name))
            .filter(Subscription::exists)
            .collect())
    }

    /// The subscriptions that may be mirrors. Unlike asking each, this reads no file.
    pub(crate) fn mirrors(&self) -> Result<Vec<Subscription>> {
        let mut mirrors = self.subscriptions()?;
        mirrors.retain(|subscription| subscription.runs().0.exists() || !subscription.has_layers());
        Ok(mirrors)
    }

    fn names_in(&self, folder: &str) -> Result<Vec<Name>> {
        let name = |path: PathBuf| path.file_name()?.to_str()?.parse().ok();
        Ok(files::entries(&self.0.join(folder))?.into_iter().filter_map(name).collect())
    }

    fn seed_path(&self) -> PathBuf {
        self.0.join("seed")
    }

    pub(crate) fn has_seed(&self) -> bool {
        self.seed_path().exists()
    }

    fn seed(&self) -> Result<Seed> {
        let path = self.seed_path();
        let advice = || "`spinney key import FILE` brings it back from your key backup".to_owned();
        // A new seed would orphan the indexes that the lost one signed.
        if !self.has_seed() && !self.indexes()?.is_empty() {
            return Err(Error::LostFile { path, advice: advice() });
        }
        files::load_or_create(&path, Seed::random).map_err(|error| error.advising(advice))
    }

    pub(crate) fn network(&self) -> Network {
        Network { folder: self.0.join("network") }
    }

    pub(crate) fn node_folder(&self) -> PathBuf {
        self.0.join("node")
    }

    pub(crate) fn store_folder(&self) -> PathBuf {
        self.node_folder().join("store")
    }

    pub(crate) fn indexer_folder(&self) -> PathBuf {
        self.node_folder().join("indexer")
    }

    /// Only its holder may use the donated store.
    pub(crate) fn lock_node(&self) -> Result<files::Lock> {
        files::Lock::try_take(&self.node_folder().join("lock"))?.ok_or(Error::NodeRunning)
    }

    pub(crate) fn cache_folder(&self) -> PathBuf {
        self.0.join("cache")
    }
}

/// Tries again when a file vanishes, as it does when a newer edition replaces the one being opened.
pub(crate) fn across_editions<T>(open: impl Fn() -> Result<T>) -> Result<T> {
    const RETRIES: usize = 3;
    let has_vanished =
        |outcome: &Result<T>| matches!(outcome, Err(Error::File { cause, .. }) if cause.kind() == NotFound);
    std::iter::repeat_with(&open).take(RETRIES).find(|outcome| !has_vanished(outcome)).unwrap_or_else(open)
}
