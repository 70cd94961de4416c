//! `index --watch`, as a real process beside other commands.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use spinney_simulations::{Background, Sandbox, User};

use crate::{assert_refused, eventually, folder, found, lines, sandbox, user_with};

/// Dropping it is `kill -9`.
struct Watcher {
    process: Background,
    output: std::path::PathBuf,
}

impl Watcher {
    fn start(sandbox: &Sandbox, user: &User, sources: &[&str]) -> Self {
        let output = sandbox.path("watcher.out");
        let mut command = user.command(&[&["--json", "index", "docs", "--watch"], sources].concat());
        Self {
            process: Background(command.stdout(File::create(&output).unwrap()).stderr(Stdio::null()).spawn().unwrap()),
            output,
        }
    }

    fn lines(&self) -> Vec<Value> {
        fs::read_to_string(&self.output).unwrap().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The last that it has said of a source.
    fn source(&self, ending: &str) -> Value {
        self.lines()
            .into_iter()
            .rfind(|line| line["source"].as_str().is_some_and(|source| source.ends_with(ending)))
            .unwrap_or_default()
    }

    /// Gives its result.
    fn stop(mut self) -> Value {
        Command::new("kill").arg(self.process.0.id().to_string()).status().unwrap();
        assert!(self.process.0.wait().unwrap().success());
        self.lines().pop().unwrap()
    }
}

fn append(path: &str, text: &str) {
    File::options().append(true).create(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

fn record(number: usize) -> String {
    json!({"url": format!("{number}"), "body": format!("entry n{number}")}).to_string() + "\n"
}

fn logged(user: &User) -> Vec<String> {
    lines(user, &["log", "docs"]).iter().map(|line| line["url"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn saves_and_deletions_reach_a_subscriber_and_other_commands_work_beside_the_watcher() {
    let sandbox = sandbox();
    let ((_nodes, invitation), reader) = (sandbox.network(2).unwrap(), sandbox.user("reader"));
    let publisher = user_with(&sandbox, &[("a.txt", "badger one"), ("b.txt", "badger two")]);
    let watcher = Watcher::start(&sandbox, &publisher, &[]);
    eventually(|| watcher.source("site")["phase"] == "livefill");
    assert_refused(publisher.run(&["index", "docs", "--watch"]), &["another command", "watch"]);
    assert_eq!(publisher.json(&["list"]).unwrap()["edition"], 1, "an idle watcher makes no edition");

    reader.json(&["subscribe", &publisher.publish(&invitation, "docs").unwrap()]).unwrap();
    folder(&sandbox, "site", &[("c.txt", "badger three")]);
    fs::remove_file(sandbox.path("site/a.txt")).unwrap();
    eventually(|| found(&reader, "badger") == ["b.txt", "c.txt"]);
    publisher.json(&["remove", "docs", "b.txt"]).unwrap();
    publisher.json(&["index", "docs", &folder(&sandbox, "more", &[("d.txt", "badger four")])]).unwrap();
    folder(&sandbox, "site", &[("b.txt", "badger again")]);
    folder(&sandbox, "more", &[("e.txt", "badger five")]);
    eventually(|| found(&reader, "badger") == ["c.txt", "d.txt", "e.txt"]);
    let result = watcher.stop();
    assert!(result["documents"] == 3 && result["edition"] == reader.json(&["list"]).unwrap()["edition"], "{result}");
}

#[test]
fn a_growing_file_survives_half_written_lines_rotation_and_kills_without_a_gap_or_a_repeat() {
    let sandbox = sandbox();
    let (user, path) =
        (sandbox.user("user"), format!("{}/log.jsonl", folder(&sandbox, "logs", &[("log.jsonl", &record(0))])));
    let mut watcher = Watcher::start(&sandbox, &user, &[&path]);
    let has = |count: usize| eventually(|| user.json(&["list"]).is_ok_and(|line| line["documents"] == count));
    has(1);
    for number in 1..60 {
        let record = record(number);
        append(&path, &record[..10]);
        std::thread::sleep(std::time::Duration::from_millis(number as u64 % 7 * 10));
        if number % 9 == 0 {
            drop(watcher);
            watcher = Watcher::start(&sandbox, &user, &[]);
        }
        append(&path, &record[10..]);
        if number == 30 {
            fs::rename(&path, format!("{path}.1")).unwrap();
        }
    }
    has(60);
    watcher.stop();
    user.json(&["index", "docs", "--tag", "again"]).unwrap();
    assert_eq!(logged(&user), (0..60).map(|number| number.to_string()).collect::<Vec<_>>());

    // An export that is written again without some records is no rotation.
    let watcher = Watcher::start(&sandbox, &user, &[]);
    let edited = |number| record(number).replace("entry", "edited");
    fs::write(&path, edited(32)).unwrap();
    eventually(|| found(&user, "edited") == ["32"]);
    append(&path, &(33..60).map(edited).collect::<String>());
    has(59);
    eventually(|| user.json(&["search", "edited"]).unwrap()["total"] == 28);
    assert!(found(&user, "n31").is_empty() && watcher.stop()["removed"] == 1);
}

#[test]
fn a_failing_source_is_reported_stops_no_other_and_recovers() {
    let sandbox = sandbox();
    let (user, more) = (user_with(&sandbox, &[("a.txt", "badger")]), folder(&sandbox, "more", &[("b.txt", "marten")]));
    assert_refused(user.run(&["index", "docs", "--watch", "typo"]), &["does not exist"]);
    assert_refused(user.run(&["index", "docs", "--watch", "-"]), &["standard input"]);
    let watcher = Watcher::start(&sandbox, &user, &[&more]);
    eventually(|| found(&user, "marten") == ["b.txt"]);
    fs::remove_file(sandbox.path("more/b.txt")).unwrap();
    eventually(|| watcher.source("more")["last_error"].as_str().is_some_and(|error| error.contains("--allow-empty")));
    folder(&sandbox, "site", &[("c.txt", "marten")]);
    eventually(|| found(&user, "marten") == ["b.txt", "c.txt"]);
    folder(&sandbox, "more", &[("d.txt", "marten")]);
    eventually(|| found(&user, "marten") == ["c.txt", "d.txt"] && watcher.source("more")["phase"] == "livefill");
}

#[test]
fn new_options_and_a_recovery_are_applied_source_by_source() {
    let sandbox = sandbox();
    let ((_nodes, invitation), heir, key) =
        (sandbox.network(1).unwrap(), sandbox.user("heir"), sandbox.path("key").display().to_string());
    let user = user_with(&sandbox, &[("a.txt", "badger"), ("b.txt", "badger"), ("c.txt", "badger")]);
    user.json(&["index", "docs", &folder(&sandbox, "more", &[("d.txt", "marten")])]).unwrap();
    user.publish(&invitation, "docs").unwrap();
    fs::rename(sandbox.path("more"), sandbox.path("away")).unwrap();
    let watcher = Watcher::start(&sandbox, &user, &["--exclude", "a.txt"]);
    eventually(|| found(&user, "badger") == ["b.txt", "c.txt"] && watcher.source("more")["phase"] == "retrying");
    watcher.stop();

    fs::rename(sandbox.path("away"), sandbox.path("more")).unwrap();
    fs::remove_file(sandbox.path("site/b.txt")).unwrap();
    user.json(&["key", "export", &key]).unwrap();
    for command in [["key", "import", &key].as_slice(), &["join", &invitation], &["recover", "docs"]] {
        heir.json(command).unwrap();
    }
    let _watcher = Watcher::start(&sandbox, &heir, &[]);
    eventually(|| found(&heir, "badger OR marten") == ["c.txt", "d.txt"]);
}

#[test]
fn a_watcher_that_changes_networks_takes_all_its_runs_along() {
    let sandbox = sandbox();
    let (_nodes, invitation) = sandbox.network(1).unwrap();
    let (other, reader) = (sandbox.user("other"), sandbox.user("reader"));
    let other_node = other.node(&[]).unwrap();
    let publisher = user_with(&sandbox, &[("a.txt", "badger one")]);
    let link = publisher.publish(&invitation, "docs").unwrap();
    let watcher = Watcher::start(&sandbox, &publisher, &[]);
    folder(&sandbox, "site", &[("b.txt", "badger two")]);
    eventually(|| watcher.lines().iter().any(|line| line["event"] == "published"));

    publisher.json(&["leave"]).unwrap();
    publisher.json(&["join", &other.invitation().unwrap()]).unwrap();
    folder(&sandbox, "site", &[("c.txt", "badger three")]);
    let link = link.parse::<spinney::Link>().unwrap();
    let link = spinney::Link { addresses: vec![other_node.address.parse().unwrap()], ..link }.to_string();
    eventually(|| reader.json(&["search", "--index", &link, "badger"]).is_ok_and(|result| result["total"] == 3));
}

#[test]
fn small_saves_ride_in_the_root_and_take_no_blocks() {
    let sandbox = sandbox();
    let ((_nodes, invitation), reader) = (sandbox.network(1).unwrap(), sandbox.user("reader"));
    let log =
        format!("{}/log.jsonl", folder(&sandbox, "logs", &[("log.jsonl", &(0..50).map(record).collect::<String>())]));
    let publisher = sandbox.user("publisher");
    publisher.json(&["index", "docs", &log]).unwrap();
    reader.json(&["subscribe", &publisher.publish(&invitation, "docs").unwrap()]).unwrap();
    let used_bytes = || sandbox.user("node-0").json(&["status"]).unwrap()["used_bytes"].clone();
    let before = used_bytes();
    let _watcher = Watcher::start(&sandbox, &publisher, &[]);
    for number in 50..54 {
        append(&log, &record(number));
        eventually(|| found(&reader, &format!("n{number}")).len() == 1);
    }
    assert_eq!(used_bytes(), before);
}
