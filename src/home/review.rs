//! Looks for secrets in the text that an index holds already.
//!
//! A review is due when the rules of screening have grown, or an `--allow` was withdrawn. It reads the runs and not the
//! sources, since a source may have changed or may not be readable again.

use spinney_spider::{Document, Reason, SCREENING_VERSION, Skip, redact};

use super::draft::Draft;
use super::ledger::Ledger;
use super::register::UrlHash;
use super::{LocalIndex, across_editions};
use crate::error::{Error, Result};
use crate::log::Offset;

/// A stored document that holds a secret.
pub(super) struct Finding {
    pub url: UrlHash,
    pub offset: Offset,
    pub skip: Skip,
}

/// Secrets that an index held, and that an update has purged.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct PurgedSecrets {
    /// The documents that held them. They are not yet safe to print.
    pub urls: Vec<String>,
    /// Whether any edition of the index had been offered to a network.
    pub published: bool,
    /// What the publisher should do, in words.
    pub advice: &'static str,
}

impl PurgedSecrets {
    pub(super) fn published(urls: Vec<String>) -> Self {
        let advice = "the index has been published, so change every secret that went out with it: the purge reaches \
                      the network with the next publish, and cannot recall what others have read or copied";
        Self { urls, published: true, advice }
    }

    pub(super) fn unpublished(urls: Vec<String>) -> Self {
        let advice = "the index has not been published; if it was exported or served to others, change these secrets";
        Self { urls, published: false, advice }
    }
}

impl LocalIndex {
    /// Fails if a review is due and would find a secret. Only an update purges them, since it can report them. It blocks.
    pub(crate) fn refuse_unreviewed_secrets(&self) -> Result<()> {
        let ledger = across_editions(|| self.head()?.map(|head| self.ledger(&head)).transpose())?;
        let is_due = ledger.is_some_and(|ledger| ledger.screening_version < SCREENING_VERSION);
        if is_due && !across_editions(|| find_secrets(&Draft::new(self, None)?))?.is_empty() {
            return Err(Error::UnreviewedSecrets(self.name.to_string()));
        }
        Ok(())
    }
}

/// Reads the edition that the draft starts from. Deleted documents count too, since their blocks can still be read.
pub(super) fn find_secrets(draft: &Draft) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    draft.visit_stored(|offset, document| {
        if let Some(reason) = secret_in(&draft.ledger, &document) {
            let skip = Skip { place: redact(&document.url), reason };
            findings.push(Finding { url: UrlHash::of(&document.url), offset, skip });
        }
        Ok(())
    })?;
    Ok(findings)
}

/// A document that was deleted or recovered has no known source, so the rules of all of them apply.
fn secret_in(ledger: &Ledger, document: &Document) -> Option<Reason> {
    let owner = ledger.register.get(UrlHash::of(&document.url)).and_then(|entry| ledger.source(entry.source));
    let sources = owner.map_or(ledger.sources.as_slice(), std::slice::from_ref);
    let reason = sources.iter().find_map(|source| source.spec.secret_in(document))?;
    let is_allowed = sources.iter().any(|source| source.spec.allows(&document.url));
    if is_allowed { None } else { Some(reason) }
}
