//! Turns batches into editions.
//!
//! One job at a time takes all the waiting batches into the log, merges runs, and sends large ones ahead to the nodes.
//! While a job is slow, small batches go into the tip of editions of their own, so no backfill or merge delays them.
//! The index is locked only while there is work, so other commands can change it in between.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::batch::{Batch, SMALL_BYTES};
use super::feed::Controls;
use super::job::{Absorbed, absorb};
use super::publisher::Publisher;
use super::{Event, Listener};
use crate::error::{Error, Result};
use crate::home::{Draft, Head, Storage, UpdateReport, across_editions};
use crate::store::blocking;
use crate::store::files::Lock;

/// Each edition sends a root to the nodes and to every subscriber, so a source that never rests makes them no faster than this.
const EDITION_INTERVAL: Duration = Duration::from_millis(500);
/// A job that takes longer is not waited for by the small batches.
const JOB_PATIENCE: Duration = Duration::from_millis(200);
/// How often an idle editor looks for other commands' changes.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a stop waits for the batches at hand. What is left is read again by the next run.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum Ending {
    Stopped,
    /// Another command has changed the sources or their cursors.
    Reconfigured,
}

pub(super) struct Editor<'a> {
    /// The log as it was last committed. Editions since have only had other tips.
    draft: Arc<Draft>,
    head: Option<Head>,
    /// The batches that are not in the log, the oldest first. A job has the first of them.
    queue: Vec<Arc<Batch>>,
    /// How many of them the newest edition's tip has.
    in_tip: usize,
    next_edition: Instant,
    controls: Controls,
    allow_empty: bool,
    publisher: &'a Publisher,
    listener: &'a Listener,
    total: &'a mut UpdateReport,
}

impl<'a> Editor<'a> {
    pub fn new(
        draft: Draft,
        controls: Controls,
        allow_empty: bool,
        publisher: &'a Publisher,
        listener: &'a Listener,
        total: &'a mut UpdateReport,
    ) -> Self {
        let (head, next_edition) = (draft.previous.clone(), Instant::now());
        Self {
            draft: for_watching(draft),
            head,
            queue: Vec::new(),
            in_tip: 0,
            next_edition,
            controls,
            allow_empty,
            publisher,
            listener,
            total,
        }
    }

    /// Counts a commit, and tells of it if it has made an edition.
    pub fn announce(&mut self, report: UpdateReport) {
        if report.edition != self.total.edition {
            self.listener.0(Event::Edition(&report));
            self.publisher.send_newest();
            self.next_edition = Instant::now() + EDITION_INTERVAL;
        }
        *self.total = report.after(self.total);
    }

    /// Edits until `reading` ends, whose error it passes on.
    pub async fn run(
        &mut self,
        mut batches: mpsc::UnboundedReceiver<Batch>,
        reading: impl Future<Output = Option<Error>>,
    ) -> Result<Ending> {
        let (is_stopping, mut error) = (tokio_util::sync::CancellationToken::new(), None);
        let stopping = async {
            error = reading.await;
            is_stopping.cancel();
            sleep(STOP_TIMEOUT).await;
        };
        let editing = async {
            loop {
                let is_last = is_stopping.is_cancelled();
                self.queue.extend(std::iter::from_fn(|| batches.try_recv().ok()).map(Arc::new));
                let lock = if self.queue.is_empty() { None } else { Some(self.lock().await?) };
                if !self.adopt_others_changes().await? {
                    return Ok(Ending::Reconfigured);
                } else if lock.is_some() {
                    self.work(&mut batches).await?;
                    continue;
                } else if is_last {
                    return Ok(Ending::Stopped);
                }
                // The index may have been published for the first time meanwhile.
                self.publisher.send_newest();
                let next = timeout(IDLE_INTERVAL, is_stopping.run_until_cancelled(batches.recv())).await;
                self.queue.extend(next.ok().flatten().flatten().map(Arc::new));
            }
        };
        let ending = tokio::select! {
            ending = editing => ending,
            () = stopping => Ok(Ending::Stopped),
        };
        error.map_or(ending, Err)
    }

    /// Rests until an edition is due, and meanwhile leaves the index to other commands.
    async fn lock(&self) -> Result<Lock> {
        sleep_until(self.next_edition).await;
        loop {
            let index = self.draft.index.clone();
            match blocking(move || index.lock_for("update")).await {
                Err(Error::Busy(_)) => {}
                outcome => return outcome,
            }
        }
    }

    /// Goes on from an edition that another command has made. Gives `false` if the feeds no longer fit it.
    async fn adopt_others_changes(&mut self) -> Result<bool> {
        let index = self.draft.index.clone();
        if index.head()?.map(|head| head.ledger) == self.head.as_ref().map(|head| head.ledger) {
            return Ok(true);
        }
        let draft = blocking(move || across_editions(|| Draft::new(&index, None))).await?;
        let (fits, report) =
            (draft.ledger.sources == self.draft.ledger.sources, draft.describe(UpdateReport::default()));
        self.head = draft.previous.clone();
        self.draft = for_watching(draft);
        self.announce(report);
        Ok(fits)
    }

