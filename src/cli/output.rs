//! What every command prints: results for people or for scripts, complaints, progress bars, and figures in words.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anstyle::{AnsiColor, Style};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use spinney::searching::{Timestamp, is_unprintable, printable_line};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints one line of JSON, or else the text. Styles in the text only reach a terminal that wants them.
    pub fn result(self, value: &impl Serialize, text: impl FnOnce() -> String) -> io::Result<()> {
        print(&self.format(value, text)?)
    }

    pub fn format(self, value: &impl Serialize, text: impl FnOnce() -> String) -> io::Result<String> {
        if self.json { json_line(value) } else { Ok(text()) }
    }

    /// Prints [formatted](Self::format) lines in one write.
    pub fn lines(self, lines: Vec<String>) -> io::Result<()> {
        if lines.is_empty() { Ok(()) } else { print(&lines.join("\n")) }
    }

    /// Prints what is only for people: beside JSON, it goes to standard error.
    pub fn narrate(self, text: &str) -> io::Result<()> {
        if self.json { writeln!(anstream::stderr(), "{text}") } else { print(text) }
    }
}

fn print(text: &str) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    out.write_all(format!("{text}\n").as_bytes())?;
    out.flush()
}

/// JSON escapes only the first 32 control characters. The others, and the bidirectional ones, are escaped here.
fn json_line(value: &impl Serialize) -> io::Result<String> {
    let (json, mut line) = (serde_json::to_string(value)?, String::new());
    if !json.contains(is_unprintable) {
        return Ok(json);
    }
    for character in json.chars() {
        match is_unprintable(character) {
            true => line.push_str(&format!("\\u{:04x}", u32::from(character))),
            false => line.push(character),
        }
    }
    Ok(line)
}

/// One line on standard error. The message may hold other people's text.
pub fn complain(label: &str, message: &str) {
    let style = BOLD.fg_color(Some(if label == "error" { AnsiColor::Red } else { AnsiColor::Yellow }.into()));
    _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", printable_line(message));
}

/// A bar on standard error, which only a terminal sees, and which is gone when it is dropped.
pub struct Progress {
    bar: ProgressBar,
    /// How the amount and the rate are shown once the total is known.
    figures: &'static str,
}

fn style_of(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ")
}

impl Progress {
    /// For work that is measured in bytes.
    pub fn new(doing: &'static str) -> Self {
        let bar = ProgressBar::no_length().with_prefix(doing).with_finish(ProgressFinish::AndClear);
        let progress = Self { bar, figures: "{binary_bytes}/{binary_total_bytes}, {binary_bytes_per_sec}" };
        progress.restyle(false);
        progress
    }

    /// For work that is measured in things.
    pub fn counting(things: &'static str) -> Self {
        Self { figures: "{human_pos}/{human_len}, {per_sec}", ..Self::new(things) }
    }

    fn restyle(&self, has_total: bool) {
        let template = match has_total {
            true => format!("{{prefix}} [{{wide_bar}}] {}, {{eta}} left", self.figures),
            false => "{prefix} {spinner} {binary_bytes}, {binary_bytes_per_sec}".to_owned(),
        };
        self.bar.set_style(style_of(&template));
    }

    pub fn set(&self, done: u64, total: Option<u64>) {
        if total != self.bar.length() {
            self.restyle(total.is_some());
            total.map_or_else(|| self.bar.unset_length(), |total| self.bar.set_length(total));
        }
        self.bar.set_position(done);
    }

    /// For a stretch of the work that is counted in some other unit.
    pub fn set_in(&self, unit: &str, done: u64, total: u64) {
        let template = format!("{{prefix}} [{{wide_bar}}] {{human_pos}}/{{human_len}} {unit}, {{eta}} left");
        self.bar.set_style(style_of(&template));
        self.bar.set_length(total);
        self.bar.set_position(done);
    }

    /// Prints without tearing the bar.
    pub fn beside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

/// `1 node`, `1,200 nodes`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        ms if ms < 10.0 => format!("{ms:.1} ms"),
        ms if ms < 1000.0 => format!("{ms:.0} ms"),
        ms => format!("{:.1} s", ms / 1000.0),
    }
}

pub fn age(time: Timestamp) -> String {
    match Timestamp::from(SystemTime::now()).0.saturating_sub(time.0) {
        ..60 => "just now".to_owned(),
        seconds => format!("{} ago", indicatif::HumanDuration(Duration::from_secs(seconds as u64))),
    }
}
