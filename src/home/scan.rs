//! Reads a source to its head on a thread of its own, and passes its items to an intake.

use std::sync::mpsc::{SyncSender, sync_channel};

use spinney_spider::{Context, Coverage, Cursor, Item, Scanned, Sink, Source, SourceError, Stopped};

use super::Observer;
use super::intake::{Intake, Scan};
use super::ledger::SourceState;
use crate::error::Result;

/// Items cross the channel in batches of about this many bytes, so that small documents cost little each.
const BATCH_BYTES: usize = 128 << 10;
const BATCHES_QUEUED: usize = 4;

/// What an item takes in memory, roughly.
pub(crate) fn size_of_item(item: &Item) -> usize {
    size_of::<Item>()
        + if let Item::Document(document) | Item::Unconfirmed(document) = item { document.body.len() } else { 0 }
}

struct Channel<'a> {
    /// `None` parts two steps.
    sender: SyncSender<Option<Vec<Item>>>,
    batch: Vec<Item>,
    bytes: usize,
    observer: &'a dyn Observer,
    source: String,
}

impl Channel<'_> {
    fn flush(&mut self) -> Result<(), Stopped> {
        self.bytes = 0;
        self.sender.send(Some(std::mem::take(&mut self.batch))).map_err(|_| Stopped)
    }

    /// Takes steps until there is no lag, and gives them as one.
    fn read_to_head(mut self, source: &mut dyn Source, cursor: &Cursor) -> Result<Scanned, SourceError> {
        let mut scanned = source.scan(cursor, &mut self)?;
        let is_whole = scanned.coverage != Coverage::Additions || *cursor == Cursor::default();
        let backlog = scanned.lag.amount;
        while self.flush().map(|()| scanned.lag.amount > 0)? {
            self.observer.catching_up(
                &self.source,
                backlog.saturating_sub(scanned.lag.amount),
                backlog,
                scanned.lag.unit,
            );
            self.sender.send(None).map_err(|_| Stopped)?;
            scanned = source.scan(&scanned.cursor, &mut self)?;
        }
        Ok(Scanned { coverage: if is_whole { Coverage::Whole } else { Coverage::Additions }, ..scanned })
    }
}

impl Sink for Channel<'_> {
    fn item(&mut self, item: Item) -> Result<(), Stopped> {
        self.bytes += size_of_item(&item);
        self.batch.push(item);
        if self.bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn progress(&mut self, done: u64, total: Option<u64>) {
        self.observer.progress(&self.source, done, total);
    }
}

pub(super) fn read_to_head(
    intake: &mut Intake,
    state: &SourceState,
    context: &Context,
    observer: &dyn Observer,
) -> Result<(Scan, Scanned)> {
    let (mut source, mut scan, (sender, batches)) =
        (state.spec.open(context)?, intake.begin(state.id)?, sync_channel(BATCHES_QUEUED));
    let channel = Channel { sender, batch: Vec::new(), bytes: 0, observer, source: state.spec.to_string() };
    std::thread::scope(|scope| {
        let reading = scope.spawn(move || channel.read_to_head(&mut *source, &state.cursor));
        for batch in batches {
            match batch {
                Some(items) => items.into_iter().try_for_each(|item| intake.take(&mut scan, item))?,
                None => scan.unconfirmed.clear(),
            }
        }
        Ok((scan, reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?))
    })
}
