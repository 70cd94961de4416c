//! A path as a source: a folder of files, one file, or an export.

mod file;
mod ignores;
mod walk;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use self::file::{FileEntry, Stamp};
use self::walk::Found;
use crate::document::Draft;
use crate::export::{self, Input};
use crate::extract::Format;
use crate::output::Output;
use crate::spec::Rules;
use crate::{Coverage, Cursor, MAX_INPUT_BYTES, Reason, Scanned, Sink, Source, SourceError, Stopped, parallel};

const EXPECTED: &str = "HTML, Markdown, PDF or text files";

/// The indexed files by relative path. One without a stamp is read again whatever its state.
type Known = BTreeMap<String, Option<Stamp>>;

pub(crate) struct LocalSource {
    pub path: PathBuf,
    pub home: PathBuf,
    pub rules: Rules,
}

impl Source for LocalSource {
    fn scan(&mut self, cursor: &Cursor, sink: &mut dyn Sink) -> Result<Scanned, SourceError> {
        self.scan_path(cursor, sink).map(|cursor| Scanned::at_head(cursor, Coverage::Whole))
    }

    fn follow(&mut self, _: Arc<dyn Fn() + Send + Sync>) -> Duration {
        Duration::from_secs(1)
    }
}

impl LocalSource {
    fn scan_path(&mut self, cursor: &Cursor, sink: &mut dyn Sink) -> Result<Cursor, SourceError> {
        let failed = |error| SourceError::at_path(&self.path, error);
        let metadata = fs::metadata(&self.path).map_err(failed)?;
        // A pipe such as /dev/stdin has no canonical path.
        let real_path = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let (root, home) = (real_path(&self.path), real_path(&self.home));
        if root.starts_with(&home) {
            return Err(SourceError::InsideHome(self.path.clone()));
        }
        if metadata.is_dir() {
            let found = walk::walk(&root, &home, &self.rules).map_err(failed)?;
            return self.scan_files(found, cursor, sink);
        }
        let name = self.path.file_name().map(walk::name_as_text).unwrap_or_default();
        if !matches!(Format::from_name(&name), Some(Format::Html | Format::Markdown | Format::Pdf)) {
            let size = metadata.is_file().then_some(metadata.len());
            let input = File::open(&root).and_then(|file| Input::open(file, &name, size)).map_err(failed)?;
            if input.is_export() || size.is_none() {
                return export::scan(input, &self.path.display().to_string(), &self.rules, sink);
            }
        }
        self.scan_files(vec![Found::File(FileEntry { path: root, relative: name, metadata })], cursor, sink)
    }
}

enum Outcome {
    Unchanged(FileEntry),
    Read(FileEntry, Result<Draft, Reason>),
    Skipped(String, Reason),
}

impl LocalSource {
    fn scan_files(&self, found: Vec<Found>, cursor: &Cursor, sink: &mut dyn Sink) -> Result<Cursor, SourceError> {
        // What a tool leaves in a folder whose documents are gone, such as `.git`, does not count as content.
        let is_empty = found.iter().all(|found| matches!(found, Found::Skipped(_, Reason::Hidden | Reason::Home)));
        let known: Known = cursor.decode();
        let mut scan = Scan {
            rules: &self.rules,
            known: &known,
            indexed: Known::new(),
            output: Output::new(sink),
            started: SystemTime::now(),
            done: 0,
            total: found.iter().map(Found::size).sum(),
        };
        let jobs = found.into_iter().map(|found| {
            let bytes = found.size().min(MAX_INPUT_BYTES as u64) as usize;
            (found, bytes)
        });
        parallel::map_in_order(parallel::cores(), jobs, |found| self.examine(found, &known), |done| scan.report(done))?;
        if !is_empty {
            scan.output.finish(self.path.display(), EXPECTED)?;
        }
        Ok(Cursor::encode(&scan.indexed))
    }

    fn examine(&self, found: Found, known: &Known) -> Outcome {
        match found {
            Found::Skipped(relative, reason) => Outcome::Skipped(relative, reason),
            Found::File(file) if known.get(&file.relative) == Some(&Some(file.stamp())) => Outcome::Unchanged(file),
            Found::File(file) => {
                let draft = file.read(self.rules.base.join_file(&file.relative));
                Outcome::Read(file, draft)
            }
        }
    }
}

struct Scan<'a> {
    rules: &'a Rules,
    known: &'a Known,
    indexed: Known,
    output: Output<'a>,
    started: SystemTime,
    done: u64,
    total: u64,
}

impl Scan<'_> {
    fn report(&mut self, outcome: Outcome) -> Result<(), Stopped> {
        if let Outcome::Unchanged(file) | Outcome::Read(file, _) = &outcome {
            self.done += file.metadata.len();
            self.output.progress(self.done, Some(self.total));
        }
        let file = match outcome {
            Outcome::Skipped(relative, reason) | Outcome::Read(FileEntry { relative, .. }, Err(reason)) => {
                return self.skip(relative, reason);
            }
            Outcome::Unchanged(file) => self.output.unchanged(self.rules.base.join_file(&file.relative)).map(|()| file),
            Outcome::Read(file, draft) => self.output.emit(|| file.relative.clone(), draft).map(|()| file),
        }?;
        let stamp = file.had_settled_by(self.started).then(|| file.stamp());
        self.indexed.insert(file.relative, stamp);
        Ok(())
    }

    /// An unreadable file keeps its document, and an unreadable folder keeps all of those within it.
    fn skip(&mut self, relative: String, reason: Reason) -> Result<(), Stopped> {
        if matches!(reason, Reason::Unreadable(_)) {
            let folder = format!("{relative}/");
            let within = self.known.range(folder.clone()..).take_while(|(path, _)| path.starts_with(&folder));
            for (path, stamp) in self.known.get_key_value(&relative).into_iter().chain(within) {
                self.output.unchanged(self.rules.base.join_file(path))?;
                self.indexed.insert(path.clone(), *stamp);
            }
        }
        self.output.skip(relative, reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::BaseUrl;
    use crate::filter::Filter;
    use crate::{Item, Skip};

    /// Permissions do not bind root, so the failures are handed in.
    #[test]
    fn what_cannot_be_read_now_is_kept() {
        let rules =
            Rules { base: BaseUrl::parse(None).unwrap(), filter: Filter::new(&[], &[]).unwrap(), no_ignore: false };
        let source = LocalSource { path: "site".into(), home: "home".into(), rules };
        let known = |paths: &[&str]| paths.iter().map(|&path| (path.to_owned(), None)).collect::<Known>();
        let denied = Reason::unreadable("permission denied");
        let found = ["a.txt", "sub"].map(|path| Found::Skipped(path.into(), denied.clone())).into();
        let mut items = Vec::new();
        let before = Cursor::encode(&known(&["a.txt", "sub/b.txt", "subway.txt"]));
        let after = source.scan_files(found, &before, &mut items).unwrap();
        let skipped = |place: &str| Item::Skipped(Skip { place: place.into(), reason: denied.clone() });
        let unchanged = |url: &str| Item::Unchanged { url: url.into() };
        assert_eq!(items, [unchanged("a.txt"), skipped("a.txt"), unchanged("sub/b.txt"), skipped("sub")]);
        assert_eq!(after.decode::<Known>(), known(&["a.txt", "sub/b.txt"]));
    }
}
