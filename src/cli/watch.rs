//! `index --watch`: a live table of the sources, or a line for each thing that happens.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::sync::Arc;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use serde_json::json;
use spinney::publishing::{Event, Phase, Skip, SourceStatus, UpdateReport};
use spinney::searching::{printable_line, printable_url};
use spinney::{Client, Name, Update};

use super::hits::truncated;
use super::index::describe_secrets;
use super::network::{PENDING_REWRITE, describe_safety, stop_signal};
use super::output::{DIM, Output, complain, count, size};

/// Rescans meet the same problems again. Past this many different ones, the rest are only counted.
const MAX_COMPLAINTS: usize = 1000;
/// The table shows this many sources, those that need attention first.
const MAX_ROWS: usize = 12;
const SOURCE_CHARS: usize = 34;

struct Display {
    output: Output,
    table: ProgressBar,
    sources: Mutex<Vec<SourceStatus>>,
    complained: Mutex<HashSet<String>>,
}

fn row(status: &SourceStatus) -> String {
    let lag = match status.lag_unit {
        _ if status.lag == 0 => String::new(),
        "bytes" => format!("{} behind", size(status.lag)),
        unit => format!("{} {unit} behind", HumanCount(status.lag)),
    };
    let (phase, rate) = (format!("{:?}", status.phase).to_lowercase(), format!("{}/s", HumanCount(status.rate as u64)));
    // The end of a path says most.
    let source = printable_url(&status.source);
    let source = match source.char_indices().nth_back(SOURCE_CHARS) {
        Some((cut, _)) => format!("…{}", &source[source.ceil_char_boundary(cut + 1)..]),
        None => source,
    };
    format!("{phase:8}  {source:width$} {rate:>9}  {lag}", width = SOURCE_CHARS + 1).trim_end().to_owned()
}

impl Display {
    fn print(&self, line: serde_json::Value, text: impl FnOnce() -> String) {
        _ = self.table.suspend(|| self.output.result(&line, text));
    }

    fn complain(&self, label: &str, message: &str) {
        self.table.suspend(|| complain(label, message));
    }

    fn sources(&self, now: &[SourceStatus]) {
        let before = std::mem::replace(&mut *self.sources.lock(), now.to_vec());
        for (status, before) in now.iter().enumerate().map(|(place, status)| (status, before.get(place))) {
            let is_new_phase = before.is_none_or(|before| before.phase != status.phase);
            if before != Some(status) && (self.output.json || (is_new_phase && self.table.is_hidden())) {
                self.print(tagged("source", status), || row(status));
            }
            if let Some(error) = status
                .last_error
                .as_ref()
                .filter(|_| before.is_none_or(|before| before.last_error != status.last_error))
            {
                self.complain(if status.phase == Phase::Stopped { "stopped" } else { "retrying" }, error);
            }
        }
        let mut shown: Vec<_> = now.iter().collect();
        shown.sort_by_key(|status| status.phase == Phase::Livefill && now.len() > MAX_ROWS);
        let with_error = |status: &SourceStatus| {
            let error = status.last_error.as_ref().filter(|_| matches!(status.phase, Phase::Retrying | Phase::Stopped));
            row(status) + &error.map(|error| format!("\n         {}", printable_line(error))).unwrap_or_default()
        };
        let mut lines: Vec<_> = shown.into_iter().take(MAX_ROWS).map(with_error).collect();
        lines.extend(now.len().checked_sub(MAX_ROWS + 1).map(|more| format!("and {} more", more + 1)));
        let columns = crossterm::terminal::size().map_or(usize::MAX, |(columns, _)| columns.into());
        self.table.set_message(
            lines
                .iter()
                .flat_map(|row| row.lines())
                .map(|line| truncated(line, columns))
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }

    fn complain_once(&self, label: &str, message: String) {
        let mut complained = self.complained.lock();
        if complained.len() < MAX_COMPLAINTS && complained.insert(message.clone()) {
            self.complain(label, &message);
        }
    }

    fn skipped(&self, Skip { place, reason }: &Skip) {
        let label = if reason.is_note() { "note" } else { "skipped" };
        self.complain_once(label, format!("{}: {reason}", printable_url(place)));
    }

    fn edition(&self, report: &UpdateReport) {
        if let Some(secrets) = &report.purged_secrets {
            self.complain("warning", &describe_secrets(secrets));
        }
        self.print(tagged("edition", report), || describe(report));
    }

    fn show(&self, event: Event<'_>) {
        match event {
            Event::Sources(sources) => self.sources(sources),
            Event::Skipped(skip) if skip.reason.is_routine() => {}
            Event::Skipped(skip) => self.skipped(skip),
            Event::Edition(report) => self.edition(report),
            Event::Published(Ok(published)) => {
                if published.is_rewrite_pending {
                    self.complain_once("warning", PENDING_REWRITE.to_owned());
                }
                let (edition, placed) = (published.link.min_edition, &published.placed);
                let line = json!({"event": "published", "edition": edition, "holders": placed.holders});
                self.print(line, || format!("{DIM}Edition {edition} is {}.{DIM:#}", describe_safety(placed)));
            }
            Event::Published(Err(error)) => self.complain("not published yet", &error.to_string()),
        }
    }
}

fn tagged(event: &str, fields: &impl serde::Serialize) -> serde_json::Value {
    let mut line = json!(fields);
    line["event"] = json!(event);
    line
}

fn describe(report: &UpdateReport) -> String {
    let changes = [
        (report.added, "added"),
        (report.updated, "updated"),
        (report.removed, "removed"),
        (report.purged, "purged"),
        (report.unconfirmed, "unconfirmed"),
    ];
    let changes: String = changes
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!(", {} {what}", HumanCount(*number)))
        .collect();
    format!("Edition {} has {}{changes}.", report.edition, count(report.documents, "document"))
}

/// Returns at Ctrl-C or SIGTERM.
pub async fn run(client: &Client, name: &Name, update: Update, output: Output) -> Result<UpdateReport> {
    let table =
        if output.json || !std::io::stderr().is_terminal() { ProgressBar::hidden() } else { ProgressBar::no_length() };
    let table = table.with_style(ProgressStyle::with_template("{msg}")?).with_finish(ProgressFinish::AndClear);
    let display =
        Arc::new(Display { output, table: table.clone(), sources: Mutex::default(), complained: Mutex::default() });
    let report = client.watch(name, update, move |event| display.show(event), stop_signal()?).await;
    table.finish_and_clear();
    Ok(report?)
}
