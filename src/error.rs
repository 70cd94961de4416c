//! The library's one error type. Each message names the cause and, where there is one, the next step.

use std::io;
use std::path::{Path, PathBuf};

use crate::block::BlockId;
use crate::root::Edition;

/// A result with spinney's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error("{}: {cause}{}", path.display(), advice_for(cause))]
    File { path: PathBuf, cause: io::Error },
    #[error("{} is damaged ({why}); move it away, or restore it from a backup", path.display())]
    DamagedFile { path: PathBuf, why: String },
    #[error("{} is damaged or gone; {advice}", path.display())]
    LostFile { path: PathBuf, advice: String },
    #[error(
        "{0} was built before secrets were left out, and holds some; `spinney index {0}` names and purges them, or \
         keeps them with --allow"
    )]
    UnreviewedSecrets(String),
    #[error("the store in {} is damaged ({why}); delete that folder, and others will fill it again", path.display())]
    DamagedStore { path: PathBuf, why: String },
    #[error(
        "the other nodes cannot take this node's pieces, so it stays; see that they run and have room, or give the \
         pieces up with --force"
    )]
    NoHeir,
    #[error(
        "this home stores others' pieces; start `spinney node` so that it can hand them over, or give them up with \
         --force"
    )]
    MustHandOver,
    #[error(
        "no member can dial this node, so nothing is stored on it; open or forward its UDP port, and name the \
         outside address with --advertise"
    )]
    NotReachable,
    #[error("{0}")]
    FromNode(String),
    #[error("{0:?} is not a public key; copy all 64 digits from `spinney status`, or give the index's link")]
    BadPublicKey(String),
    #[error("{0:?} is not the CID of a block; `spinney blocks` lists them")]
    BadCid(String),
    #[error("{0:?} is not a peer id; `spinney peers` lists them")]
    BadPeerId(String),
    #[error("{} cannot be imported: {why}; nothing was changed", path.display())]
    BadCar { path: PathBuf, why: String },
    #[error("the file has edition {found}, and this home holds edition {held} already; nothing was changed")]
    OlderImport { found: Edition, held: Edition },
    #[error("standard input cannot be watched; have the lines appended to a file, and name that")]
    CannotBeWatched,
    #[error("{0} is a mirror; end that with `spinney unmirror {0}`")]
    IsAMirror(String),
    #[error("the index is malformed ({0}); ask its publisher to build it again")]
    Malformed(&'static str),
    #[error("{}", describe_missing(.0))]
    Missing(Vec<BlockId>),
    #[error("the root's signature is not the publisher's")]
    BadSignature,
    #[error("the link's key does not open this index; ask the publisher for the link again")]
    WrongKey,
    #[error("{what} has format version {found}, and this program reads {known}; upgrade spinney")]
    NewerFormat { what: &'static str, found: u32, known: u32 },
    #[error("the index uses the analyser {0:?}, which this program does not know; upgrade spinney")]
    UnknownAnalyser(String),
    #[error("unknown language {found:?}; use one of {known}")]
    UnknownLanguage { found: String, known: String },
    #[error("this is not a valid {what}: {why}")]
    BadTicket { what: &'static str, why: &'static str },
    #[error("{0:?} is not an address; write it as HOST:PORT, such as example.org:7467 or [::1]:7467")]
    BadAddress(String),
    #[error(
        "{0:?} cannot be a name; use up to 64 letters, digits, dots, dashes and underscores, with a letter or digit \
         first"
    )]
    BadName(String),
    #[error("{0}")]
    BadQuery(&'static str),
    #[error("{0:?} is not a filter; a filter has only tag:NAME, site:HOST, after:2026-01-31 and before:2026-01-31")]
    BadFilter(String),
    #[error("no document has the URL {0:?}; copy it from a search or from `spinney log`")]
    NoSuchDocument(String),
    #[error("this home's index {0:?} was signed with another key, which importing would lose; use a new --home")]
    OtherSeed(String),
    #[error("the network holds no index named {0:?} under this home's key; check the name, the key and the network")]
    NotPublished(String),
    #[error("{0:?} was not removed; give the URL that it was removed under, or no URL to let all back in")]
    NotRemoved(String),
    #[error("this home has no key; restore yours with `spinney key import FILE` first")]
    NoSeed,
    #[error(
        "{unclaimed} of the {recovered} recovered documents are in none of the sources, which were {sources}; name each \
         where it is now, with the same --base-url. If those {unclaimed} were deleted on purpose, confirm that with \
         --allow-empty"
    )]
    UnclaimedDocuments { unclaimed: u64, recovered: u64, sources: String },
    #[error(
        "{what} is damaged or gone; `spinney recover {name}` takes the index back from the network, or else delete {} \
         and index its sources again",
        folder.display()
    )]
    LostIndex { name: String, what: String, folder: PathBuf },
    #[error(
        "documents that came from {from} lie in damaged files, and cannot be read again; `spinney recover {name}` takes \
         them back from the network, or else give them up with --drop-source {from}"
    )]
    LostDocuments { name: String, from: String },
    #[error("{what} is over the limit of {limit}")]
    OverLimit { what: String, limit: String },
    #[error("a {held} link cannot {action}; ask the publisher for a {needed} link")]
    LinkTooWeak { held: &'static str, needed: &'static str, action: &'static str },
    #[error("there is no {what} named {name:?}; `spinney list` shows what there is")]
    NoSuchName { what: &'static str, name: String },
    #[error("the name {name:?} is taken by {by}; choose another")]
    NameTaken { name: String, by: &'static str },
    #[error("there is nothing to search; build an index with `spinney index`, or take one with `spinney subscribe`")]
    NothingToSearch,
    #[error("{0}; try again when it has finished")]
    Busy(String),
    #[error("index {0:?} has no sources; name a folder, a file or a web address after it")]
    NoSources(String),
    #[error("{0} is not a source of this index; `spinney list` shows them")]
    NoSuchSource(String),
    #[error("{0} has no documents; check the path and the filters, and let in what was skipped with --allow")]
    EmptySource(String),
    #[error(
        "{name} had {had} document{} and now has none; if that is right, run this again with --allow-empty",
        if *had == 1 { "" } else { "s" }
    )]
    EmptiedSource { name: String, had: u64 },
    #[error(
        "{first} and {second} both give the URL {url:?}; add one of them with --base-url, or index a folder that \
         holds both"
    )]
    UrlClash { url: String, first: String, second: String },
    #[error(transparent)]
    Source(#[from] spinney_spider::SourceError),
    #[error("this home is in no network; run `spinney join INVITATION`, or start one with `spinney node`")]
    NoNetwork,
    #[error("this home is already in another network; `spinney leave` it first, or use another --home")]
    OtherNetwork,
    #[error("no node is running in this home; start one with `spinney node`")]
    NoNode,
    #[error("a node is already running in this home; stop it, or use another --home")]
    NodeRunning,
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: String, cause: String },
    #[error("no node answered ({0}); check your connection and that UDP is allowed, or add a live node with --peer")]
    Unreachable(String),
    #[error(
        "no member of the network answered ({0}); check that its nodes run and UDP is allowed, or ask for a new \
         invitation"
    )]
    NoMembers(String),
    #[error("the nodes that answered do not hold this index; it must be published again, or is in another network")]
    NotHeld,
    #[error(
        "the nodes hold edition {found}, and the link needs at least {needed}; try later, or add a node with --peer"
    )]
    Stale { found: Edition, needed: Edition },
    #[error("cannot talk to any node ({which}); {advice}")]
    CannotTalk { which: String, advice: &'static str },
    #[error("this home holds another root of edition {0}, which wins over the file's; nothing was changed")]
    TwoRoots(Edition),
    #[error("this index is in another network than this home; repair it from a home that has joined that one")]
    IndexInOtherNetwork,
    #[error(
        "too much of edition {edition} is lost to recover it; try again when more nodes are back, or index its sources \
         here and replace it with `spinney publish {name} --force`"
    )]
    Unrecoverable { name: String, edition: Edition },
    #[error("some of this index's files are damaged; `spinney index {0}` mends them")]
    DamagedIndex(String),
    #[error(
        "some of the files of the mirror {0} are damaged; mend them with `spinney mirror LINK`, or import it again"
    )]
    DamagedMirror(String),
    #[error(
        "the edition needs {} more on the disk of {}, which can spare {}; free some space",
        bytesize::ByteSize(*needed).display().iec(),
        path.display(),
        bytesize::ByteSize(*usable).display().iec()
    )]
    NoDisk { path: PathBuf, needed: u64, usable: u64 },
    #[error(
        "the network holds an edition {0} that this home did not make, and publishing would fork the index; catch up \
         with `spinney recover NAME` and index again, or replace that edition with `spinney publish NAME --force`"
    )]
    Fork(Edition),
    #[error(
        "the nodes have no room for the index ({0}); add a node, give one more disk and a higher --donate, or take the \
         new documents out again"
    )]
    NoRoom(String),
}

