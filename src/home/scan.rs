//! Reads a source to its head, and passes its items to an intake.
//!
//! Both run on one thread: handing each small document to another core would cost more than taking it in.

use spinney_spider::{Context, Coverage, Cursor, Item, Scanned, Sink, Stopped};

use super::Observer;
use super::intake::{Intake, Scan};
use super::ledger::SourceState;
use crate::error::{Error, Result};

struct Reading<'a, 'b> {
    intake: &'a mut Intake<'b>,
    scan: Scan,
    failure: Option<Error>,
    observer: &'a dyn Observer,
    name: String,
}

impl Sink for Reading<'_, '_> {
    fn item(&mut self, item: Item) -> Result<(), Stopped> {
        self.intake.take(&mut self.scan, item).map_err(|error| {
            self.failure = Some(error);
            Stopped
        })
    }

    fn progress(&mut self, done: u64, total: Option<u64>) {
        self.observer.progress(&self.name, done, total);
    }
}

/// Takes steps until there is no lag, and gives them as one.
pub(super) fn read_to_head(
    intake: &mut Intake,
    state: &SourceState,
    context: &Context,
    observer: &dyn Observer,
) -> Result<(Scan, Scanned)> {
    let (mut source, scan) = (state.spec.open(context)?, intake.begin(state.id)?);
    let mut reading = Reading { intake, scan, failure: None, observer, name: state.spec.to_string() };
    let mut step = |cursor: &Cursor, reading: &mut Reading| {
        reading.scan.unconfirmed.clear();
        source.scan(cursor, reading).map_err(|error| reading.failure.take().unwrap_or(error.into()))
    };
    let mut scanned = step(&state.cursor, &mut reading)?;
    let (is_whole, backlog) =
        (scanned.coverage != Coverage::Additions || state.cursor == Cursor::default(), scanned.lag.amount);
    while scanned.lag.amount > 0 {
        observer.catching_up(&reading.name, backlog.saturating_sub(scanned.lag.amount), backlog, scanned.lag.unit);
        scanned = step(&scanned.cursor, &mut reading)?;
    }
    Ok((reading.scan, Scanned { coverage: if is_whole { Coverage::Whole } else { Coverage::Additions }, ..scanned }))
}
