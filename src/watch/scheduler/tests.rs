//! Scripted sources in virtual time.

use parking_lot::Mutex;
use rand::SeedableRng;
use spinney_spider::SourceError;
use tokio::time::{sleep, timeout};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const QUICK: Duration = Duration::from_millis(10);

type Outcome = Result<Lag, Error>;

/// What a source has done, in times since the start.
#[derive(Default)]
struct Diary {
    steps: Vec<(Duration, Duration)>,
    flushed: Option<Duration>,
}

struct Scripted {
    /// For each step by its number, how long it takes and how it ends.
    script: fn(usize) -> (Duration, Outcome),
    diary: Arc<Mutex<Diary>>,
    started: Instant,
}

#[async_trait]
impl Feed for Scripted {
    async fn step(&mut self, _: &Row) -> Outcome {
        let (start, (takes, outcome)) = (self.started.elapsed(), (self.script)(self.diary.lock().steps.len()));
        sleep(takes).await;
        self.diary.lock().steps.push((start, self.started.elapsed()));
        outcome
    }

    fn tip_lifetime(&self) -> Option<Duration> {
        self.diary.lock().flushed.is_none().then_some(100 * SECOND)
    }

    fn flush_tip(&mut self) {
        self.diary.lock().flushed = Some(self.started.elapsed());
    }
}

fn lane(interval: Duration, script: fn(usize) -> (Duration, Outcome)) -> (Lane, Arc<Mutex<Diary>>) {
    let diary = Arc::<Mutex<Diary>>::default();
    let feed = Box::new(Scripted { script, diary: diary.clone(), started: Instant::now() });
    (Lane { name: String::new(), feed, interval, wake: Arc::default() }, diary)
}

fn behind(amount: usize) -> Outcome {
    Ok(Lag { amount: amount as u64, unit: "blocks", is_far: amount > 2 })
}

fn passing_error() -> Outcome {
    Err(Error::NotHeld)
}

/// Runs the scheduler until `beside` ends.
async fn run_with(lanes: Vec<Lane>, beside: impl AsyncFnOnce(&Board)) {
    let board = Board::new(lanes.iter().map(|_| String::new()));
    tokio::select! {
        error = run_seeded(lanes, &board, StdRng::seed_from_u64(1)) => panic!("it ended with {error:?}"),
        () = beside(&board) => {}
    }
}

fn phases(board: &Board) -> Vec<Phase> {
    board.rows().iter().map(|row| row.phase).collect()
}

#[tokio::test(start_paused = true)]
async fn a_source_is_handed_over_near_its_head_and_delays_no_live_one_until_then() {
    let (large, backfill) =
        lane(HOUR, |step| (if step < 8 { 10 * SECOND } else { QUICK }, behind(10usize.saturating_sub(step + 1))));
    let (small, live) = lane(HOUR, |_| (QUICK, behind(0)));
    let wake = small.wake.clone();
    run_with(vec![large, small], async |board| {
        sleep(15 * SECOND).await;
        assert_eq!((phases(board), board.rows()[0].lag), (vec![Phase::Backfill, Phase::Livefill], 9));
        (0..5).for_each(|_| wake.notify_one());
        sleep(100 * SECOND).await;
        assert_eq!((phases(board), board.rows()[0].lag), (vec![Phase::Livefill; 2], 0));
    })
    .await;
    assert_eq!(
        live.lock().steps.iter().map(|step| step.0).collect::<Vec<_>>(),
        [Duration::ZERO, 15 * SECOND + DEBOUNCE]
    );
    let steps = &backfill.lock().steps;
    assert!(steps.len() == 10 && steps.windows(2).all(|pair| pair[0].1 == pair[1].0), "{steps:?}");
}

#[tokio::test(start_paused = true)]
async fn live_sources_take_turns_while_backfills_run_side_by_side() {
    let (lanes, diaries): (Vec<_>, Vec<_>) =
        (0..3).map(|_| lane(SECOND, |step| (10 * QUICK, behind(if step == 0 { 9 } else { 0 })))).unzip();
    run_with(lanes, async |_| sleep(10 * SECOND).await).await;
    assert!(diaries.iter().all(|diary| diary.lock().steps[1].0 == 10 * QUICK));
    let mut live: Vec<_> = diaries.iter().flat_map(|diary| diary.lock().steps[2..].to_vec()).collect();
    live.sort();
    assert!(live.len() > 20 && live.windows(2).all(|pair| pair[0].1 <= pair[1].0), "{live:?}");
}

#[tokio::test(start_paused = true)]
async fn a_live_source_that_hangs_holds_up_the_others_only_once_and_briefly() {
    let (hanging, _) = lane(SECOND, |step| (if step == 0 { QUICK } else { 60 * SECOND }, behind(0)));
    let (other, diary) = lane(SECOND, |_| (QUICK, behind(0)));
    run_with(vec![hanging, other], async |board| {
        sleep(30 * SECOND).await;
        assert_eq!(phases(board), [Phase::Backfill, Phase::Livefill]);
        sleep(300 * SECOND).await;
    })
    .await;
    let delays: Vec<_> = diary
        .lock()
        .steps
        .windows(2)
        .map(|pair| pair[1].0 - pair[0].1 - SECOND)
        .filter(|delay| !delay.is_zero())
        .collect();
    assert!(delays.len() <= 1 && delays.iter().all(|delay| *delay <= PATIENCE), "{delays:?}");
}

#[tokio::test(start_paused = true)]
async fn failures_back_off_with_jitter_flush_the_tip_and_stop_no_other_source() {
    let (failing, diary) =
        lane(SECOND, |step| (QUICK, if (1..13).contains(&step) { passing_error() } else { behind(0) }));
    let (other, others) = lane(SECOND, |_| (QUICK, behind(0)));
    run_with(vec![failing, other], async |board| {
        sleep(200 * SECOND).await;
        assert_eq!(phases(board), [Phase::Retrying, Phase::Livefill]);
        sleep(HOUR).await;
        assert!(phases(board)[0] == Phase::Livefill && board.rows()[0].last_error.is_some());
    })
    .await;
    let diary = diary.lock();
    let pauses: Vec<_> = diary.steps[1..14].windows(2).map(|pair| pair[1].0 - pair[0].1).collect();
    for (pause, doublings) in pauses.iter().zip(0..) {
        let most = (MIN_BACKOFF * (1 << doublings)).min(MAX_BACKOFF);
        assert!((most / 2..=most + QUICK).contains(pause), "{pauses:?}");
    }
    assert!(pauses[10] != pauses[11] && others.lock().steps.len() > 3700);
    assert_eq!(diary.flushed, Some(QUICK + 100 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_lasting_failure_stops_its_source_and_the_last_one_ends_the_watch() {
    fn lasting() -> Outcome {
        Err(SourceError::BadOption { option: "--rate", problem: "wrong".to_owned() }.into())
    }
    let (early, first) = lane(SECOND, |_| (QUICK, lasting()));
    let (late, second) = lane(SECOND, |step| (QUICK, if step < 5 { behind(0) } else { lasting() }));
    let board = Board::new([String::new(), String::new()].into_iter());
    let error = timeout(HOUR, run(vec![early, late], &board)).await.unwrap();
    assert!(error.unwrap().to_string().contains("wrong") && phases(&board) == [Phase::Stopped; 2]);
    assert_eq!((first.lock().steps.len(), second.lock().steps.len()), (1, 6));
    assert_eq!(first.lock().flushed, Some(QUICK));
}
