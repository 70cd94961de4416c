//! Keeps an index current: follows its sources, makes an edition of each change, and publishes it.
//!
//! The [scheduler](scheduler) decides when each source takes a step, after Scribe. Each step is a batch for the
//! [editor](editor), which alone writes to the index. The [publisher](publisher) sends out the newest edition.

mod batch;
mod editor;
mod feed;
mod job;
mod publisher;
mod scheduler;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures::FutureExt;
use spinney_spider::{Skip, SourceError};
pub use status::{Phase, SourceStatus};
use tokio::sync::mpsc;

use self::editor::{Editor, Ending};
use self::publisher::Publisher;
use self::status::Board;
use crate::client::{Client, Published};
use crate::error::{Error, Result};
use crate::home::{Draft, LocalIndex, Name, Observer, Update, UpdateReport};
use crate::store::blocking;

/// What a watcher tells of.
pub enum Event<'a> {
    /// Every source's state, when any has changed, and at most once a second.
    Sources(&'a [SourceStatus]),
    /// Something was left out. A source may tell of it at each rescan.
    Skipped(&'a Skip),
    /// An edition was made. The counts are of the changes since the one before.
    Edition(&'a UpdateReport),
    /// An edition went out, or could not and will be tried again.
    Published(&'a Result<Published>),
}

/// Hears a watcher's events, from any thread. Text from sources is not yet safe to print.
#[derive(Clone)]
struct Listener(Arc<dyn Fn(Event<'_>) + Send + Sync>);

impl Observer for Listener {
    fn skipped(&self, skip: &Skip) {
        self.0(Event::Skipped(skip));
    }
}

impl Client {
    /// Applies an update, and then keeps the index current until `stop`. If the index has been published, so is each
    /// edition. Gives the last edition, with all the changes counted.
    ///
    /// A source that fails is tried again, and stops no other. It is an error when every source has stopped for good.
    pub async fn watch(
        &self,
        name: &Name,
        mut update: Update,
        listener: impl Fn(Event<'_>) + Send + Sync + 'static,
        stop: impl Future<Output = ()>,
    ) -> Result<UpdateReport> {
        let (index, listener, stop) = (self.home().index(name), Listener(Arc::new(listener)), stop.shared());
        index.check(&update)?;
        let _lock = index.lock_for("watch")?;
        if self.mend(name).await.is_err() {
            // The damaged runs' documents are read again in one edition, so that none goes out without them.
            let (own, own_update) = (index.clone(), update.clone());
            blocking(move || own.update(&own_update, &())).await?;
            update = Update { allow_empty: update.allow_empty, ..Update::default() };
        }
        let publisher = Publisher::new(self.clone(), index.clone(), listener.clone());
        let mut total = UpdateReport::default();
        let editing = async {
            let mut is_under_way = false;
            loop {
                let (own, own_update) = (index.clone(), update.clone());
                let configured = tokio::select! {
                    configured = blocking(move || configure(&own, &own_update)) => configured,
                    () = stop.clone() => return Ok(()),
                };
                let (draft, report) = match configured {
                    Err(Error::Busy(_)) => continue,
                    // Another command has retired the index, or dropped its last source.
                    Err(Error::NoSources(_)) if is_under_way => return Ok(()),
                    configured => configured?,
                };
                is_under_way = true;
                let (sender, batches) = mpsc::unbounded_channel();
                let (feeds, controls) = feed::open_all(&draft, &sender)?;
                let board = Board::new(feeds.iter().map(|lane| lane.name.clone()));
                let mut editor = Editor::new(draft, controls, update.allow_empty, &publisher, &listener, &mut total);
                editor.announce(report);
                let reading = async {
                    tokio::select! {
                        error = scheduler::run(feeds, &board) => error,
                        () = board.report_to(&listener) => None,
                        () = stop.clone() => None,
                    }
                };
                let ending = editor.run(batches, reading).await;
                board.report(&listener);
                match ending? {
                    Ending::Reconfigured => update = Update { allow_empty: update.allow_empty, ..Update::default() },
                    Ending::Stopped => return Ok(()),
                }
            }
        };
        publisher.beside(editing).await.map(|()| total)
    }
}

/// Commits the update's settings, without reading any source.
fn configure(index: &LocalIndex, update: &Update) -> Result<(Draft, UpdateReport)> {
    index.change(|| {
        let mut draft = Draft::new(index, update.analyser)?;
        let (known, named) = (draft.ledger.sources.clone(), draft.ledger.apply(update)?);
        for source in draft.ledger.sources.iter().filter(|source| named.contains(&source.id)) {
            if !source.spec.is_repeatable() {
                return Err(Error::CannotBeWatched);
            } else if source.spec.is_missing() && known.iter().all(|known| known.id != source.id) {
                // A typing error must not be remembered.
                return Err(SourceError::Missing(source.spec.to_string().into()).into());
            }
        }
        if !draft.ledger.sources.iter().any(|source| source.spec.is_repeatable()) {
            return Err(Error::NoSources(index.name().to_string()));
        }
        draft.retired &= update.sources.is_empty();
        let report = draft.drop_orphans()?;
        let report = if draft.previous.is_some() { draft.finish(report)? } else { report };
        Ok((draft, report))
    })
}
