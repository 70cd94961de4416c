//! Decides when each source takes a step, and on which worker. It is the same for every kind of source.
//!
//! A source that is far behind has a worker of its own. Near its head it is handed to the livefill worker, which takes
//! one step at a time. A step that keeps that worker waiting is left to finish on its own, so no source delays another.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::future::{Either, select_all};
use futures::stream::FuturesUnordered;
use rand::RngExt;
use rand::rngs::StdRng;
use spinney_spider::Lag;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::status::{Board, Phase, Row};
use crate::error::Error;

/// A save is several file events, and a file that was only just written would be read twice.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How long the livefill worker waits for one step.
const PATIENCE: Duration = Duration::from_millis(250);
/// Further sources that are behind take turns, a step each.
const MAX_BACKFILLS: usize = 32;
/// The pause after a failure doubles between these, less up to half by chance.
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// A source with its cursor, as the scheduler sees it.
#[async_trait]
pub(super) trait Feed: Send {
    /// Reads the next step and hands it on.
    async fn step(&mut self, row: &Row) -> Result<Lag, Error>;

    /// How long its unconfirmed documents may stay while it fails, if it has any.
    fn tip_lifetime(&self) -> Option<Duration>;

    /// Withdraws them.
    fn flush_tip(&mut self);
}

pub(super) struct Lane {
    pub name: String,
    pub feed: Box<dyn Feed>,
    /// How often it is read without being woken.
    pub interval: Duration,
    pub wake: Arc<Notify>,
}

/// A lane, and when and where it takes its next step.
struct Scheduled {
    lane: Lane,
    row: Row,
    due: Instant,
    is_woken: bool,
    needs_own_worker: bool,
    failures: u32,
    succeeded: Instant,
}

struct Stepped {
    scheduled: Scheduled,
    outcome: Result<Lag, Error>,
    started: Instant,
    /// Its turn on the livefill worker, if it had one.
    turn: Option<u64>,
}

/// The pause after so many failures in a row.
pub(super) fn backoff(failures: u32, rng: &mut StdRng) -> Duration {
    MIN_BACKOFF
        .saturating_mul(1 << failures.saturating_sub(1).min(16))
        .min(MAX_BACKOFF)
        .mul_f64(rng.random_range(0.5..=1.0))
}

impl Scheduled {
    fn flush_time(&self) -> Option<Instant> {
        self.lane.feed.tip_lifetime().filter(|_| self.failures > 0).map(|lifetime| self.succeeded + lifetime)
    }

    async fn step(mut self, turn: Option<u64>) -> Stepped {
        let started = Instant::now();
        Stepped { outcome: self.lane.feed.step(&self.row).await, scheduled: self, started, turn }
    }
}

impl Stepped {
    /// Schedules the next step, or gives why there is none.
    fn reschedule(self, rng: &mut StdRng) -> Result<Scheduled, Option<Error>> {
        let (Self { scheduled: mut next, outcome, started, .. }, now) = (self, Instant::now());
        let (phase, lag) = match &outcome {
            Ok(lag) => (if lag.is_far { Phase::Backfill } else { Phase::Livefill }, Some(*lag)),
            Err(Error::Source(error)) if error.is_permanent() => (Phase::Stopped, None),
            Err(_) => (Phase::Retrying, None),
        };
        next.row.update(|row| {
            (row.phase, row.last_error) =
                (phase, outcome.as_ref().err().map(Error::to_string).or(row.last_error.take()));
            (row.lag, row.lag_unit) = lag.map_or((row.lag, row.lag_unit), |lag| (lag.amount, lag.unit));
        });
        if phase == Phase::Stopped {
            next.lane.feed.flush_tip();
            return Err(outcome.err());
        }
        (next.failures, next.succeeded) = if outcome.is_ok() { (0, now) } else { (next.failures + 1, next.succeeded) };
        (next.is_woken, next.needs_own_worker) = (false, phase != Phase::Livefill || now - started > PATIENCE);
        next.due = match lag {
            None => now + backoff(next.failures, rng),
            Some(lag) if lag.amount > 0 => now,
            Some(_) => now + next.lane.interval,
        };
        Ok(next)
    }
}

/// Returns when every source has stopped, with the last one's error.
pub(super) async fn run(lanes: Vec<Lane>, board: &Board) -> Option<Error> {
    run_seeded(lanes, board, rand::make_rng()).await
}

async fn run_seeded(lanes: Vec<Lane>, board: &Board, mut rng: StdRng) -> Option<Error> {
    let now = Instant::now();
    let schedule = |(place, lane)| Scheduled {
        lane,
        row: board.row(place),
        due: now,
        is_woken: false,
        needs_own_worker: true,
        failures: 0,
        succeeded: now,
    };
    let mut waiting: Vec<_> = lanes.into_iter().enumerate().map(schedule).collect();
    let (mut running, mut last_error, mut turns) = (FuturesUnordered::new(), None, 0);
    // The turn that the livefill worker waits for, until when, and whose it is.
    let mut livefill: Option<(u64, Instant, Row)> = None;
    while !waiting.is_empty() || !running.is_empty() {
        let now = Instant::now();
        if let Some((_, _, row)) = livefill.take_if(|(_, until, _)| *until <= now) {
            row.update(|row| row.phase = Phase::Backfill);
        }
        waiting
            .iter_mut()
            .filter(|it| it.flush_time().is_some_and(|time| time <= now))
            .for_each(|it| it.lane.feed.flush_tip());
        // Someone is waiting for a source that was woken, and nobody for one that is only polled.
        waiting.sort_by_key(|it| (!it.is_woken, it.due));
        while let Some(place) = waiting.iter().position(|it| {
            it.due <= now
                && if it.needs_own_worker { running.len() < MAX_BACKFILLS || it.is_woken } else { livefill.is_none() }
        }) {
            let scheduled = waiting.remove(place);
            let turn = (!scheduled.needs_own_worker).then(|| {
                turns += 1;
                livefill.insert((turns, now + PATIENCE, scheduled.row.clone())).0
            });
            running.push(scheduled.step(turn));
        }
        let times = waiting
            .iter()
            .flat_map(|it| [Some(it.due), it.flush_time()])
            .chain([livefill.as_ref().map(|(_, until, _)| *until)]);
        let next = times.flatten().filter(|time| *time > now).min();
        let wakes: Vec<_> = waiting.iter().map(|it| Box::pin(it.lane.wake.notified())).collect();
        let event = tokio::select! {
            Some(stepped) = running.next() => Either::Left(stepped),
            place = async { select_all(wakes).await.1 }, if !waiting.is_empty() => Either::Right(place),
            () = sleep_until(next.unwrap_or(now)), if next.is_some() => continue,
        };
        match event {
            Either::Left(stepped) => {
                livefill.take_if(|(turn, ..)| Some(*turn) == stepped.turn);
                match stepped.reschedule(&mut rng) {
                    Ok(scheduled) => waiting.push(scheduled),
                    Err(error) => last_error = error.or(last_error),
                }
            }
            Either::Right(place) => {
                // One that keeps failing may be woken just as often.
                let pause = if waiting[place].failures > 0 { MIN_BACKOFF } else { DEBOUNCE };
                (waiting[place].due, waiting[place].is_woken) = (waiting[place].due.min(Instant::now() + pause), true);
            }
        }
    }
    last_error
}

#[cfg(test)]
mod tests;
