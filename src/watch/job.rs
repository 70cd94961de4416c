//! Takes batches into a copy of the draft. A source whose batch cannot go in is left out, and the others go ahead.

use std::sync::Arc;

use super::batch::Batch;
use crate::error::{Error, Result};
use crate::home::{Draft, Intake, Observer, SourceId, UpdateReport};

pub(super) struct Absorbed {
    pub draft: Draft,
    pub report: UpdateReport,
    /// Sources that must go on from the draft's cursors, each with why if that is a failure.
    pub rewound: Vec<(SourceId, Option<Error>)>,
}

/// It blocks. The draft that it gives has a new run, and is neither tidied nor committed.
pub(super) fn absorb(
    base: &Draft,
    mut batches: Vec<Arc<Batch>>,
    allow_empty: bool,
    observer: &dyn Observer,
) -> Result<Absorbed> {
    let mut rewound = Vec::new();
    loop {
        let (mut draft, mut builder) = (base.clone(), base.builder()?);
        let mut index = |offset, document| builder.add(offset, document);
        let mut intake = Intake::new(&mut draft, None, observer, &mut index)?;
        let taken = batches
            .iter()
            .try_for_each(|batch| take(&mut intake, batch, allow_empty).map_err(|error| (batch.source, error)));
        match taken.and_then(|()| intake.check_clashes()) {
            Ok(()) => {
                // A few recovered documents may have been deleted since. Most of them means that a source is lacking.
                let ledger = &intake.draft.ledger;
                if ledger.is_all_read() && (allow_empty || 2 * ledger.unclaimed() <= ledger.documents()) {
                    intake.remove_orphans(true);
                }
                rewound.extend(intake.rewind().into_iter().map(|source| (source, None)));
                let report = intake.finish();
                return draft.append(builder).map(|()| Absorbed { draft, report, rewound });
            }
            Err((_, error @ Error::File { .. })) => return Err(error),
            Err((source, error)) => {
                batches.retain(|batch| batch.source != source);
                rewound.push((source, Some(error)));
            }
        }
    }
}

fn take(intake: &mut Intake, batch: &Batch, allow_empty: bool) -> Result<()> {
    let Some(scanned) = batch.scanned.clone() else {
        intake.draft.set_unconfirmed(batch.source, Vec::new());
        return Ok(());
    };
    let mut scan = intake.begin(batch.source)?;
    batch.items.visit(|item| intake.take(&mut scan, item))?;
    intake.end(scan, scanned, allow_empty).map(drop)
}
