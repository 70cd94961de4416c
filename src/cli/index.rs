//! The commands that stay on this machine: `index`, `remove`, `list` and `key`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use spinney::publishing::{
    Analyser, Change, LocalIndex, Observer, Options, PurgedSecrets, Selection, Skip, UpdateReport,
};
use spinney::searching::{IndexKind, Listed, Snapshot, parse_filter, printable_line, printable_url};
use spinney::{Client, Home, Name, Update};

use super::Exit;
use super::arguments::{IndexArguments, KeyCommand, RemoveArguments};
use super::output::{BOLD, DIM, Output, Progress, age, complain, count, duration, size};

/// Past this many, problems are only counted, and a dry run lists them all.
const MAX_LISTED: usize = 50;

struct Reporter {
    output: Output,
    progress: Progress,
    dry_run: bool,
    listed: AtomicUsize,
}

impl Observer for Reporter {
    fn progress(&self, _: &str, done: u64, total: Option<u64>) {
        self.progress.set(done, total);
    }

    fn catching_up(&self, _: &str, done: u64, total: u64, unit: &str) {
        self.progress.set_in(unit, done, total);
    }

    fn changed(&self, change: Change, url: &str) {
        if self.dry_run {
            let (action, url) = (if change == Change::Added { "add" } else { "update" }, printable_url(url));
            _ = self
                .progress
                .beside(|| self.output.result(&json!({"action": action, "url": url}), || format!("{action:6} {url}")));
        }
    }

    fn skipped(&self, Skip { place, reason }: &Skip) {
        if self.dry_run {
            let (action, place, reason) = (
                if reason.is_note() { "note" } else { "skip" },
                printable_url(place),
                printable_line(&reason.to_string()),
            );
            let line = json!({"action": action, "place": place, "reason": reason});
            _ = self.progress.beside(|| self.output.result(&line, || format!("{action:6} {place}: {reason}")));
        } else if !reason.is_routine() && self.listed.fetch_add(1, Ordering::Relaxed) < MAX_LISTED {
            self.progress.beside(|| {
                complain(
                    if reason.is_note() { "note" } else { "skipped" },
                    &format!("{}: {reason}", printable_url(place)),
                )
            });
        }
    }
}

impl IndexArguments {
    fn into_update(self) -> Result<Update> {
        let Self {
            sources,
            base_url,
            language,
            tags,
            include,
            exclude,
            allow,
            no_ignore,
            rate,
            max_pages,
            drop_sources,
            allow_empty,
            dry_run,
            refresh,
            ..
        } = self;
        let options = Options {
            base_url,
            include,
            exclude,
            no_ignore,
            rate,
            max_pages,
            refresh: refresh.map(|time| time.0.0),
            allow,
        };
        let analyser = language.as_deref().map(Analyser::for_language).transpose()?;
        Ok(Update { sources, options, tags, drop_sources, analyser, readmit: None, allow_empty, dry_run })
    }
}

/// Builds or updates an index, with a progress bar and its problems on standard error.
pub async fn update(home: &Home, arguments: IndexArguments, output: Output) -> Result<UpdateReport> {
    update_with_progress(home.index(&arguments.name.parse()?), arguments.into_update()?, output).await
}

async fn update_with_progress(index: LocalIndex, update: Update, output: Output) -> Result<UpdateReport> {
    let work = move || {
        let reporter = Reporter {
            output,
            progress: Progress::new("Indexing"),
            dry_run: update.dry_run,
            listed: AtomicUsize::new(0),
        };
        let report = index.update(&update, &reporter);
        drop(reporter.progress);
        if let Some(more @ 1..) = reporter.listed.into_inner().checked_sub(MAX_LISTED) {
            complain("note", &format!("{more} more like these; --dry-run lists them all"));
        }
        report
    };
    Ok(tokio::task::spawn_blocking(work).await??)
}

pub fn describe_skips(report: &UpdateReport) -> String {
    let reasons: Vec<_> =
        report.skipped_by_reason.iter().map(|(reason, number)| format!("{number} {reason}")).collect();
    if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) }
}

/// Names the documents whose secrets the index has held, and says what to do about them.
pub fn describe_secrets(secrets: &PurgedSecrets) -> String {
    const MAX_NAMED: usize = 10;
    let mut names: Vec<_> = secrets.urls.iter().take(MAX_NAMED).map(|url| printable_url(url)).collect();
    if secrets.urls.len() > MAX_NAMED {
        names.push(format!("and {} more", secrets.urls.len() - MAX_NAMED));
    }
    format!("secrets had been indexed from {}; {}", names.join(", "), secrets.advice)
}

/// Any other failure to mend is one that the update meets too, and reports.
fn explain_rereading(error: &spinney::Error) {
    if error.is_out_of_reach() || matches!(error, spinney::Error::NoNetwork | spinney::Error::NotPublished(_)) {
        complain("note", "some of the index's files are damaged beyond mending, so its sources are read again");
    }
}

