//! A source that stays open, with its cursor and its wakes.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use spinney_spider::{Context, Coverage, Cursor, Lag, Source, SourceError, SourceSpec};

use crate::support::{Found, Workspace};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Follower {
    source: Box<dyn Source>,
    pub cursor: Cursor,
    pub interval: Duration,
    pub wakes: mpsc::Receiver<()>,
}

pub struct Step {
    pub found: Found,
    pub coverage: Coverage,
    pub lag: Lag,
    pub tip_lifetime: Option<Duration>,
}

impl Step {
    /// The coverage, the URLs and the skips in one line.
    pub fn summary(&self) -> String {
        [vec![format!("{:?}", self.coverage)], self.found.urls(), self.found.skips()].concat().join(" ")
    }
}

impl Follower {
    pub fn at(space: &Workspace, name: &str) -> Self {
        Self::new(space, &SourceSpec::parse(space.path(name).to_str().unwrap(), space.options.clone()).unwrap())
    }

    pub fn new(space: &Workspace, spec: &SourceSpec) -> Self {
        let context = Context { home: space.path("site/home"), scratch: space.path("site/home/scratch") };
        let mut source = spec.open(&context).unwrap();
        let (waker, wakes) = mpsc::channel();
        let interval = source.follow(Arc::new(move || _ = waker.send(())));
        Self { source, cursor: Cursor::default(), interval, wakes }
    }

    /// As after a restart of the program.
    pub fn going_on_from(self, earlier: Self) -> Self {
        Self { cursor: earlier.cursor, ..self }
    }

    pub fn try_step(&mut self) -> Result<Step, SourceError> {
        let mut items = Vec::new();
        let scanned = self.source.scan(&self.cursor, &mut items)?;
        self.cursor = scanned.cursor;
        let found = Found { items, prefix: String::new() };
        Ok(Step { found, coverage: scanned.coverage, lag: scanned.lag, tip_lifetime: scanned.tip_lifetime })
    }

    pub fn step(&mut self) -> Step {
        self.try_step().unwrap()
    }

    pub fn error(&mut self) -> SourceError {
        self.try_step().err().unwrap()
    }

    /// Steps after each wake, until a step is as wanted.
    #[track_caller]
    pub fn woken_until(&mut self, is_wanted: impl Fn(&Step) -> bool) -> Step {
        loop {
            self.wakes.recv_timeout(PATIENCE).unwrap();
            if let Some(step) = self.try_step().ok().filter(&is_wanted) {
                return step;
            }
        }
    }

    #[track_caller]
    pub fn woken_with(&mut self, body: &str) -> Step {
        self.woken_until(|step| step.found.documents().iter().any(|document| document.body == body))
    }
}
