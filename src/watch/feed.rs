//! A followed source: takes its steps, and hands those that change anything to the editor.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use spinney_spider::{Coverage, Cursor, Document, Item, Lag, Scanned, Sink, Source, SourceError, Stopped};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::Instant;

use super::batch::{Batch, Items};
use super::scheduler::{Feed, Lane};
use super::status::Row;
use crate::error::{Error, Result};
use crate::home::{Draft, SourceId};
use crate::store::{blocking, files};

/// A source waits while the editor has this many of its steps to take.
const MAX_WAITING_BATCHES: usize = 32;
/// A cursor that has passed no document is saved this often. After a crash, that stretch is looked at again.
const CURSOR_INTERVAL: Duration = Duration::from_secs(60);

/// A second clash within this time is no accident. It is above the longest pause after a failure.
const CLASH_MEMORY: Duration = Duration::from_secs(360);

/// The editor's hold on a feed.
#[derive(Default)]
pub(super) struct Control {
    state: Mutex<Steering>,
    wake: Arc<Notify>,
}

#[derive(Default)]
struct Steering {
    generation: u32,
    /// Where to go back to, and why if that is a failure.
    rewind: Option<(Cursor, Option<Error>)>,
    clashed: Option<Instant>,
}

pub(super) type Controls = BTreeMap<SourceId, Arc<Control>>;

impl Control {
    /// Voids the feed's batches so far, and has it go on from a cursor.
    pub fn rewind(&self, cursor: Cursor, error: Option<Error>) {
        let mut state = self.state.lock();
        // A file that is moved between two sources clashes with itself until the first has been read.
        let is_clash = matches!(error, Some(Error::UrlClash { .. }));
        let is_excused = is_clash && state.clashed.is_none_or(|time| time.elapsed() > CLASH_MEMORY);
        let (generation, clashed) = (state.generation + 1, is_clash.then(Instant::now));
        *state = Steering { generation, rewind: Some((cursor, error.filter(|_| !is_excused))), clashed };
        self.wake.notify_one();
    }

    pub fn generation(&self) -> u32 {
        self.state.lock().generation
    }
}

struct SourceFeed {
    id: SourceId,
    /// It is away while it takes a step.
    source: Option<Result<Box<dyn Source>, SourceError>>,
    /// Its steps to its head must count as one scan of all of it.
    needs_whole_scan: bool,
    cursor: Cursor,
    /// What the editor was last given, and when.
    sent: Option<(Cursor, Vec<Document>, Instant)>,
    tip_lifetime: Option<Duration>,
    control: Arc<Control>,
    room: Arc<Semaphore>,
    editor: mpsc::UnboundedSender<Batch>,
    spool_folder: PathBuf,
}

/// One that cannot be opened fails at its first step.
pub(super) fn open_all(draft: &Draft, editor: &mpsc::UnboundedSender<Batch>) -> Result<(Vec<Lane>, Controls)> {
    let (mut lanes, mut controls, spool_folder) = (Vec::new(), Controls::new(), draft.index.runs().0);
    files::create_folder(&spool_folder)?;
    for state in draft.ledger.sources.iter().filter(|state| state.spec.is_repeatable()) {
        let (mut source, control) = (state.spec.open(&draft.index.context_for(&state.spec)), Arc::<Control>::default());
        let wake = control.wake.clone();
        let interval =
            source.as_mut().map_or(Duration::MAX, |source| source.follow(Arc::new(move || wake.notify_one())));
        let feed = SourceFeed {
            id: state.id,
            source: Some(source),
            needs_whole_scan: draft.ledger.needs_whole_scan(state),
            cursor: state.cursor.clone(),
            sent: None,
            tip_lifetime: state.tip_lifetime,
            control: control.clone(),
            room: Arc::new(Semaphore::new(MAX_WAITING_BATCHES)),
            editor: editor.clone(),
            spool_folder: spool_folder.clone(),
        };
        lanes.push(Lane { name: state.spec.to_string(), feed: Box::new(feed), interval, wake: control.wake.clone() });
        controls.insert(state.id, control);
    }
    Ok((lanes, controls))
}

