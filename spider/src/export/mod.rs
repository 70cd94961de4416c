//! Exports: one stream that holds many documents.
//!
//! A stream is read whole, in bounded memory. Only a plain JSON Lines file is read from where it was left.

mod growing;
mod input;
mod json;
mod line_ends;
mod prefix;
mod rotation;
mod split;
mod table;
mod warc;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::growing::GrowingFile;
pub(crate) use self::input::Input;
use self::input::{Kind, Meter};
use crate::document::Draft;
use crate::fields::{Record, Role};
use crate::output::Output;
use crate::source::NEVER;
use crate::spec::Rules;
use crate::{Coverage, Cursor, Reason, Scanned, Sink, Source, SourceError, Stopped, screen};

const EXPECTED_JSON: &str = r#"JSON Lines or a JSON array of objects like {"url": "…", "title": "…", "body": "…"}"#;
const EXPECTED_TABLE: &str = "a header row with the columns url (or link, id) and body (or text, content), then rows";
const EXPECTED_WARC: &str = "WARC records of HTML, PDF or text pages";
const EXPECTED_ANY: &str = "JSON Lines, a JSON array, CSV or TSV with the fields url and body, or WARC";

pub(crate) struct StandardInput {
    pub rules: Rules,
}

impl StandardInput {
    pub const NAME: &str = "standard input";
}

impl Source for StandardInput {
    fn scan(&mut self, _: &Cursor, sink: &mut dyn Sink) -> Result<Scanned, SourceError> {
        let input = Input::open(io::stdin(), "", None).map_err(|error| Failure::Io(error).at(Self::NAME))?;
        scan(input, Self::NAME, &self.rules, sink).map(|()| Scanned::at_head(Cursor::default(), Coverage::Whole))
    }

    /// A scan reads to the end, after which there is nothing to wait for.
    fn follow(&mut self, _: Arc<dyn Fn() + Send + Sync>) -> Duration {
        NEVER
    }
}

pub(crate) fn scan(input: Input, name: &str, rules: &Rules, sink: &mut dyn Sink) -> Result<(), SourceError> {
    let mut records = Records::new(name, rules, sink, input.meter.clone());
    let nothing_in =
        |found: &str, expected| SourceError::NoDocuments { place: name.into(), found: found.into(), expected };
    let (outcome, expected) = match input.kind {
        _ if input.is_blank => return Ok(()),
        Some(Kind::Json(layout)) => (json::read(input.reader, layout, &mut records), EXPECTED_JSON),
        Some(Kind::Table(Some(dialect))) => (table::read(input.reader, dialect, &mut records), EXPECTED_TABLE),
        Some(Kind::Warc) => (warc::read(input.reader, &mut records), EXPECTED_WARC),
        Some(Kind::Table(None)) => {
            return Err(nothing_in(&format!("it starts with {:?}", input.first_line), EXPECTED_TABLE));
        }
        None => return Err(nothing_in(&format!("it starts with {:?}", input.first_line), EXPECTED_ANY)),
    };
    outcome.map_err(|failure| failure.at(name))?;
    records.report_progress();
    records.output.finish(name, expected)
}

/// What ends the reading of a stream. The documents after the damage are unknown, so the scan fails as a whole.
enum Failure {
    Stopped,
    Io(io::Error),
}

impl Failure {
    fn damaged(problem: String) -> Self {
        Self::Io(io::Error::new(io::ErrorKind::InvalidData, problem))
    }

    fn at(self, place: &str) -> SourceError {
        match self {
            Self::Stopped => SourceError::Stopped,
            Self::Io(cause) => SourceError::Unreadable { place: place.to_owned(), cause },
        }
    }
}

impl From<Stopped> for Failure {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// What becomes of a sound record.
enum Screened {
    Passed(Draft),
    Withheld { url: String, reason: Reason },
}

/// Where the readers of all formats put what they find.
struct Records<'a> {
    name: &'a str,
    rules: &'a Rules,
    output: Output<'a>,
    meter: Meter,
    reported: u64,
    /// Whether the last record was.
    is_cut_short: bool,
}

impl<'a> Records<'a> {
    fn new(name: &'a str, rules: &'a Rules, sink: &'a mut dyn Sink, meter: Meter) -> Self {
        Self { name, rules, output: Output::new(sink), meter, reported: 0, is_cut_short: false }
    }

    fn put(&mut self, line: u64, record: Result<Record, Reason>) -> Result<(), Stopped> {
        let outcome = record.and_then(|record| self.draft(record));
        self.is_cut_short = matches!(outcome, Err(Reason::CutShort));
        self.report_progress();
        let place = || format!("{}:{line}", self.name);
        match outcome {
            Ok(Screened::Passed(draft)) => self.output.emit(place, draft),
            Ok(Screened::Withheld { url, reason }) => self.output.leave_out(place(), url, reason),
            Err(reason) => self.output.skip(place(), reason),
        }
    }

    fn draft(&self, mut record: Record) -> Result<Screened, Reason> {
        let missing = |what: &str| Reason::BadRecord(format!("the record has no {what}"));
        let mut url = record.take_text(Role::Url).ok_or_else(|| missing("url (or link, id)"))?;
        if url.trim().len() < url.len() {
            url = url.trim().to_owned();
        }
        if !record.has_text_field {
            return Err(missing("body (or text, content)"));
        }
        if !self.rules.filter.admits(&url) {
            return Err(Reason::Filtered);
        }
        let is_allowed = self.rules.filter.allows(&url);
        let mut draft = Draft::default();
        draft.document.url = self.rules.base.join_record(url);
        draft.document.body = record.take_text(Role::Body).unwrap_or_default();
        record.describe(&mut draft);
        if draft.document.is_blank() {
            return Err(Reason::Empty);
        }
        let draft = draft.finish()?;
        if !is_allowed && let Err(reason) = screen::check_text(&draft.document) {
            return Ok(Screened::Withheld { url: draft.document.url, reason });
        }
        Ok(Screened::Passed(draft))
    }

    fn report_progress(&mut self) {
        let done = self.meter.bytes_read();
        if std::mem::replace(&mut self.reported, done) != done {
            self.output.progress(done, self.meter.total);
        }
    }
}
