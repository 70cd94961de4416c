//! File events for a followed path: they wake the caller, and say where to look.
//!
//! Events only make a change known sooner. They can be lost, so the source is scanned now and then without them.

use std::collections::HashSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use notify::{Config, ErrorKind, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::changes::Changes;
use super::ignores;
use super::walk::{SITE_ASSETS, SITE_INDEX, name_as_text};

/// Inotify needs a watch for each folder anyway, so hidden and ignored ones are spared. Elsewhere one covers a tree.
const WATCHES_EACH_FOLDER: bool = cfg!(any(target_os = "linux", target_os = "android"));

pub(super) struct Watch {
    watcher: Option<RecommendedWatcher>,
    listener: Arc<Mutex<Listener>>,
    watched: HashSet<PathBuf>,
    /// What was watched before the current walk of everything, and has not been met in it.
    unmet: HashSet<PathBuf>,
    trouble: Option<String>,
    has_complained: bool,
}

/// What the watcher's thread needs. Its paths are canonical.
struct Listener {
    /// The source's own name, which may be a link, or else the first missing folder on the way to it.
    entrance: PathBuf,
    root: PathBuf,
    home: PathBuf,
    changes: Changes,
}

impl Watch {
    pub fn new(wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        let [entrance, root, home] = [const { PathBuf::new() }; 3];
        let listener = Arc::new(Mutex::new(Listener { entrance, root, home, changes: Changes::NONE }));
        let shared = listener.clone();
        let handle = move |event| {
            let matters = lock(&shared).hear(event);
            if matters {
                wake();
            }
        };
        // Without the events for opening and closing, which a scan itself causes.
        let config = Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
        let watcher = RecommendedWatcher::new(handle, config);
        let trouble = watcher.as_ref().err().map(describe);
        Self {
            watcher: watcher.ok(),
            listener,
            watched: HashSet::new(),
            unmet: HashSet::new(),
            trouble,
            has_complained: false,
        }
    }

    /// Watches for `path` to appear, change or be replaced, and gives the changes since the last call.
    pub fn aim(&mut self, path: &Path, root: &Path, home: &Path) -> Changes {
        let entrance =
            path.ancestors().find_map(|path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)));
        let entrance = entrance.unwrap_or_else(|| root.to_owned());
        let mut listener = lock(&self.listener);
        (listener.entrance, listener.root, listener.home) = (entrance.clone(), root.to_owned(), home.to_owned());
        let changes = mem::replace(&mut listener.changes, Changes::NONE);
        // The watcher's thread takes this lock, and `add` waits for that thread.
        drop(listener);
        for parent in [&entrance, root].into_iter().filter_map(Path::parent) {
            if WATCHES_EACH_FOLDER || !self.watched.contains(parent) {
                self.add(parent, RecursiveMode::NonRecursive);
            }
        }
        changes
    }

    /// Call it before the folder is listed, so that nothing falls between the two.
    ///
    /// It watches a known folder again, since a new one may have taken its name.
    pub fn enter(&mut self, folder: &Path, is_root: bool) {
        if WATCHES_EACH_FOLDER {
            self.add(folder, RecursiveMode::NonRecursive);
        } else if is_root && (self.unmet.contains(folder) || !self.watched.contains(folder)) {
            self.add(folder, RecursiveMode::Recursive);
        }
    }

    /// Starts a walk of everything. Call [`Self::release_unmet`] after it.
    pub fn start_afresh(&mut self) {
        let listener = lock(&self.listener);
        let is_around =
            |folder: &&PathBuf| [listener.entrance.parent(), listener.root.parent()].contains(&Some(folder));
        self.unmet = self.watched.iter().filter(|folder| !is_around(folder)).cloned().collect();
    }

    pub fn release_unmet(&mut self) {
        for folder in self.unmet.drain() {
            self.watched.remove(&folder);
            // A deleted folder has lost its watch already.
            let _ = self.watcher.as_mut().map(|watcher| watcher.unwatch(&folder));
        }
    }

    /// Why some events will not come. It is given once.
    pub fn take_complaint(&mut self) -> Option<String> {
        self.trouble.take().filter(|_| !mem::replace(&mut self.has_complained, true))
    }

    fn add(&mut self, folder: &Path, mode: RecursiveMode) {
        self.unmet.remove(folder);
        match self.watcher.as_mut().map(|watcher| watcher.watch(folder, mode)) {
            Some(Ok(())) => _ = self.watched.insert(folder.to_owned()),
            // A folder that cannot be listed is reported by the scan.
            Some(Err(error)) if folder.read_dir().is_ok() => self.trouble = Some(describe(&error)),
            _ => {}
        }
    }
}

fn lock(listener: &Mutex<Listener>) -> MutexGuard<'_, Listener> {
    listener.lock().unwrap_or_else(PoisonError::into_inner)
}

fn describe(error: &notify::Error) -> String {
    match error.kind {
        ErrorKind::MaxFilesWatch => "the system has no watches left; raise fs.inotify.max_user_watches".into(),
        _ => error.to_string(),
    }
}

impl Listener {
    /// Notes what the event may have changed, and says whether that is anything.
    fn hear(&mut self, event: notify::Result<Event>) -> bool {
        let affected = match event {
            Ok(event) if !event.need_rescan() => event.paths.iter().flat_map(|path| self.affected_by(path)).collect(),
            _ => vec![String::new()],
        };
        let matters = !affected.is_empty();
        affected.into_iter().for_each(|relative| self.changes.add(relative));
        matters
    }

    /// The relative paths to look at after an event at `path`.
    fn affected_by(&self, path: &Path) -> Vec<String> {
        if self.entrance.starts_with(path) || self.root.starts_with(path) {
            return vec![String::new()];
        }
        let Some(inside) = path.strip_prefix(&self.root).ok().filter(|_| !path.starts_with(&self.home)) else {
            return Vec::new();
        };
        let parts: Vec<_> = inside.iter().map(name_as_text).collect();
        let Some((name, folders)) = parts.split_last() else { return Vec::new() };
        let beside = |name: &str| folders.iter().map(String::as_str).chain([name]).collect::<Vec<_>>().join("/");
        match name.as_str() {
            _ if folders.iter().any(|folder| folder.starts_with('.')) => Vec::new(),
            name if ignores::FILE_NAMES.contains(&name) => vec![folders.join("/")],
            name if name.starts_with('.') => Vec::new(),
            SITE_INDEX => SITE_ASSETS.into_iter().chain([SITE_INDEX]).map(beside).collect(),
            name => vec![beside(name)],
        }
    }
}
