//! Compares the files that a walk found with the cursor, and reads those that have changed.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::SystemTime;

use super::changes::Changes;
use super::file::FileEntry;
use super::walk::Found;
use crate::document::Draft;
use crate::output::Output;
use crate::source::CursorKind;
use crate::spec::Rules;
use crate::stamp::Stamp;
use crate::{Coverage, Cursor, MAX_INPUT_BYTES, Reason, Scanned, Sink, SourceError, Stopped, parallel};

const EXPECTED: &str = "HTML, Markdown, PDF or text files";

/// The indexed files by relative path.
type Known = BTreeMap<String, Stamp>;
/// Files that gave no document. They are not read again while they stay as they are, since a bad PDF can take long.
type Refused = HashMap<String, (Stamp, Reason)>;

#[derive(Default)]
pub(super) struct Files {
    refused: Refused,
}

enum Outcome {
    Unchanged(FileEntry),
    Read(FileEntry, Result<Draft, Reason>),
    Skipped(String, Reason),
}

impl Files {
    /// `found` holds all that there is where `changes` are.
    pub fn scan(
        &mut self,
        source: &Path,
        rules: &Rules,
        (found, changes): (Vec<Found>, &Changes),
        cursor: &Cursor,
        sink: &mut dyn Sink,
    ) -> Result<Scanned, SourceError> {
        // What a tool leaves in a folder whose documents are gone, such as `.git`, does not count as content.
        let is_empty = found.iter().all(|found| matches!(found, Found::Skipped(_, Reason::Hidden | Reason::Home)));
        let known: Known = cursor.decode_screened(CursorKind::Files).unwrap_or_default();
        let mut scan = Scan {
            rules,
            known: &known,
            indexed: Known::new(),
            refused: Refused::new(),
            output: Output::new(sink),
            started: SystemTime::now(),
            done: 0,
            total: found.iter().map(Found::size).sum(),
        };
        let jobs = found.into_iter().map(|found| {
            let bytes = found.size().min(MAX_INPUT_BYTES as u64) as usize;
            (found, bytes)
        });
        let examine = |found| self.examine(found, rules, &known);
        parallel::map_in_order(parallel::cores(), jobs, examine, |done| scan.report(done))?;
        self.refused.retain(|relative, _| !changes.cover(relative));
        self.refused.extend(scan.refused.drain());
        let coverage = match changes {
            Changes::Within(_) => scan.keep_the_rest(changes)?,
            Changes::Anywhere if is_empty => Coverage::Whole,
            Changes::Anywhere => scan.output.finish(source.display(), EXPECTED).map(|()| Coverage::Whole)?,
        };
        Ok(Scanned::at_head(Cursor::encode_screened(CursorKind::Files, &scan.indexed), coverage))
    }

    fn examine(&self, found: Found, rules: &Rules, known: &Known) -> Outcome {
        let file = match found {
            Found::Skipped(relative, reason) => return Outcome::Skipped(relative, reason),
            Found::File(file) => file,
        };
        let stamp = Stamp::of(&file.metadata);
        let draft = match self.refused.get(&file.relative) {
            _ if known.get(&file.relative) == Some(&stamp) => return Outcome::Unchanged(file),
            Some((refused, reason)) if *refused == stamp => Err(reason.clone()),
            _ => file.read(rules),
        };
        Outcome::Read(file, draft)
    }
}

struct Scan<'a> {
    rules: &'a Rules,
    known: &'a Known,
    indexed: Known,
    refused: Refused,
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
            Outcome::Skipped(relative, reason) => return self.skip(relative, reason),
            Outcome::Read(file, Err(reason)) => {
                if !matches!(reason, Reason::Unreadable(_)) {
                    let stamp = Stamp::as_read(&file.metadata, self.started);
                    self.refused.insert(file.relative.clone(), (stamp, reason.clone()));
                }
                return self.skip(file.relative, reason);
            }
            Outcome::Unchanged(file) => self.output.unchanged(self.rules.base.join_file(&file.relative)).map(|()| file),
            Outcome::Read(file, Ok(draft)) => self.output.emit(|| file.relative.clone(), draft).map(|()| file),
        }?;
        self.indexed.insert(file.relative, Stamp::as_read(&file.metadata, self.started));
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
        let url = self.rules.base.join_file(&relative);
        self.output.leave_out(relative, url, reason)
    }

    /// Carries over the files that were not looked at. They are mentioned only if that is needed to remove others.
    fn keep_the_rest(&mut self, changes: &Changes) -> Result<Coverage, Stopped> {
        let unseen = self.known.iter().filter(|(path, _)| !self.indexed.contains_key(*path));
        let (gone, kept): (Vec<_>, Vec<_>) = unseen.partition(|(path, _)| changes.cover(path));
        self.indexed.append(&mut kept.iter().map(|&(path, stamp)| (path.clone(), *stamp)).collect());
        if gone.is_empty() {
            return Ok(Coverage::Additions);
        }
        kept.iter().try_for_each(|(path, _)| self.output.unchanged(self.rules.base.join_file(path)))?;
        Ok(Coverage::Whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Item, Options, Skip};

    /// Permissions do not bind root, so the failures are handed in.
    #[test]
    fn what_cannot_be_read_now_is_kept() {
        let rules = Options::default().rules().unwrap();
        let stamp = Stamp::of(&std::fs::metadata(".").unwrap());
        let cursor = |paths: &[&str]| {
            Cursor::encode_screened(
                CursorKind::Files,
                &paths.iter().map(|&path| (path.to_owned(), stamp)).collect::<Known>(),
            )
        };
        let denied = Reason::unreadable("permission denied");
        let found = ["a.txt", "sub"].map(|path| Found::Skipped(path.into(), denied.clone())).into();
        let mut items = Vec::new();
        let before = cursor(&["a.txt", "sub/b.txt", "subway.txt"]);
        let after = Files::default().scan("site".as_ref(), &rules, (found, &Changes::Anywhere), &before, &mut items);
        let skipped = |place: &str| Item::Skipped(Skip { place: place.into(), reason: denied.clone() });
        let unchanged = |url: &str| Item::Unchanged { url: url.into() };
        assert_eq!(items, [unchanged("a.txt"), skipped("a.txt"), unchanged("sub/b.txt"), skipped("sub")]);
        assert_eq!(after.unwrap().cursor, cursor(&["a.txt", "sub/b.txt"]));
    }
}
