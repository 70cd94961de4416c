//! Finds where a rotation may have put a growing file.

use std::fs::{DirEntry, File};
use std::path::Path;

use super::prefix::{Position, Snapshot};
use crate::stamp::inode;

/// The files beside `path` that go on past `position`, and have its inode or are named like a numbered copy.
pub(super) fn candidates(path: &Path, position: Position) -> impl Iterator<Item = Snapshot> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let siblings = path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let is_candidate = move |sibling: &DirEntry| {
        let Some(metadata) = sibling.metadata().ok().filter(|metadata| metadata.is_file()) else { return false };
        let was_renamed = position.inode.is_some() && inode(&metadata) == position.inode;
        metadata.len() > position.offset
            && sibling.path() != path
            && (was_renamed || is_numbered(&sibling.path(), &path))
    };
    siblings.filter(is_candidate).filter_map(|sibling| File::open(sibling.path()).and_then(Snapshot::of).ok())
}

/// As logrotate names its copies: `a.jsonl.1` or `a.jsonl-20260131`.
fn is_numbered(copy: &Path, original: &Path) -> bool {
    let suffix = copy.as_os_str().as_encoded_bytes().strip_prefix(original.as_os_str().as_encoded_bytes());
    matches!(suffix, Some([b'.' | b'-', rest @ ..]) if rest.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-'))
}
