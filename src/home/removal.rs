//! Forgetting: removing documents so that they stay out, purging their bytes, and retiring a whole index.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::executor::block_on;

use super::draft::Draft;
use super::merging::Rewrite;
use super::register::{Entry, UrlHash};
use super::{LocalIndex, UpdateReport};
use crate::block::BlockSource;
use crate::error::{Error, Result};
use crate::index::{Card, CardPredicate, Catalog};
use crate::log::{Direction, Filter, Offset};
use crate::root::{Edition, Root};
use crate::text::printable_url;

/// The documents that have one of these URLs or pass this filter.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// As they are stored, or as results print them.
    pub urls: BTreeSet<String>,
    /// Over tags, sites and times.
    pub filter: Option<Filter<CardPredicate>>,
}

impl Selection {
    /// Whether it names no URL and no filter.
    pub fn is_empty(&self) -> bool {
        self.urls.is_empty() && self.filter.is_none()
    }

    fn named_url(&self, card: &Card) -> Option<&String> {
        (!self.urls.is_empty())
            .then(|| self.urls.get(&card.url).or_else(|| self.urls.get(&printable_url(&card.url))))?
    }

    pub(super) fn contains(&self, offset: Offset, card: &Card) -> bool {
        self.named_url(card).is_some() || self.filter.as_ref().is_some_and(|filter| filter.matches(offset, card))
    }
}

impl Draft {
    /// Removes those of these documents that it has, and keeps them out from now on.
    fn remove(&mut self, urls: &BTreeSet<UrlHash>) {
        let unconfirmed = self
            .unconfirmed
            .values()
            .flat_map(|documents| documents.iter())
            .map(|document| (UrlHash::of(&document.url), Entry::of(document, Offset(0))));
        let confirmed = urls.iter().filter_map(|&url| Some((url, self.ledger.register.remove(url)?)));
        let taken: Vec<_> = unconfirmed.filter(|(url, _)| urls.contains(url)).chain(confirmed).collect();
        self.has_changes |= !taken.is_empty();
        self.ledger.removed.extend(taken.into_iter().map(|(url, entry)| (url, entry.fingerprint)));
    }
}

impl LocalIndex {
    /// Removes documents, and keeps their URLs out of later updates until they are
    /// [readmitted](super::Update::readmit).
    ///
    /// With `purge`, every run that holds a deleted document is written again, so that no block of the new edition
    /// has a trace of these or of any deleted before. Other documents keep their offsets.
    pub fn remove(&self, selection: &Selection, purge: bool) -> Result<UpdateReport> {
        self.newest_root()?;
        self.change(|| {
            let (hashes, named) = self.select(selection)?;
            let mut draft = Draft::new(self, None)?;
            if let Some(unknown) = selection
                .urls
                .iter()
                .find(|url| !named.contains(url) && !draft.ledger.removed.contains_key(&UrlHash::of(url)))
            {
                return Err(Error::NoSuchDocument(unknown.clone()));
            }
            let report = UpdateReport { removed: hashes.len() as u64, ..UpdateReport::default() };
            draft.remove(&hashes);
            draft.rewrite = if purge { Rewrite::DeletedOutside(Vec::new()) } else { Rewrite::Nothing };
            draft.finish(report)
        })
    }

    /// Purges the documents of a recovered edition that this home had removed and could not publish the removal of.
    pub(crate) fn purge_removed(&self) -> Result<()> {
        self.change(|| {
            let mut draft = Draft::new(self, None)?;
            let removed: BTreeSet<_> = draft
                .ledger
                .register
                .iter()
                .map(|(url, _)| url)
                .filter(|url| draft.ledger.removed.contains_key(url))
                .collect();
            if removed.is_empty() {
                return Ok(());
            }
            draft.remove(&removed);
            draft.rewrite = Rewrite::DeletedOutside(Vec::new());
            draft.finish(UpdateReport::default()).map(drop)
        })
    }

    /// The live documents of a selection, and those of its URLs that were found.
    fn select<'s>(&self, selection: &'s Selection) -> Result<(BTreeSet<UrlHash>, BTreeSet<&'s String>)> {
        let (log, mut hashes, mut named) =
            (block_on(self.snapshot())?.log_with_tip(), BTreeSet::new(), BTreeSet::new());
        let candidates = if selection.urls.is_empty() {
            Filter::Any(selection.filter.iter().cloned().collect())
        } else {
            Filter::All(Vec::new())
        };
        block_on(log.keys(&candidates, Direction::Forward).try_for_each(|(offset, card)| {
            hashes.extend(selection.contains(offset, &card).then(|| UrlHash::of(&card.url)));
            named.extend(selection.named_url(&card));
            std::future::ready(Ok(()))
        }))?;
        Ok((hashes, named))
    }

    /// The newest edition, first rid of every document that was deleted before it ever went out.
    ///
    /// An edition that has not been offered is made again under its own number.
    pub(crate) fn edition_to_send(&self) -> Result<(Root, Arc<dyn BlockSource>)> {
        let (sent, (root, blocks)) = (self.sent()?, self.edition()?);
        let runs = block_on(Catalog::read(&root, &self.keys()?.index_key(), &*blocks))?.listed_runs(&root);
        let rewrite = Rewrite::DeletedOutside(sent.placed.map(|root| root.manifest().to_vec()).unwrap_or_default());
        if !runs.iter().any(|listed| rewrite.covers(listed)) {
            return Ok((root, blocks));
        }
        self.change(|| {
            let mut draft = Draft::new(self, None)?;
            (draft.rewrite, draft.amends) = (rewrite, !sent.roots.contains(&self.newest_root()?.hash()));
            draft.finish(UpdateReport::default())?;
            self.edition()
        })
    }

    /// Makes the newest edition again under a number above `floor`.
    pub(crate) fn sign_again_above(&self, floor: Edition) -> Result<()> {
        self.change(|| {
            let mut draft = Draft::new(self, None)?;
            draft.lowest_edition = floor.next();
            draft.has_changes = true;
            draft.finish(UpdateReport::default()).map(drop)
        })
    }

    /// Makes an edition without documents, sources or blocks, unless the newest is one.
    pub(crate) fn retire(&self) -> Result<UpdateReport> {
        self.change(|| {
            let mut draft = Draft::new(self, None)?;
            let report = UpdateReport { removed: draft.ledger.register.len(), ..UpdateReport::default() };
            draft.has_changes |= !std::mem::replace(&mut draft.retired, true);
            (draft.ledger.sources, draft.ledger.register) = Default::default();
            draft.finish(report)
        })
    }
}
