//! One local file: its document, unless it is a secret, a backup or a draft.

use std::fs::{File, Metadata};
use std::io::Read;
use std::path::PathBuf;

use crate::decode::{TOO_LARGE, read_limited};
use crate::document::Draft;
use crate::extract::{Declared, Format, Page, SNIFF_BYTES, Want};
use crate::spec::Rules;
use crate::{MAX_INPUT_BYTES, Reason, screen};

pub(super) struct FileEntry {
    pub path: PathBuf,
    /// From the source's folder, with `/` between the parts.
    pub relative: String,
    pub metadata: Metadata,
}

impl FileEntry {
    pub fn read(&self, rules: &Rules) -> Result<Draft, Reason> {
        let url = rules.base.join_file(&self.relative);
        if rules.filter.allows(&self.relative) {
            return self.draft(self.page()?, url);
        }
        screen::check_path(&self.relative)?;
        let page = self.page()?;
        if page.is_unpublished {
            return Err(Reason::Draft);
        }
        let draft = self.draft(page, url)?;
        screen::check_file(&draft.document)?;
        Ok(draft)
    }

    fn page(&self) -> Result<Page, Reason> {
        let declared = Declared { format: Format::from_name(&self.relative), encoding: None };
        Page::read(&self.bytes(declared.format)?, declared, Want::Text)
    }

    fn draft(&self, page: Page, url: String) -> Result<Draft, Reason> {
        let modified = self.metadata.modified().ok().and_then(|time| jiff::Timestamp::try_from(time).ok());
        let name = self.relative.rsplit('/').next().unwrap_or_default();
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
