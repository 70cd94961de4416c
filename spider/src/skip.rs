//! Why something was left out of a scan.

use serde::{Deserialize, Serialize};

use crate::{MAX_TAG_BYTES, MAX_TAGS, MAX_TITLE_BYTES, MAX_URL_BYTES};

/// Something that was left out, whole or in part.
#[derive(Debug, Clone, PartialEq)]
pub struct Skip {
    /// A path, a URL or `file:line`.
    pub place: String,
    /// Why.
    pub reason: Reason,
}

/// The cause of a [`Skip`]. `Display` gives it in full.
// Cursors store this, so new reasons go at the end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Reason {
    #[error("its name starts with a dot")]
    Hidden,
    #[error("an ignore file rules it out; --no-ignore lets it in")]
    Ignored,
    #[error("--include or --exclude rules it out")]
    Filtered,
    #[error("a build tool generated it; name it with --include to index it")]
    Generated,
    #[error("it is spinney's own home")]
    Home,
    #[error("it is a symbolic link that leaves the folder or leads nowhere")]
    LinkLeavesFolder,
    #[error("it holds a private key; --allow lets it in")]
    PrivateKey,
    #[error("it is not text, HTML, Markdown or PDF")]
    Binary,
    #[error("it holds no text")]
    Empty,
    #[error("it is over the limit of {} MiB", limit >> 20)]
    TooLarge { limit: usize },
    #[error("its URL is over the limit of {MAX_URL_BYTES} bytes")]
    UrlTooLong,
    #[error("it cannot be read now ({0}); anything indexed from it before is kept")]
    Unreadable(String),
    #[error("the PDF cannot be read: {0}")]
    BadPdf(String),
    #[error("{0}")]
    BadRecord(String),
    #[error("the record is cut short; if it is the last, documents that the file no longer has are kept")]
    CutShort,
    #[error("the sitemap or feed is broken: {0}")]
    BadListing(String),
    #[error("robots.txt disallows it")]
    Robots,
    #[error("it is marked noindex")]
    NoIndex,
    #[error("it is not under the start URL")]
    OutOfScope,
    #[error("it redirects to {0}")]
    Redirect(String),
    #[error("it is the same document as {0}")]
    Duplicate(String),
    #[error("a later record has the same URL, and takes its place")]
    RepeatedUrl,
    #[error("it was removed; `spinney remove --undo` lets it back in")]
    Removed,
    #[error("the server answered {0}")]
    Gone(u16),
    #[error("it looks like an endless trap: {0}")]
    Trap(String),
    #[error("the crawl stopped at its limit, with {unvisited} addresses unvisited; raise --max-pages above {limit}")]
    PageLimit { limit: u64, unvisited: u64 },
    #[error(
        "it has started again, so its old records stay as those of a rotated log, unless it turns out to be rewritten"
    )]
    Restarted,
    #[error("indexed, but its title was cut to {MAX_TITLE_BYTES} bytes")]
    TitleCut,
    #[error("indexed, but without {count} of its tags: the limit is {MAX_TAGS} tags of {MAX_TAG_BYTES} bytes")]
    TagsDropped { count: usize },
    #[error("indexed without a time: {0:?} is not a date; write it like 2026-01-31")]
    BadDate(String),
    #[error("indexed without a time: {0:?} is an ambiguous date; write it like 2026-01-31")]
    AmbiguousDate(String),
    #[error("indexed, but its front matter was read as text: {0}")]
    BadFrontMatter(String),
    #[error("it is a config of chains, and its rpc_url may hold a token; to index their logs, name it as evm:FILE")]
    ChainConfig,
    #[error("changes in it are found only by the periodic rescan: {0}")]
    Unwatched(String),
    #[error("it looks like {0}; --allow lets it in")]
    SecretFile(String),
    #[error("it holds what looks like {0}; --allow lets it in")]
    Token(String),
    #[error("it holds a seed or an invitation of spinney; --allow lets it in")]
    OwnSecret,
    #[error("it is a backup; --allow lets it in")]
    Backup,
    #[error("it is a draft; --allow lets it in")]
    Draft,
    #[error("its pages keep their own URLs: --base-url applies only to a site on a loopback or private address")]
    PublicSite,
}

impl Reason {
    /// A short name to count by.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Hidden => "hidden",
            Self::Ignored => "ignored",
            Self::Filtered => "filtered out",
            Self::Generated => "generated",
            Self::Home => "spinney's home",
            Self::LinkLeavesFolder => "link out of the folder",
            Self::PrivateKey => "private key",
            Self::Binary => "binary",
            Self::Empty => "empty",
            Self::TooLarge { .. } => "too large",
            Self::UrlTooLong => "URL too long",
            Self::Unreadable(_) => "unreadable",
            Self::BadPdf(_) => "bad PDF",
            Self::BadRecord(_) | Self::CutShort => "bad record",
            Self::BadListing(_) => "bad sitemap or feed",
            Self::Robots => "robots.txt",
            Self::NoIndex => "noindex",
            Self::OutOfScope => "outside the site",
            Self::Redirect(_) => "redirect",
            Self::Duplicate(_) => "duplicate",
            Self::RepeatedUrl => "repeated URL",
            Self::Removed => "removed",
            Self::Gone(_) => "gone",
            Self::Trap(_) => "trap",
            Self::PageLimit { .. } => "page limit",
            Self::Restarted => "started again",
            Self::TitleCut => "title cut",
            Self::TagsDropped { .. } => "tags dropped",
            Self::BadDate(_) => "bad date",
            Self::AmbiguousDate(_) => "ambiguous date",
            Self::BadFrontMatter(_) => "bad front matter",
            Self::ChainConfig => "config of chains",
            Self::Unwatched(_) => "no file events",
            Self::SecretFile(_) => "secret file",
            Self::Token(_) => "token",
            Self::OwnSecret => "seed or invitation",
            Self::Backup => "backup",
            Self::Draft => "draft",
            Self::PublicSite => "base URL not applied",
        }
    }

    /// Whether the document is a secret, a backup or a draft, which `--allow` would let in.
    pub(crate) fn is_withheld(&self) -> bool {
        use Reason::*;
        matches!(self, PrivateKey | ChainConfig | SecretFile(_) | Token(_) | OwnSecret | Backup | Draft)
    }

    /// Whether it is expected of a healthy source, so that a count says enough.
    pub fn is_routine(&self) -> bool {
        use Reason::*;
        matches!(self, Hidden | Ignored | Filtered | Generated | Home | Binary | Empty)
            || matches!(self, Robots | NoIndex | OutOfScope | Redirect(_) | Duplicate(_) | Removed)
    }

    /// Whether the document went in all the same, and only a part of it was left out.
    pub fn is_note(&self) -> bool {
        use Reason::*;
        matches!(
            self,
            Restarted
                | TitleCut
                | TagsDropped { .. }
                | BadDate(_)
                | AmbiguousDate(_)
                | BadFrontMatter(_)
                | Unwatched(_)
                | PublicSite
        )
    }

    pub(crate) fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

/// The start of a value from the input, short enough for a message.
pub(crate) fn excerpt(value: &str) -> String {
    /// About one line of a terminal.
    const MAX_BYTES: usize = 100;
    match value.floor_char_boundary(MAX_BYTES) {
        end if end < value.len() => format!("{}…", &value[..end]),
        _ => value.to_owned(),
    }
}
