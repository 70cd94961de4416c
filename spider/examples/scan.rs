//! Scans one source and prints what it finds as JSON Lines, or with `--count` only the totals.
//!
//! `scan SOURCE [--count] [--follow] [--state FOLDER]`. With `--state`, a second run passes over what has not
//! changed. With `--follow`, it goes on until it is interrupted.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::Instant;
use std::{env, fs};

use serde_json::json;
use spinney_spider::{Context, Cursor, Item, Options, Sink, Source, SourceSpec, Stopped};

struct Printer {
    is_quiet: bool,
    counts: BTreeMap<&'static str, u64>,
}

impl Sink for Printer {
    fn item(&mut self, item: Item) -> Result<(), Stopped> {
        let label = match &item {
            Item::Document(_) => "documents",
            Item::Unconfirmed(_) => "unconfirmed",
            Item::Unchanged { .. } => "unchanged",
            Item::Skipped(skip) | Item::Withheld { skip, .. } => skip.reason.label(),
        };
        *self.counts.entry(label).or_default() += 1;
        match item {
            _ if self.is_quiet => Ok(()),
            Item::Document(found) | Item::Unconfirmed(found) => {
                let (url, title, body) = (found.url, found.title, found.body);
                let line = json!({"url": url, "title": title, "body": body, "time": found.time, "tags": found.tags});
                writeln!(io::stdout(), "{line}")
            }
            Item::Unchanged { .. } => Ok(()),
            Item::Skipped(skip) | Item::Withheld { skip, .. } => {
                writeln!(io::stderr(), "{}: {}", skip.place, skip.reason)
            }
        }
        .map_err(|_| Stopped)
    }

    fn progress(&mut self, _: u64, _: Option<u64>) {}
}

/// Steps until the source is at its head, and keeps the cursor in a file.
fn catch_up(source: &mut dyn Source, cursor_file: &Path, printer: &mut Printer) -> Result<(), Box<dyn Error>> {
    loop {
        let cursor = Cursor(fs::read(cursor_file).unwrap_or_default());
        let scanned = source.scan(&cursor, printer)?;
        if scanned.cursor != cursor {
            fs::write(cursor_file, scanned.cursor.0)?;
        }
        if scanned.lag.amount == 0 {
            return Ok(());
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let source = arguments.first().ok_or("usage: scan SOURCE [--count] [--follow] [--state FOLDER]")?;
    let temporary = tempfile::tempdir()?;
    let state = arguments.iter().skip_while(|argument| *argument != "--state").nth(1);
    let home = state.map_or_else(|| temporary.path().to_owned(), PathBuf::from);
    fs::create_dir_all(&home)?;

    let context = Context { scratch: home.join("scratch"), home };
    let parts = SourceSpec::parse(source, Options::default())?.parts()?;
    let mut sources = parts.iter().map(|part| part.open(&context)).collect::<Result<Vec<_>, _>>()?;
    let (waker, wakes) = mpsc::sync_channel(1);
    let wake = Arc::new(move || _ = waker.try_send(()));
    let interval = sources.iter_mut().filter(|_| has("--follow")).map(|source| source.follow(wake.clone())).min();
    loop {
        let mut printer = Printer { is_quiet: has("--count"), counts: BTreeMap::new() };
        let started = Instant::now();
        for (number, source) in sources.iter_mut().enumerate() {
            catch_up(source.as_mut(), &context.home.join(format!("cursor-{number}")), &mut printer)?;
        }
        if printer.is_quiet {
            eprintln!("{:?} in {:.1?}", printer.counts, started.elapsed());
        }
        let Some(interval) = interval else { return Ok(()) };
        let _ = wakes.recv_timeout(interval);
    }
}

fn main() -> ExitCode {
    spinney_spider::run_helper_if_asked();
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::from(2), |()| ExitCode::SUCCESS)
}
