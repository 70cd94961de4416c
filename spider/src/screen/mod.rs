//! Screening: what is withheld from an index because its owner would not want it published.
//!
//! Secrets are found in any document's text, and in files by their kind. Backups and drafts are found in folders.

mod backup;
mod config;
mod draft;
mod pattern;
mod placeholder;
mod private_key;
mod secret_file;
mod ticket;
mod token;
mod url_password;

use percent_encoding::percent_decode_str;

pub(crate) use self::draft::is_marked_as_draft;
pub use self::token::redact;
use crate::{Document, Reason};

/// Raise it when more is withheld than before. Folders and sites are then read again, and so is what indexes hold.
pub const SCREENING_VERSION: u8 = 1;

/// Fails for a file that is withheld whatever it holds. `path` is relative to the source's folder.
pub(crate) fn check_path(path: &str) -> Result<(), Reason> {
    let name = path.rsplit('/').next().unwrap_or(path);
    secret_file::check_name(name)?;
    if path.split('/').any(backup::is_backup) {
        return Err(Reason::Backup);
    }
    if draft::is_in_drafts_folder(path) {
        return Err(Reason::Draft);
    }
    Ok(())
}

/// Fails if any part of the document that would be published holds a secret.
pub(crate) fn check_text(document: &Document) -> Result<(), Reason> {
    token::check(&document.body)?;
    token::check(&document.title)?;
    token::check(&document.url)?;
    document.tags.iter().try_for_each(|tag| token::check(tag))
}

/// Fails if a folder's document holds a secret, or is a kind of file that is made to hold them.
pub(crate) fn check_file(document: &Document) -> Result<(), Reason> {
    check_text(document)?;
    match plain_file_name(document) {
        Some(name) => secret_file::check(name, &document.body),
        None => Ok(()),
    }
}

/// Checks a crawled page. One such as `/prod.env` is a file, while one such as `/netrc` or `/.env` is about a file.
pub(crate) fn check_page(document: &Document) -> Result<(), Reason> {
    let has_extension = document.title.trim_start_matches('.').contains('.');
    if has_extension { check_file(document) } else { check_text(document) }
}

/// The name of a plain text file. Such a file has no title of its own, and is given its name as one.
pub(crate) fn plain_file_name(document: &Document) -> Option<&str> {
    let last_part = document.url.rsplit('/').next()?;
    let is_named = last_part == document.title || percent_decode_str(last_part).decode_utf8_lossy() == document.title;
    is_named.then_some(&document.title)
}
