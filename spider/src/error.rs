//! Failures of a source as a whole. Trouble with one document is a [`Skip`](crate::Skip) instead.

use std::io;
use std::path::{Path, PathBuf};

use crate::Stopped;

/// Why a source cannot be scanned. The items of a scan that fails must be discarded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SourceError {
    #[error("the scan was stopped")]
    Stopped,
    #[error(
        "the source is not valid ({0}); give a folder, a file, an http(s):// URL, evm:FILE, or - for standard input"
    )]
    BadSource(String),
    #[error("{option} is not valid: {problem}")]
    BadOption { option: &'static str, problem: String },
    #[error("{0} does not exist; check the path (a site needs https://), or forget a former source with --drop-source")]
    Missing(PathBuf),
    #[error("{place} cannot be read ({cause}); mend it and run again, or forget it with --drop-source")]
    Unreadable { place: String, cause: io::Error },
    #[error("{0} is inside spinney's home, which holds keys and is never indexed; move it elsewhere")]
    InsideHome(PathBuf),
    #[error("{place} has no usable document ({found}); expected {expected}")]
    NoDocuments { place: String, found: String, expected: &'static str },
    #[error("{url} cannot be reached ({cause}); try again later, or forget it with --drop-source")]
    Unreachable { url: String, cause: String },
    #[error("{url} redirects to {target}, which is not under it; give that address as the source")]
    Moved { url: String, target: String },
    #[error("{host} was public and now has a private address; if that is right, use --drop-source and add it again")]
    TurnedPrivate { host: String },
    #[error("the crawl's journal {path} cannot be written ({cause}); check the disk's space and permissions")]
    Journal { path: PathBuf, cause: io::Error },
    #[error("{}{}: {problem}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
    BadConfig { path: PathBuf, line: Option<usize>, problem: String },
    #[error("the node of chain {chain_id} failed: {cause}")]
    Node { chain_id: u64, cause: String },
    #[error("the node at rpc_url serves chain {found}, not chain {expected}; correct rpc_url or chain_id")]
    WrongChain { expected: u64, found: u64 },
    #[error(
        "a reorganisation of chain {chain_id} has replaced block {block}, which was indexed as confirmed; raise \
         confirmations (now {confirmations}), then forget the source with --drop-source and add it again"
    )]
    DeepReorganisation { chain_id: u64, block: u64, confirmations: u64 },
}

impl From<Stopped> for SourceError {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

impl SourceError {
    /// Whether trying again cannot help until the user has changed something.
    pub fn is_permanent(&self) -> bool {
        use SourceError::*;
        matches!(self, BadSource(_) | BadOption { .. } | BadConfig { .. } | InsideHome(_))
            || matches!(self, WrongChain { .. } | DeepReorganisation { .. })
    }

    pub(crate) fn at_path(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing(path.to_owned()),
            _ => Self::Unreadable { place: path.display().to_string(), cause },
        }
    }
}