pub async fn run(client: &Client, arguments: IndexArguments, output: Output) -> Result<()> {
    let (name, dry_run, started) = (arguments.name.clone(), arguments.dry_run, Instant::now());
    let report = match arguments.watch {
        true => super::watch::run(client, &name.parse()?, arguments.into_update()?, output).await?,
        false => {
            if !dry_run && let Err(error) = client.mend(&name.parse()?).await {
                explain_rereading(&error);
            }
            update(client.home(), arguments, output).await?
        }
    };
    print_report(&name, report, dry_run, started, output)
}

pub async fn remove(
    home: &Home,
    RemoveArguments { name, urls, filter, purge, undo }: RemoveArguments,
    output: Output,
) -> Result<()> {
    let selection =
        Selection { urls: urls.into_iter().collect(), filter: filter.as_deref().map(parse_filter).transpose()? };
    let (index, started) = (home.index(&name.parse()?), Instant::now());
    let report = match undo {
        true => update_with_progress(index, Update { readmit: Some(selection), ..Update::default() }, output).await?,
        false => tokio::task::spawn_blocking(move || index.remove(&selection, purge)).await??,
    };
    if purge {
        complain(
            "note",
            "the next publish takes this to the network; copies that others have already taken cannot be recalled",
        );
    } else if report.removed > 0 && !undo {
        complain(
            "note",
            "they are hidden, and whoever has the link can still read their blocks; --purge rewrites those",
        );
    }
    print_report(&name, report, false, started, output)
}

pub fn key(home: &Home, command: KeyCommand, output: Output) -> Result<()> {
    let (file, text) = match command {
        KeyCommand::Export { file } => home
            .export_key(&file)
            .map(|()| (file, "Saved the key. Keep it safe: whoever has it can publish as you."))?,
        KeyCommand::Import { file } => home
            .import_key(&file)
            .map(|()| (file, "Restored the key. Join the network, and `spinney recover NAME` takes up each index."))?,
    };
    Ok(output.result(&json!({"file": file.display().to_string()}), || text.to_owned())?)
}

fn print_report(name: &str, report: UpdateReport, dry_run: bool, started: Instant, output: Output) -> Result<()> {
    if let Some(secrets) = &report.purged_secrets {
        complain("warning", &describe_secrets(secrets));
    }
    let UpdateReport { edition, documents, added, updated, removed, skipped, .. } = report;
    let changes =
        format!("{added} added, {updated} updated, {removed} removed, {skipped} skipped{}", describe_skips(&report));
    let changes =
        if report.unconfirmed > 0 { format!("{changes}, {} unconfirmed", report.unconfirmed) } else { changes };
    let changes = if report.purged > 0 { format!("{changes}, {} purged", report.purged) } else { changes };
    let text = || match dry_run {
        true => {
            format!("{BOLD}{name}{BOLD:#} would have {}: {changes}. Nothing was changed.", count(documents, "document"))
        }
        false => format!(
            "{BOLD}{name}{BOLD:#}, edition {edition}, has {}: {changes}.\n{DIM}{} of data blocks ({} new) and {} of \
             check blocks, in {}{DIM:#}",
            count(documents, "document"),
            size(report.data_bytes),
            size(report.new_data_bytes),
            size(report.check_bytes),
            duration(started.elapsed()),
        ),
    };
    Ok(output.result(&report, text)?)
}

pub async fn list(client: &Client, output: Output) -> Result<Exit> {
    let (names, mut exit) = (client.names()?, Exit::Done);
    if names.is_empty() && !output.json {
        complain("note", &spinney::Error::NothingToSearch.to_string());
    }
    let width = names.iter().map(|name| name.as_str().chars().count()).max().unwrap_or(0);
    for name in names {
        match describe(client, &name, width).await {
            Ok((line, text)) => output.result(&line, || text)?,
            Err(error) => {
                complain("error", &format!("{name}: {error}"));
                exit = Exit::Error;
            }
        }
    }
    Ok(exit)
}

async fn describe(client: &Client, name: &Name, width: usize) -> spinney::Result<(serde_json::Value, String)> {
    let Listed { kind, publisher, edition, snapshot, .. } = client.listed(name).await?;
    let (documents, time) = (snapshot.as_ref().map(Snapshot::documents), snapshot.as_ref().map(Snapshot::time));
    let sources = if kind == IndexKind::Index { client.home().index(name).sources()? } else { Vec::new() };
    let (label, is_retired) = (format!("{kind:?}").to_lowercase(), snapshot.as_ref().is_some_and(Snapshot::is_retired));
    let contents = documents.zip(time).map_or("no keys".to_owned(), |(documents, time)| {
        format!("{}, made {}", count(documents, "document"), age(time))
    });
    let mut text = format!("{BOLD}{name:width$}{BOLD:#}  {label:12}  edition {edition}, {contents}");
    text.extend(is_retired.then_some(", retired"));
    text.extend(sources.iter().map(|source| format!("\n{:width$}  {DIM}{}{DIM:#}", "", printable_url(source))));
    let line = json!({
        "name": name.as_str(),
        "kind": kind,
        "edition": edition,
        "documents": documents,
        "time": time.map(|time| time.to_string()),
        "public_key": publisher.to_string(),
        "sources": sources,
        "retired": is_retired,
    });
    Ok((line, text))
}
