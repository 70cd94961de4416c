//! Every command as a whole process, on each corpus, to show what grows with the index.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spinney_simulations::{Background, Samples, Sandbox, User};

use crate::build::TARGET_LARGE_MEBIBYTES;
use crate::corpus::{Corpus, INDEX};
use crate::table::{bold_if, header, judged, row};
use crate::usage::Usage;

const REPEATS: usize = 7;
const NODES: usize = 4;
const SUBSCRIPTIONS: usize = 20;
const PHRASE_WORDS: usize = 30;
const TARGET_MB_PER_SECOND: f64 = 100.0;

/// One corpus's labelled cells.
#[derive(Default)]
struct Column(Vec<(&'static str, String)>);

impl Column {
    fn note(&mut self, label: &'static str, seconds: Samples) {
        self.0.push((label, format!("{:.0} ms", seconds.median() * 1000.0)));
    }

    /// For a command that changes nothing.
    fn repeated(&mut self, label: &'static str, user: &User, arguments: &[&str]) -> Result<()> {
        let time = |_| {
            let (started, run) = (Instant::now(), user.run(arguments)?);
            ensure!(run.code == 0, "{label} failed: {run:?}");
            Ok(started.elapsed().as_secs_f64())
        };
        self.note(label, (0..REPEATS).map(time).collect::<Result<_>>()?);
        Ok(())
    }

    fn once(&mut self, label: &'static str, user: &User, arguments: &[&str]) -> Result<()> {
        self.moving(label, user, arguments, |_| Ok(None)).map(drop)
    }

    /// Gives the command's result. If `moved` tells from it how many bytes crossed the network, their rate is noted.
    fn moving(
        &mut self,
        label: &'static str,
        user: &User,
        arguments: &[&str],
        moved: impl Fn(&Value) -> Result<Option<f64>>,
    ) -> Result<Value> {
        let Usage { run, seconds, mebibytes } = Usage::of(&user.command(&[&["--json"], arguments].concat()))?;
        let (result, mut cell) = (
            run.result()?,
            format!("{:.0} ms, {} MiB", seconds * 1000.0, judged(mebibytes, 0, TARGET_LARGE_MEBIBYTES)),
        );
        if let Some(rate) = moved(&result)?.map(|bytes| bytes / 1e6 / seconds) {
            cell += &format!(", {} MB/s", bold_if(rate < TARGET_MB_PER_SECOND, format!("{rate:.0}")));
        }
        self.0.push((label, cell));
        Ok(result)
    }
}

fn bytes_in(result: &Value, field: &str) -> Result<Option<f64>> {
    result[field].as_f64().context("no bytes counted").map(Some)
}

/// Seconds until the full-screen client has drawn itself, and from then until it shows a hit for the typed word.
fn full_screen(user: &User, word: &str) -> Result<(f64, f64)> {
    // util-linux's `script` lends it a terminal.
    let mut script = Command::new("script");
    script.args(["-qc", r#"stty cols 120 rows 40; exec "$BINARY" search"#, "/dev/null"]);
    script.env("BINARY", user.command(&[]).get_program()).env("SPINNEY_HOME", user.home());
    let started = Instant::now();
    let mut client = Background(script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let (mut keys, screen) = client.0.stdin.take().zip(client.0.stdout.take()).context("no pipes")?;
    let (pieces, drawn) = std::sync::mpsc::channel();
    std::thread::spawn(move || BufReader::new(screen).split(0x1b).flatten().try_for_each(|piece| pieces.send(piece)));
    let wait_for = |text: &str| -> Result<f64> {
        while !String::from_utf8_lossy(&drawn.recv_timeout(Duration::from_secs(10))?).contains(text) {}
        Ok(started.elapsed().as_secs_f64())
    };
    let opened = wait_for("quit")?;
    keys.write_all(word.as_bytes())?;
    let answered = wait_for("▌")?;
    keys.write_all(b"\x03")?;
    client.0.wait()?;
    Ok((opened, answered - opened))
}

fn reading(column: &mut Column, publisher: &User, word: &str, url: &str) -> Result<()> {
    let text = publisher.json(&["show", url])?["text"].take();
    let words = text.as_str().context("no text")?.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let phrase = format!("\"{}\"", words.take(PHRASE_WORDS).collect::<Vec<_>>().join(" "));
    column.repeated("Start-up: `--version`", publisher, &["--version"])?;
    column.repeated("`index`, with nothing changed", publisher, &["index", INDEX])?;
    column.repeated("`list`", publisher, &["list"])?;
    column.repeated("`search` for a common word", publisher, &["search", word])?;
    column.repeated("`search` for its first 3 letters and `*`", publisher, &["search", &format!("{}*", &word[..3])])?;
    column.repeated("`search` for a phrase of up to 30 words", publisher, &["search", &phrase])?;
    column.repeated("`search --limit 1000`", publisher, &["search", "--limit", "1000", word])?;
    let (opened, answered): (Vec<_>, Vec<_>) =
        (0..REPEATS).map(|_| full_screen(publisher, word)).collect::<Result<_>>()?;
    column.note("The full-screen client opens", Samples(opened));
    column.note("It shows hits for a typed word", Samples(answered));
    column.repeated("`show`", publisher, &["show", url])?;
    column.once("`log`, all of it", publisher, &["log", INDEX])?;
    column.repeated("`blocks`", publisher, &["blocks", INDEX])
}

fn networking(column: &mut Column, sandbox: &Sandbox, publisher: &User, word: &str, url: &str) -> Result<()> {
    let ((_nodes, invitation), [reader, mirror, operator]) =
        (sandbox.network(NODES)?, ["reader", "mirror", "node-0"].map(|name| sandbox.user(name)));
    column.once("`join`", publisher, &["join", &invitation])?;
    let published =
        column.moving("`publish`", publisher, &["publish", INDEX], |result| bytes_in(result, "sent_bytes"))?;
    let link = published["link"].as_str().context("no link")?;
    column.once("`publish`, with nothing changed", publisher, &["publish", INDEX])?;
    column.once("`subscribe`", &reader, &["subscribe", link])?;
    column.repeated("`search --no-cache`, subscribed, with no node", &reader, &["search", "--no-cache", word])?;
    column.once("`show`, subscribed", &reader, &["show", url])?;
    column.repeated("`check`", &reader, &["check", INDEX])?;
    column.repeated("`status`", &operator, &["status"])?;
    column.repeated("`peers`", &operator, &["peers"])?;
    // A mirror makes its own check blocks.
    let sizes = publisher.json(&["index", INDEX])?;
    column.moving("`mirror`", &mirror, &["mirror", link], |_| bytes_in(&sizes, "data_bytes"))?;
    column.once("`unmirror`", &mirror, &["unmirror", INDEX])?;
    column.once("`unsubscribe`", &reader, &["unsubscribe", INDEX])?;
    let seed = sandbox.path("seed").display().to_string();
    column.once("`key export`", publisher, &["key", "export", &seed])?;
    let heir = sandbox.user("heir");
    heir.json(&["key", "import", &seed])?;
    heir.json(&["join", &invitation])?;
    column.once("`recover`", &heir, &["recover", INDEX])?;
    column.once("`evict`", &operator, &["evict", link])?;
    column.once("`retire`", &heir, &["retire", INDEX])
}

fn many_subscriptions(column: &mut Column, sandbox: &Sandbox, corpus: &Corpus, word: &str) -> Result<()> {
    let ((_nodes, invitation), [publisher, reader]) =
        (sandbox.network(NODES)?, ["publisher", "reader"].map(|name| sandbox.user(name)));
    for part in corpus.deal(sandbox, SUBSCRIPTIONS)? {
        publisher.json(&["index", &part.name(), &part.documents.to_string_lossy()])?;
        reader.json(&["subscribe", &publisher.publish(&invitation, &part.name())?])?;
    }
    column.repeated("`search --no-cache` of 20 subscriptions", &reader, &["search", "--no-cache", word])
}

fn measure(new_sandbox: impl Fn() -> Result<Sandbox>, corpus: &Corpus) -> Result<Column> {
    let (sandbox, mut column) = (new_sandbox()?, Column::default());
    let (publisher, car) = (corpus.index(&sandbox)?, sandbox.path("index.car").display().to_string());
    let word = corpus.queries()?.into_iter().find(|query| query.class == "common").context("no common word")?.q;
    let hit = publisher.json(&["search", &word])?["hits"][0].take();
    let url = hit["url"].as_str().context("no hit")?;
    reading(&mut column, &publisher, &word, url)?;
    networking(&mut column, &sandbox, &publisher, &word, url)?;
    column.once("`export`", &publisher, &["export", INDEX, &car])?;
    column.once("`import`", &sandbox.user("importer"), &["import", &car])?;
    column.once("`remove` one document", &publisher, &["remove", INDEX, url])?;
    column.once("`remove --purge`, which is a merge", &publisher, &["remove", INDEX, "--purge"])?;
    drop(sandbox);
    many_subscriptions(&mut column, &new_sandbox()?, corpus, &word)?;
    Ok(column)
}

pub fn run(new_sandbox: impl Fn() -> Result<Sandbox>, corpora: &[Corpus]) -> Result<()> {
    let columns = corpora.iter().map(|corpus| measure(&new_sandbox, corpus)).collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = corpora.iter().map(Corpus::name).collect();
    header(&[""].into_iter().chain(names.iter().map(String::as_str)).collect::<Vec<_>>());
    for (place, (label, _)) in columns[0].0.iter().enumerate() {
        row(label, &columns.iter().map(|column| column.0[place].1.clone()).collect::<Vec<_>>());
    }
    Ok(())
}
