//! How soon a saved file is searchable by a subscriber on another node, and what an idle watcher costs.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use spinney_simulations::{Background, Samples, Sandbox, User};

use crate::corpus::{Corpus, INDEX};
use crate::table::{header, row};

const NODES: usize = 4;
const QUIET_SAVES: usize = 20;
/// Each is a new index, in which saves go on for as long as the backfill does.
const BACKFILLS: usize = 5;
const IDLE: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(300);

struct Stage<'a> {
    sandbox: &'a Sandbox,
    publisher: User,
    reader: User,
    saves: usize,
}

impl Stage<'_> {
    /// Gives the seconds from a save until a search finds it.
    fn save(&mut self) -> Result<f64> {
        self.saves += 1;
        let (word, started) = (format!("saved{}x", self.saves), Instant::now());
        fs::write(self.sandbox.path("notes/note.txt"), &word)?;
        while self.reader.json(&["search", &word])?["total"] != 1 {
            ensure!(started.elapsed() < TIMEOUT, "the save never arrived");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(started.elapsed().as_secs_f64())
    }

    fn watch(&self, sources: &[&str]) -> Result<Background> {
        Ok(Background(
            self.publisher
                .command(&[&["index", INDEX, "--watch"], sources].concat())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?,
        ))
    }

    fn listed(&self, field: &str) -> Result<u64> {
        self.reader.json(&["list"])?[field].as_u64().context("nothing is listed")
    }
}

/// From /proc, in the hundredths of a second that Linux counts in.
fn processor_seconds(process: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    Ok(stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

fn print(label: &str, seconds: Vec<f64>) {
    let slowest = seconds.iter().copied().fold(0.0, f64::max);
    row(label, &[seconds.len().to_string(), Samples::from_iter(seconds).spread(2), format!("{slowest:.2}")]);
}

pub fn run(sandbox: &Sandbox, corpus: &Corpus) -> Result<()> {
    let (_nodes, invitation) = sandbox.network(NODES)?;
    let (large, documents) =
        (corpus.documents.to_string_lossy(), fs::read_to_string(&corpus.documents)?.lines().count() as u64);
    let (mut during, mut backfills) = (Vec::new(), Vec::new());
    fs::create_dir(sandbox.path("notes"))?;
    header(&["From a save to a subscriber's hit", "Saves", "Seconds", "Slowest"]);
    for turn in 1..=BACKFILLS {
        let mut stage = Stage {
            sandbox,
            publisher: sandbox.user(&format!("publisher-{turn}")),
            reader: sandbox.user(&format!("reader-{turn}")),
            saves: 0,
        };
        fs::write(sandbox.path("notes/note.txt"), "first")?;
        stage.publisher.json(&["index", INDEX, &sandbox.path("notes").to_string_lossy()])?;
        let _node = stage.reader.node(&["--donate", "0"])?;
        stage.reader.json(&["subscribe", &stage.publisher.publish(&invitation, INDEX)?])?;
        let (watcher, started) = (stage.watch(&[&large])?, Instant::now());
        while stage.listed("documents")? <= documents * 99 / 100 {
            during.push(stage.save()?);
        }
        backfills.push(started.elapsed().as_secs_f64());
        if turn < BACKFILLS {
            continue;
        }
        print(&format!("While {documents} documents are backfilled"), std::mem::take(&mut during));
        let rested = |stage: &mut Stage| {
            std::thread::sleep(Duration::from_secs(1));
            stage.save()
        };
        print("After that, a second apart", (0..QUIET_SAVES).map(|_| rested(&mut stage)).collect::<Result<_>>()?);
        std::thread::sleep(Duration::from_secs(2));
        let before = (stage.listed("edition")?, processor_seconds(watcher.0.id())?);
        std::thread::sleep(IDLE);
        let share = (processor_seconds(watcher.0.id())? - before.1) / IDLE.as_secs_f64();
        println!(
            "\nIdle for {IDLE:?}: {} editions, and {:.2}% of a core.",
            stage.listed("edition")? - before.0,
            100.0 * share
        );
    }
    println!("Seconds until a backfill has reached the subscriber: {}", Samples::from_iter(backfills).spread(1));
    Ok(())
}