struct Collector {
    items: Items,
    failure: Option<Error>,
    row: Row,
    editor: mpsc::UnboundedSender<Batch>,
}

impl Collector {
    fn read_to_head(&mut self, source: &mut dyn Source) -> Result<Scanned, SourceError> {
        let mut scanned = source.scan(&Cursor::default(), self)?;
        // A file that is empty just now says nothing of what it had.
        let coverage = if scanned.cursor == Cursor::default() { scanned.coverage } else { Coverage::Whole };
        while scanned.lag.amount > 0 {
            self.row.update(|row| (row.lag, row.lag_unit) = (scanned.lag.amount, scanned.lag.unit));
            self.items.forget_unconfirmed();
            scanned = source.scan(&scanned.cursor, self)?;
        }
        Ok(Scanned { coverage, ..scanned })
    }
}

impl Sink for Collector {
    fn item(&mut self, item: Item) -> Result<(), Stopped> {
        if matches!(item, Item::Document(_)) {
            self.row.update(|row| row.documents += 1);
        }
        self.failure = self.items.push(item).err();
        if self.failure.is_some() || self.editor.is_closed() { Err(Stopped) } else { Ok(()) }
    }

    /// A scan that has found nothing new is not behind, however much it has yet to look at.
    fn progress(&mut self, done: u64, total: Option<u64>) {
        if let Some(total) = total.filter(|_| self.items.documents > 0) {
            self.row.update(|row| (row.lag, row.lag_unit) = (total.saturating_sub(done), "bytes"));
        }
    }
}

impl SourceFeed {
    async fn scan(&mut self, row: &Row) -> Result<(Items, Scanned)> {
        let (mut source, cursor) = (self.source.take().ok_or(SourceError::Stopped)??, self.cursor.clone());
        let is_whole = self.needs_whole_scan && cursor == Cursor::default();
        let mut collector = Collector {
            items: Items::new(&self.spool_folder),
            failure: None,
            row: row.clone(),
            editor: self.editor.clone(),
        };
        let scan = move || {
            let scanned =
                if is_whole { collector.read_to_head(&mut *source) } else { source.scan(&cursor, &mut collector) };
            (scanned, source, collector)
        };
        let (scanned, source, mut collector) = blocking(scan).await;
        self.source = Some(Ok(source));
        collector.failure.map_or_else(|| collector.items.close(), Err)?;
        Ok((collector.items, scanned?))
    }

    fn is_news(&self, items: &Items, scanned: &Scanned) -> bool {
        let Some((cursor, unconfirmed, time)) = &self.sent else { return true };
        let can_wait =
            scanned.coverage == Coverage::Additions && !items.has_skips() && time.elapsed() < CURSOR_INTERVAL;
        items.documents > 0 || !items.unconfirmed().eq(unconfirmed) || (scanned.cursor != *cursor && !can_wait)
    }
}

#[async_trait]
impl Feed for SourceFeed {
    async fn step(&mut self, row: &Row) -> Result<Lag> {
        let (generation, rewind) = {
            let mut state = self.control.state.lock();
            (state.generation, state.rewind.take())
        };
        if let Some((cursor, error)) = rewind {
            (self.cursor, self.sent) = (cursor, None);
            error.map_or(Ok(()), Err)?;
        }
        let (room, (items, scanned)) = (self.room.clone().acquire_owned().await.ok(), self.scan(row).await?);
        let lag = scanned.lag;
        (self.cursor, self.tip_lifetime) = (scanned.cursor.clone(), scanned.tip_lifetime);
        if self.is_news(&items, &scanned) {
            self.sent = Some((scanned.cursor.clone(), items.unconfirmed().cloned().collect(), Instant::now()));
            _ = self.editor.send(Batch { source: self.id, generation, items, scanned: Some(scanned), _room: room });
        }
        Ok(lag)
    }

    fn tip_lifetime(&self) -> Option<Duration> {
        self.tip_lifetime
    }

    fn flush_tip(&mut self) {
        if self.tip_lifetime.take().is_some() {
            let (source, generation, items) = (self.id, self.control.generation(), Items::new(&self.spool_folder));
            _ = self.editor.send(Batch { source, generation, items, scanned: None, _room: None });
            self.sent = None;
        }
    }
}
