//! Scans one source and prints what it finds as JSON Lines, or with `--count` only the totals.
//!
//! `scan SOURCE [--count] [--state FOLDER]`. With `--state`, a second run passes over what has not changed.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use serde_json::json;
use spinney_spider::{Context, Cursor, Item, Options, Sink, SourceSpec, Stopped};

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
            Item::Skipped(skip) => skip.reason.label(),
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
            Item::Skipped(skip) => writeln!(io::stderr(), "{}: {}", skip.place, skip.reason),
        }
        .map_err(|_| Stopped)
    }

    fn progress(&mut self, _: u64, _: Option<u64>) {}
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let source = arguments.first().ok_or("usage: scan SOURCE [--count] [--state FOLDER]")?;
    let temporary = tempfile::tempdir()?;
    let state = arguments.iter().skip_while(|argument| *argument != "--state").nth(1);
    let home = state.map_or_else(|| temporary.path().to_owned(), PathBuf::from);
    fs::create_dir_all(&home)?;

    let mut printer = Printer { is_quiet: arguments.iter().any(|a| a == "--count"), counts: BTreeMap::new() };
    let context = Context { scratch: home.join("scratch"), home };
    for (number, part) in SourceSpec::parse(source, Options::default())?.parts()?.iter().enumerate() {
        let cursor_file = context.home.join(format!("cursor-{number}"));
        let mut source = part.open(&context)?;
        loop {
            let scanned = source.scan(&Cursor(fs::read(&cursor_file).unwrap_or_default()), &mut printer)?;
            fs::write(&cursor_file, scanned.cursor.0)?;
            if scanned.lag.amount == 0 {
                break;
            }
        }
    }
    eprintln!("{:?}", printer.counts);
    Ok(())
}

fn main() -> ExitCode {
    spinney_spider::run_helper_if_asked();
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::from(2), |()| ExitCode::SUCCESS)
}
