//! Lists a folder's files in the order of their names, with a reason for each thing that stays out.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::io;
use std::path::Path;

use super::changes::Changes;
use super::file::FileEntry;
use super::ignores::Ignores;
use crate::Reason;
use crate::filter::Filter;
use crate::spec::Rules;

pub(super) const SITE_INDEX: &str = "index.html";
/// What site generators put beside it: copies of the pages' sources, themes and search indexes.
pub(super) const SITE_ASSETS: [&str; 4] = ["_sources", "_static", "searchindex.js", "pagefind"];
const GENERATED_ENDINGS: [&str; 4] = [".min.js", ".min.css", ".js.map", ".css.map"];
/// Bounds the recursion. A guess, far beyond real folders.
const MAX_DEPTH: usize = 256;

pub(super) enum Found {
    File(FileEntry),
    Skipped(String, Reason),
}

impl Found {
    pub fn size(&self) -> u64 {
        match self {
            Self::File(file) => file.metadata.len(),
            Self::Skipped(..) => 0,
        }
    }
}

/// Lists what is there where `changes` are, and calls `on_entering` before it lists a folder.
///
/// `root` and `home` must be canonical. It fails only if `root` itself cannot be listed.
pub(super) fn walk(
    root: &Path,
    home: &Path,
    Rules { filter, no_ignore, .. }: &Rules,
    changes: &Changes,
    on_entering: &mut dyn FnMut(&Path),
) -> io::Result<Vec<Found>> {
    let ignores = Ignores::above(root)?;
    let mut walk = Walk { root, home, filter, no_ignore: *no_ignore, changes, on_entering, ignores, found: Vec::new() };
    walk.list(root, "")?;
    Ok(walk.found)
}

/// Bytes that are not UTF-8 are percent-encoded, so that two names never become one.
pub(super) fn name_as_text(name: &OsStr) -> String {
    let mut text = String::new();
    for chunk in name.as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| percent_encoding::percent_encode_byte(byte)));
    }
    text
}

struct Walk<'a> {
    root: &'a Path,
    home: &'a Path,
    filter: &'a Filter,
    no_ignore: bool,
    changes: &'a Changes,
    on_entering: &'a mut dyn FnMut(&Path),
    ignores: Ignores,
    found: Vec<Found>,
}

impl Walk<'_> {
    fn list(&mut self, folder: &Path, prefix: &str) -> io::Result<()> {
        if prefix.matches('/').count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is more than {MAX_DEPTH} folders deep")));
        }
        (self.on_entering)(folder);
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let relative = format!("{prefix}{}", name_as_text(&entry.file_name()));
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if self.changes.cover(&relative) || (is_folder && self.changes.lie_below(&relative)) {
                entries.push((relative, entry));
            }
        }
        entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let is_site = folder.join(SITE_INDEX).exists();
        self.ignores.enter(folder)?;
        for (relative, entry) in entries {
            if let Err(reason) = self.visit(&entry, &relative, is_site) {
                self.found.push(Found::Skipped(relative, reason));
            }
        }
        self.ignores.leave();
        Ok(())
    }

    fn visit(&mut self, entry: &DirEntry, relative: &str, in_site: bool) -> Result<(), Reason> {
        let (path, kind) = (entry.path(), entry.file_type().map_err(Reason::unreadable)?);
        self.admit(&path, relative, kind.is_dir(), in_site)?;
        if kind.is_dir() {
            self.list(&path, &format!("{relative}/")).map_err(Reason::unreadable)
        } else if kind.is_file() {
            let metadata = entry.metadata().map_err(Reason::unreadable)?;
            self.found.push(Found::File(FileEntry { path, relative: relative.to_owned(), metadata }));
            Ok(())
        } else {
            Err(if kind.is_symlink() { self.judge_link(&path) } else { Reason::Binary })
        }
    }

    fn admit(&self, path: &Path, relative: &str, is_folder: bool, in_site: bool) -> Result<(), Reason> {
        let name = relative.rsplit('/').next().unwrap_or(relative);
        let is_generated =
            (in_site && SITE_ASSETS.contains(&name)) || GENERATED_ENDINGS.iter().any(|ending| name.ends_with(ending));
        if path == self.home {
            Err(Reason::Home)
        } else if name.starts_with('.') {
            Err(Reason::Hidden)
        } else if !self.no_ignore && self.ignores.rule_out(path, is_folder) {
            Err(Reason::Ignored)
        } else if self.filter.excludes(relative) || !(is_folder || self.filter.admits(relative)) {
            Err(Reason::Filtered)
        } else if is_generated && !self.filter.has_includes() {
            Err(Reason::Generated)
        } else {
            Ok(())
        }
    }

    /// No link is followed. A target inside the folder is met under its own name, and judged by that.
    fn judge_link(&self, link: &Path) -> Reason {
        let target = link.canonicalize().ok();
        let inside = target.as_deref().and_then(|target| target.strip_prefix(self.root).ok());
        inside.map_or(Reason::LinkLeavesFolder, |target| Reason::Duplicate(target.display().to_string()))
    }
}
