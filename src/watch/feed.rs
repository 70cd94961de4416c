//! A followed source: takes its steps, and hands those that change anything to the editor.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use spinney_spider::{Coverage, Cursor, Document, Item, Lag, Scanned, Sink, Source, Stopped};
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
}

pub(super) type Controls = BTreeMap<SourceId, Arc<Control>>;

impl Control {
    /// Voids the feed's batches so far, and has it go on from a cursor.
    pub fn rewind(&self, cursor: Cursor, error: Option<Error>) {
        let mut state = self.state.lock();
        *state = Steering { generation: state.generation + 1, rewind: Some((cursor, error)) };
        self.wake.notify_one();
    }

    pub fn generation(&self) -> u32 {
        self.state.lock().generation
    }
}

struct SourceFeed {
    id: SourceId,
    /// It is away while it takes a step.
    source: Option<Box<dyn Source>>,
    is_repeatable: bool,
    cursor: Cursor,
    /// What the editor was last given, and when.
    sent: Option<(Cursor, Vec<Document>, Instant)>,
    tip_lifetime: Option<Duration>,
    control: Arc<Control>,
    room: Arc<Semaphore>,
    editor: mpsc::UnboundedSender<Batch>,
    spool_folder: PathBuf,
}

/// Opens the draft's sources. A pipe is read only if it was named.
pub(super) fn open_all(
    draft: &Draft,
    named: &[SourceId],
    editor: &mpsc::UnboundedSender<Batch>,
) -> Result<(Vec<Lane>, Controls)> {
    let (mut lanes, mut controls, spool_folder) = (Vec::new(), Controls::new(), draft.index.runs().0);
    files::create_folder(&spool_folder)?;
    for state in draft.ledger.sources.iter().filter(|state| state.spec.is_repeatable() || named.contains(&state.id)) {
        let (mut source, control) =
            (state.spec.open(&draft.index.context_for(&state.spec))?, Arc::<Control>::default());
        let wake = control.wake.clone();
        let interval = source.follow(Arc::new(move || wake.notify_one()));
        let feed = SourceFeed {
            id: state.id,
            source: Some(source),
            is_repeatable: state.spec.is_repeatable(),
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
        let (mut source, cursor) =
            (self.source.take().ok_or(spinney_spider::SourceError::Stopped)?, self.cursor.clone());
        let mut collector = Collector {
            items: Items::new(&self.spool_folder),
            failure: None,
            row: row.clone(),
            editor: self.editor.clone(),
        };
        let (scanned, source, mut collector) =
            blocking(move || (source.scan(&cursor, &mut collector), source, collector)).await;
        self.source = Some(source);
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
    async fn step(&mut self, row: &Row) -> Result<Option<Lag>> {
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
        Ok(self.is_repeatable.then_some(lag))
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