    fn drop_void_batches(&mut self) {
        self.queue.retain(|batch| {
            self.controls.get(&batch.source).is_some_and(|control| control.generation() == batch.generation)
        });
    }

    /// Runs jobs until no edition has a fresh document in its tip. Needs the lock.
    async fn work(&mut self, batches: &mut mpsc::UnboundedReceiver<Batch>) -> Result<()> {
        loop {
            self.queue.extend(std::iter::from_fn(|| batches.try_recv().ok()).map(Arc::new));
            self.drop_void_batches();
            let (taken, patience_ends) = (self.queue.len(), Instant::now() + JOB_PATIENCE);
            let mut job =
                pin!(job(self.draft.clone(), self.queue.clone(), self.allow_empty, self.publisher, self.listener));
            let absorbed = loop {
                let has_news = self.small_batches().len() > self.in_tip;

                tokio::select! {
                    absorbed = &mut job => break absorbed?,
                    Some(batch) = batches.recv() => self.queue.push(Arc::new(batch)),
                    () = sleep_until(self.next_edition.max(patience_ends)), if has_news => self.commit_tip(None).await?,
                }
            };
            self.queue.drain(..taken);
            self.commit_log(absorbed).await?;
            if self.in_tip == 0 {
                return Ok(());
            }
        }
    }

    /// Those that a tip can hold. A source's batches keep their order, so none passes a large one.
    fn small_batches(&self) -> Vec<Arc<Batch>> {
        let (mut blocked, mut bytes) = (BTreeSet::new(), 0);
        let fits = |batch: &&Arc<Batch>| {
            let is_far = batch.scanned.as_ref().is_some_and(|scanned| scanned.lag.is_far);
            let fits = !is_far && bytes + batch.items.bytes <= SMALL_BYTES && !blocked.contains(&batch.source);
            if fits {
                bytes += batch.items.bytes
            } else {
                _ = blocked.insert(batch.source)
            }
            fits
        };
        self.queue.iter().filter(fits).cloned().collect()
    }

    /// Commits a job's work. What the tip showed, and the job did not have, stays in the tip.
    async fn commit_log(&mut self, Absorbed { mut draft, report, rewound }: Absorbed) -> Result<()> {
        for (source, error) in rewound {
            if let Some((control, state)) = self.controls.get(&source).zip(draft.ledger.source(source)) {
                control.rewind(state.cursor.clone(), error);
            }
        }
        self.drop_void_batches();
        let had_tip = std::mem::take(&mut self.in_tip) > 0;
        draft.has_changes |= had_tip
            && self.head.as_ref().map(|head| head.root.hash()) != draft.previous.as_ref().map(|head| head.root.hash());
        if had_tip && !self.small_batches().is_empty() {
            self.draft = Arc::new(draft);
            return self.commit_tip(Some(report)).await;
        }
        draft.previous = self.head.clone();
        let (report, draft) = blocking(move || {
            let report = draft.commit(draft.next_offset, report);
            // What cannot be removed now is tried again after the next job.
            _ = draft.index.collect_garbage();
            (report, draft)
        })
        .await;
        (self.head, self.draft) = (draft.previous.clone(), Arc::new(draft));
        report.map(|report| self.announce(report))
    }

    /// `of_log` counts what the log has gained since the last commit, when no job is running.
    async fn commit_tip(&mut self, of_log: Option<UpdateReport>) -> Result<()> {
        let (base, batches, head, allow_empty) =
            (self.draft.clone(), self.small_batches(), self.head.clone(), self.allow_empty);
        self.in_tip = batches.len();
        let commit = move || {
            let mut draft = absorb(&base, batches, allow_empty, &())?.draft;
            draft.has_changes |=
                head.as_ref().map(|head| head.root.hash()) != base.previous.as_ref().map(|head| head.root.hash());
            if !draft.has_changes && of_log.is_none() {
                return Ok(None);
            }
            draft.previous = head;
            draft.mark_deleted();
            Ok::<_, Error>(Some((draft.commit(base.next_offset, of_log.unwrap_or_default())?, draft.previous)))
        };
        if let Some((report, head)) = blocking(commit).await? {
            self.head = head;
            self.announce(report);
        }
        Ok(())
    }
}

fn for_watching(mut draft: Draft) -> Arc<Draft> {
    draft.last_run_storage = Storage::InlineIfSmall;
    Arc::new(draft)
}

async fn job(
    base: Arc<Draft>,
    batches: Vec<Arc<Batch>>,
    allow_empty: bool,
    publisher: &Publisher,
    listener: &Listener,
) -> Result<Absorbed> {
    let (listener, before) = (listener.clone(), base.manifest());
    let absorbed = blocking(move || {
        let mut absorbed = absorb(&base, batches, allow_empty, &listener)?;
        absorbed.draft.tidy().map(|()| absorbed)
    });
    let absorbed = absorbed.await?;
    publisher.send_ahead(absorbed.draft.manifest().into_iter().filter(|run| !before.contains(run)).collect()).await;
    Ok(absorbed)
}
