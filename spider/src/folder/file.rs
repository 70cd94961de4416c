//! One local file: its document, unless it holds a secret.

use std::fs::{File, Metadata};
use std::io::Read;
use std::path::PathBuf;

use memchr::memmem;

use crate::decode::{TOO_LARGE, read_limited};
use crate::document::Draft;
use crate::extract::{Declared, Format, Page, SNIFF_BYTES, Want};
use crate::{MAX_INPUT_BYTES, Reason, evm};

pub(super) struct FileEntry {
    pub path: PathBuf,
    /// From the source's folder, with `/` between the parts.
    pub relative: String,
    pub metadata: Metadata,
}

impl FileEntry {
    pub fn read(&self, url: String) -> Result<Draft, Reason> {
        let declared = Declared { format: Format::from_name(&self.relative), encoding: None };
        let page = Page::read(&self.bytes(declared.format)?, declared, Want::Text)?;
        if holds_private_key(&page.draft.document.body) {
            return Err(Reason::PrivateKey);
        }
        let modified = self.metadata.modified().ok().and_then(|time| jiff::Timestamp::try_from(time).ok());
        let name = self.relative.rsplit('/').next().unwrap_or_default();
        if evm::looks_like_config(name, &page.draft.document.body) {
            return Err(Reason::ChainConfig);
        }
        page.into_draft(url, name, modified.map(jiff::Timestamp::as_second))
    }

    /// Reads no more of a binary or oversized file than it takes to tell.
    fn bytes(&self, format: Option<Format>) -> Result<Vec<u8>, Reason> {
        if format == Some(Format::Binary) {
            return Err(Reason::Binary);
        }
        let mut file = File::open(&self.path).map_err(Reason::unreadable)?;
        let mut bytes = Vec::with_capacity(SNIFF_BYTES);
        (&mut file).take(SNIFF_BYTES as u64).read_to_end(&mut bytes).map_err(Reason::unreadable)?;
        if format.is_none() && Format::from_content(&bytes) == Format::Binary {
            return Err(Reason::Binary);
        }
        let size =
            usize::try_from(self.metadata.len()).ok().filter(|&size| size <= MAX_INPUT_BYTES).ok_or(TOO_LARGE)?;
        bytes.reserve(size);
        read_limited(file, &mut bytes).map(|()| bytes)
    }
}

/// Finds PEM and OpenPGP keys, also inside JSON or code, and those of PuTTY and age.
fn holds_private_key(text: &str) -> bool {
    let after = |mark: &'static str| memmem::find_iter(text.as_bytes(), mark).map(move |at| &text[at + mark.len()..]);
    let mut armour = after("PRIVATE KEY").filter_map(|rest| rest.trim_start_matches(" BLOCK").strip_prefix("-----"));
    armour.any(opens_key) || after("AGE-SECRET-KEY-1").any(opens_key) || text.starts_with("PuTTY-User-Key-File-")
}

/// Whether what follows a key's opening line is a key, and not prose or a program that names that line.
fn opens_key(rest: &str) -> bool {
    /// Room for the headers of an encrypted key and a line of Base64, which has 64 characters or more.
    const WINDOW_BYTES: usize = 512;
    const MIN_BASE64_RUN: usize = 40;
    let window = &rest[..rest.floor_char_boundary(WINDOW_BYTES)];
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=');
    let content = window.split_once("-----END").map(|(content, _)| content.replace("\\n", ""));
    content.is_some_and(|content| {
        !content.trim().is_empty() && content.trim().chars().all(|c| is_base64(c) || c.is_ascii_control())
    }) || window.split(|c| !is_base64(c)).any(|run| run.len() >= MIN_BASE64_RUN)
}
