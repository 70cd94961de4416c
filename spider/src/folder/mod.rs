//! A path as a source: a folder of files, one file, or an export.

mod changes;
mod file;
mod files;
mod ignores;
mod walk;
mod watch;

use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use self::changes::Changes;
use self::file::FileEntry;
use self::files::Files;
use self::walk::Found;
use self::watch::Watch;
use crate::export::{self, GrowingFile, Input};
use crate::extract::Format;
use crate::source::{CursorKind, NEVER};
use crate::spec::Rules;
use crate::stamp::{Stamp, inode};
use crate::{Coverage, Cursor, Item, Reason, Scanned, Sink, Skip, Source, SourceError, Stopped};

/// How often a followed path is scanned without an event. A guess.
const TICK: Duration = Duration::from_secs(5);
/// What each file adds to the time between two walks of a whole folder. With 100,000 files an idle watcher then
/// takes 0.5% of a core.
const REST_PER_FILE: Duration = Duration::from_millis(2);
/// A folder is listed, searched for ignore files and watched, at a guess for ten times as much.
const REST_PER_FOLDER: Duration = Duration::from_millis(20);

pub(crate) struct LocalSource {
    path: PathBuf,
    home: PathBuf,
    rules: Rules,
    files: Files,
    lines: GrowingFile,
    /// If it is followed.
    watch: Option<Watch>,
    baseline: Option<Baseline>,
}

/// The last scan of a large followed folder. The events since then tell how the folder differs from its cursor.
struct Baseline {
    cursor: Cursor,
    folder: (PathBuf, Option<u64>),
    next_full_walk: Instant,
}

impl Source for LocalSource {
    fn scan(&mut self, cursor: &Cursor, sink: &mut dyn Sink) -> Result<Scanned, SourceError> {
        // A pipe such as /dev/stdin has no canonical path.
        let real_path = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let (root, home) = (real_path(&self.path), real_path(&self.home));
        let baseline = self.baseline.take().filter(|baseline| baseline.cursor == *cursor);
        if root.starts_with(&home) {
            return Err(SourceError::InsideHome(self.path.clone()));
        }
        let changes = self.watch.as_mut().map_or(Changes::Anywhere, |watch| watch.aim(&self.path, &root, &home));
        self.report_watch(sink)?;
        if !root.is_dir()
            && let Some(scanned) = self.lines.resume(&self.path, &self.rules, cursor, sink)?
        {
            return Ok(scanned);
        }
        let metadata = fs::metadata(&self.path).map_err(|error| SourceError::at_path(&self.path, error))?;
        if !metadata.is_dir() {
            return self.scan_file(root, metadata, cursor, sink);
        }
        let folder = (root, inode(&metadata));
        let baseline = baseline.filter(|known| known.folder == folder && Instant::now() < known.next_full_walk);
        let (changes, next_full_walk) = match baseline {
            Some(baseline) if changes.is_none() => {
                self.baseline = Some(baseline);
                return Ok(Scanned::at_head(cursor.clone(), Coverage::Additions));
            }
            Some(baseline) if !matches!(changes, Changes::Anywhere) => (changes, Some(baseline.next_full_walk)),
            _ => (Changes::Anywhere, None),
        };
        let (found, rest) = self.walk(&folder.0, &home, &changes)?;
        self.report_watch(sink)?;
        let scanned = self.files.scan(&self.path, &self.rules, (found, &changes), cursor, sink)?;
        let next_full_walk = next_full_walk.or((self.watch.is_some() && rest > TICK).then(|| Instant::now() + rest));
        self.baseline =
            next_full_walk.map(|next_full_walk| Baseline { cursor: scanned.cursor.clone(), folder, next_full_walk });
        Ok(scanned)
    }

    /// The interval is short whatever the size, which is not known yet and may grow. A scan that comes too soon for a
    /// walk of everything looks only where there were events.
    fn follow(&mut self, wake: Arc<dyn Fn() + Send + Sync>) -> Duration {
        if fs::metadata(&self.path).is_ok_and(|pipe| !pipe.is_file() && !pipe.is_dir()) {
            return NEVER;
        }
        self.watch = Some(Watch::new(wake));
        self.lines.follow();
        TICK
    }
}

impl LocalSource {
    pub fn new(path: PathBuf, home: PathBuf, rules: Rules) -> Self {
        Self { path, home, rules, files: Files::default(), lines: GrowingFile::default(), watch: None, baseline: None }
    }

    /// What is there where `changes` are, and how long a rest such a walk calls for.
    fn walk(&mut self, root: &Path, home: &Path, changes: &Changes) -> Result<(Vec<Found>, Duration), SourceError> {
        if let (Some(watch), Changes::Anywhere) = (&mut self.watch, changes) {
            watch.start_afresh();
        }
        let mut rest = Duration::ZERO;
        let mut on_entering = |folder: &Path| {
            rest += REST_PER_FOLDER;
            self.watch.iter_mut().for_each(|watch| watch.enter(folder, folder == root));
        };
        let found = walk::walk(root, home, &self.rules, changes, &mut on_entering);
        self.watch.iter_mut().for_each(Watch::release_unmet);
        let found = found.map_err(|error| SourceError::at_path(&self.path, error))?;
        rest += REST_PER_FILE.mul_f64(found.len() as f64);
        Ok((found, rest))
    }

    fn report_watch(&mut self, sink: &mut dyn Sink) -> Result<(), Stopped> {
        let Some(cause) = self.watch.as_mut().and_then(Watch::take_complaint) else { return Ok(()) };
        sink.item(Item::Skipped(Skip { place: self.path.display().to_string(), reason: Reason::Unwatched(cause) }))
    }

    fn scan_file(
        &mut self,
        real_path: PathBuf,
        metadata: Metadata,
        cursor: &Cursor,
        sink: &mut dyn Sink,
    ) -> Result<Scanned, SourceError> {
        let size = metadata.is_file().then_some(metadata.len());
        if size.is_some() && cursor.decode(CursorKind::Export) == Some(Stamp::of(&metadata)) {
            return Ok(Scanned::at_head(cursor.clone(), Coverage::Additions));
        }
        let name = self.path.file_name().map(walk::name_as_text).unwrap_or_default();
        if !matches!(Format::from_name(&name), Some(Format::Html | Format::Markdown | Format::Pdf)) {
            let stamp = Stamp::as_read(&metadata, SystemTime::now());
            let input = File::open(&real_path).and_then(|file| Input::open(file, &name, size));
            let input = input.map_err(|error| SourceError::at_path(&self.path, error))?;
            if size.is_some() && input.is_plain_lines() {
                return self.lines.start(&self.path, &self.rules, cursor, sink);
            }
            if input.is_export() || size.is_none() {
                export::scan(input, &self.path.display().to_string(), &self.rules, sink)?;
                return Ok(Scanned::at_head(Cursor::encode(CursorKind::Export, &stamp), Coverage::Whole));
            }
        }
        let found = vec![Found::File(FileEntry { path: real_path, relative: name, metadata })];
        self.files.scan(&self.path, &self.rules, (found, &Changes::Anywhere), cursor, sink)
    }
}