impl Error {
    /// Whether a part of the index was out of reach, so that trying again may help.
    pub fn is_out_of_reach(&self) -> bool {
        self.is_incomplete()
            || matches!(self, Self::Unreachable(_) | Self::CannotTalk { .. } | Self::NotHeld | Self::Stale { .. })
    }

    /// Whether the index was found, and some of its blocks were not.
    pub fn is_incomplete(&self) -> bool {
        matches!(self, Self::Missing(_) | Self::Unrecoverable { .. } | Self::DamagedIndex(_) | Self::DamagedMirror(_))
    }

    /// The file that is damaged or gone, if that is the cause.
    pub(crate) fn lost_file(&self) -> Option<&Path> {
        match self {
            Self::File { path, cause } if cause.kind() == io::ErrorKind::NotFound => Some(path),
            Self::DamagedFile { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Says how a damaged file is written again, where moving it away would not help.
    pub(crate) fn advising(self, advice: impl FnOnce() -> String) -> Self {
        match self {
            Self::DamagedFile { path, .. } => Self::LostFile { path, advice: advice() },
            other => other,
        }
    }

    pub(crate) fn damaged(path: &Path, why: impl ToString) -> Self {
        Self::DamagedFile { path: path.to_owned(), why: why.to_string() }
    }

    pub(crate) fn newer_format(what: &'static str, found: u8, known: u8) -> Self {
        Self::NewerFormat { what, found: found.into(), known: known.into() }
    }

    pub(crate) fn over_limit(what: impl Into<String>, limit: impl ToString) -> Self {
        Self::OverLimit { what: what.into(), limit: limit.to_string() }
    }
}

fn advice_for(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match cause.kind() {
        StorageFull | QuotaExceeded | FileTooLarge => "; free some space and try again",
        PermissionDenied | ReadOnlyFilesystem => "; check its permissions, or use another --home",
        AlreadyExists => "; name a new file",
        _ => "",
    }
}

fn describe_missing(blocks: &[BlockId]) -> String {
    let which = match blocks {
        [] => "a block is".to_owned(),
        [only] => format!("block {only} is"),
        [first, rest @ ..] => format!("block {first} and {} more are", rest.len()),
    };
    format!("{which} out of reach and cannot be rebuilt; try later, or ask the publisher to publish again")
}

/// Names the file in an I/O error.
pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::File { path: path.to_owned(), cause })
    }
}

/// Refuses bytes that break a rule of the format.
pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Malformed(otherwise)) }
}
