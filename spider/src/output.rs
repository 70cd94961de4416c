//! The one way out to a [`Sink`]. It keeps count, so that a scan that found nothing usable can say why.

use crate::document::Draft;
use crate::{Item, Reason, Sink, Skip, SourceError, Stopped, redact};

pub(crate) struct Output<'a> {
    sink: &'a mut dyn Sink,
    /// Withheld ones count, since the scan must succeed for the index to purge them.
    has_documents: bool,
    skipped: u64,
    /// The first of the skips that say most about why there is no document.
    telling_skip: Option<Skip>,
}

impl<'a> Output<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, has_documents: false, skipped: 0, telling_skip: None }
    }

    /// Emits a finished draft with its notes.
    pub fn emit(&mut self, place: impl Fn() -> String, draft: Draft) -> Result<(), Stopped> {
        self.has_documents = true;
        self.sink.item(Item::Document(draft.document))?;
        draft.notes.into_iter().try_for_each(|note| self.skip(place(), note))
    }

    /// Reports why the page, file or record that would have this URL gives no document.
    pub fn leave_out(&mut self, place: String, url: String, reason: Reason) -> Result<(), Stopped> {
        if !reason.is_withheld() {
            return self.skip(place, reason);
        }
        self.has_documents = true;
        self.sink.item(Item::Withheld { url, skip: Skip { place: redact(&place), reason } })
    }

    pub fn unchanged(&mut self, url: String) -> Result<(), Stopped> {
        self.has_documents = true;
        self.sink.item(Item::Unchanged { url })
    }

    pub fn skip(&mut self, place: String, reason: Reason) -> Result<(), Stopped> {
        let skip = Skip { place, reason };
        self.skipped += 1;
        let weight = |skip: &Skip| (!skip.reason.is_routine(), skip.reason != Reason::Hidden);
        if self.telling_skip.as_ref().is_none_or(|known| weight(known) < weight(&skip)) {
            self.telling_skip = Some(skip.clone());
        }
        self.sink.item(Item::Skipped(skip))
    }

    pub fn progress(&mut self, done: u64, total: Option<u64>) {
        self.sink.progress(done, total);
    }

    /// Fails if there was content and none of it was usable.
    pub fn finish(self, source: impl ToString, expected: &'static str) -> Result<(), SourceError> {
        let Some(Skip { place, reason }) = self.telling_skip.filter(|_| !self.has_documents) else { return Ok(()) };
        let found = format!("{} skipped, such as {place}: {reason}", self.skipped);
        Err(SourceError::NoDocuments { place: source.to_string(), found, expected })
    }
}
