//! Screens a document that a source has given earlier, without reading the source again.

use std::path::Path;

use percent_encoding::percent_decode_str;
use url::Url;

use super::{Location, SourceSpec};
use crate::{Document, Reason, screen, web};

impl SourceSpec {
    /// The secret for which a scan of this source would withhold the document, unless it [allows](Self::allows) it.
    pub fn secret_in(&self, document: &Document) -> Option<Reason> {
        match &self.location {
            // A chain's logs are public already.
            Location::Evm { .. } => None,
            Location::Site(_) => screen::check_page(document).err(),
            Location::Path(path) if is_file_of(path, document) => screen::check_file(document).err(),
            Location::Path(_) | Location::StandardInput => screen::check_text(document).err(),
        }
    }

    /// Whether the option `allow` covers the document that this source has given under `url`.
    pub fn allows(&self, url: &str) -> bool {
        let Ok(rules) = self.options.rules() else { return false };
        let base = rules.base.url();
        if let Location::Site(start) = &self.location {
            return web::relative_path(start, base, url).is_some_and(|path| rules.filter.allows(&path));
        }
        // Globs see a record's URL before it is joined to the base, a file's path unencoded, and an archived page's path.
        let relative = base.and_then(|base| url.strip_prefix(base.as_str())).unwrap_or(url);
        rules.filter.allows(url)
            || rules.filter.allows(relative)
            || rules.filter.allows(&percent_decode_str(relative).decode_utf8_lossy())
            || (relative == url && Url::parse(url).is_ok_and(|url| rules.filter.allows(url.path())))
    }
}

/// Whether the document is a file at or below `path`, and not a record of an export there.
fn is_file_of(path: &Path, document: &Document) -> bool {
    // Asking the disk comes last, since few records are titled like files.
    screen::plain_file_name(document).is_some_and(|name| path.ends_with(name) || !path.is_file())
}
