//! Secrets, backups and drafts leave an index that holds them, and leave no trace in its blocks.

use std::fs::{self, File};
use std::process::Stdio;

use serde_json::{Value, json};
use spinney_simulations::{Background, Run, Sandbox, User};

use crate::{eventually, folder, found, lines, sandbox, user_with};

/// It is put together here, so that this file holds no token.
fn token() -> String {
    ["npm_", &"k3Zq9X".repeat(6)].concat()
}

fn pipe(sandbox: &Sandbox, user: &User, records: &[Value], options: &[&str]) -> Value {
    let text: String = records.iter().map(|record| format!("{record}\n")).collect();
    let input = File::open(folder(sandbox, "pipe", &[("input", &text)]) + "/input").unwrap();
    let mut command = user.command(&[&["--json", "index", "docs", "-"], options].concat());
    Run::of(command.stdin(input)).unwrap().result().unwrap()
}

/// Checks that no run has a deleted document, since a purge then has nothing to write again.
#[track_caller]
fn assert_purged(user: &User) {
    let edition = user.json(&["list"]).unwrap()["edition"].clone();
    assert_eq!(user.json(&["remove", "docs", "--where", "tag:none", "--purge"]).unwrap()["edition"], edition);
}

/// So much text that a deleted document beside it is not compacted away by chance.
fn long_page() -> String {
    "badger ".repeat(2000)
}

#[test]
fn each_is_reported_and_counted_and_allow_is_remembered() {
    let sandbox = sandbox();
    let user = sandbox.user("user");
    let keys = format!("badger {}", token());
    let files = [("a.md", "badger"), ("a.md~", "badger"), ("keys.md", &keys), ("prod.env", "badger")];
    let site = folder(&sandbox, "site", &files);
    let listed = lines(&user, &["index", "docs", &site, "--dry-run"]);
    let places: Vec<_> = listed.iter().filter_map(|line| line["place"].as_str()).collect();
    assert_eq!(places, ["a.md~", "keys.md", "prod.env"]);

    let run = user.run(&["--json", "index", "docs", &site]).unwrap();
    assert!(run.stderr.contains("keys.md: it holds what looks like an npm token; --allow"), "{run:?}");
    assert!(!format!("{run:?}").contains(&token()));
    let report = run.result().unwrap();
    assert_eq!(report["skipped_by_reason"], json!({"backup": 1, "secret file": 1, "token": 1}));
    assert_eq!(report["purged_secrets"], Value::Null);

    user.json(&["index", "docs", "--allow", "*.env"]).unwrap();
    user.json(&["index", "docs"]).unwrap();
    assert_eq!(found(&user, "badger"), ["a.md", "prod.env"]);
}

#[test]
fn withdrawing_allow_purges_and_warns_of_published_secrets_only() {
    let sandbox = sandbox();
    let (_nodes, invitation) = sandbox.network(1).unwrap();
    let user = sandbox.user("user");
    let site = folder(&sandbox, "site", &[("a.md", &long_page()), ("a.md~", "badger"), ("my prod.env", "badger")]);
    let base = "https://example.org/docs/";
    user.json(&["index", "docs", &site, "--base-url", base, "--allow", "*~", "--allow", "/my prod.env"]).unwrap();
    user.publish(&invitation, "docs").unwrap();

    let report = user.json(&["index", "docs", "--allow", "/my prod.env"]).unwrap();
    assert_eq!(
        [&report["removed"], &report["purged"], &report["purged_secrets"]],
        [&json!(1), &json!(1), &Value::Null]
    );
    assert_purged(&user);

    let run = user.run(&["--json", "index", "docs", "--allow", ""]).unwrap();
    assert!(run.stderr.contains("has been published, so change every secret"), "{run:?}");
    let report = run.result().unwrap();
    assert_eq!(report["skipped_by_reason"], json!({"backup": 1, "secret file": 1}));
    assert_eq!(report["purged_secrets"]["urls"], json!([format!("{base}my%20prod.env")]));
    assert_eq!(report["purged_secrets"]["published"], true);
    assert_eq!(found(&user, "badger"), [format!("{base}a.md")]);
    assert_purged(&user);
}

#[test]
fn secrets_that_were_piped_in_or_only_hidden_are_purged_too() {
    let sandbox = sandbox();
    let user = sandbox.user("user");
    let secret = format!("badger {}", token());
    let records = [("a", &long_page()), ("kept", &secret), ("live", &secret), ("hidden", &secret)];
    pipe(&sandbox, &user, &records.map(|(url, body)| json!({"url": url, "body": body})), &["--allow", "*"]);
    user.json(&["remove", "docs", "hidden"]).unwrap();

    let report = user.json(&["index", "docs", "--allow", "kept"]).unwrap();
    assert_eq!([&report["removed"], &report["purged"], &report["skipped"]], [1, 2, 1]);
    assert_eq!(report["purged_secrets"]["urls"], json!(["hidden", "live"]));
    assert_eq!(report["purged_secrets"]["published"], false);
    assert_eq!(found(&user, "badger"), ["a", "kept"]);
    assert_purged(&user);
}

#[test]
fn a_document_that_gains_a_secret_leaves_even_if_it_is_the_last() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.md", "badger")]);
    folder(&sandbox, "site", &[("a.md", &token())]);
    let report = user.json(&["index", "docs"]).unwrap();
    assert_eq!([&report["documents"], &report["purged"]], [0, 1]);
    assert_eq!(report["purged_secrets"], Value::Null, "the secret never was in the index");
    assert_eq!(user.json(&["index", "docs"]).unwrap()["edition"], report["edition"]);
}

#[test]
fn a_later_record_without_the_secret_keeps_its_document() {
    let sandbox = sandbox();
    let user = sandbox.user("user");
    let records = [json!({"url": "a", "body": token()}), json!({"url": "a", "body": "badger"})];
    pipe(&sandbox, &user, &records, &[]);
    let report = pipe(&sandbox, &user, &records, &[]);
    assert_eq!([&report["edition"], &report["documents"], &report["purged"]], [1, 1, 0]);
}

#[test]
fn a_watcher_purges_at_its_start_and_when_a_page_turns_into_a_draft() {
    let sandbox = sandbox();
    let user = sandbox.user("user");
    let files = [("a.md", &*long_page()), ("b.md", "badger"), ("demo.env", "badger"), ("prod.env", "badger")];
    user.json(&["index", "docs", &folder(&sandbox, "site", &files), "--allow", "*.env"]).unwrap();
    let output = sandbox.path("watcher.out");
    let mut command = user.command(&["--json", "index", "docs", "--watch", "--allow", "demo.env"]);
    let watcher = Background(command.stdout(File::create(&output).unwrap()).stderr(Stdio::null()).spawn().unwrap());
    let printed = || fs::read_to_string(&output).unwrap();
    eventually(|| printed().contains(r#""urls":["prod.env"]"#));

    folder(&sandbox, "site", &[("b.md", "---\ndraft: true\n---\nbadger")]);
    eventually(|| printed().matches(r#""purged":1"#).count() == 2);
    drop(watcher);
    assert_eq!(found(&user, "badger"), ["a.md", "demo.env"]);
    assert_purged(&user);
}

#[test]
fn a_recovered_index_remembers_what_is_allowed() {
    let sandbox = sandbox();
    let [owner, heir] = ["owner", "heir"].map(|name| sandbox.user(name));
    let [key, car] = ["key", "docs.car"].map(|name| sandbox.path(name).display().to_string());
    owner.json(&["index", "docs", &folder(&sandbox, "site", &[("demo.env", "badger")]), "--allow", "*.env"]).unwrap();
    owner.json(&["key", "export", &key]).unwrap();
    owner.json(&["export", "docs", &car]).unwrap();
    for command in [&["key", "import", &key][..], &["import", &car], &["recover", "docs"], &["index", "docs"]] {
        heir.json(command).unwrap();
    }
    assert_eq!(found(&heir, "badger"), ["demo.env"]);
    assert_eq!(heir.json(&["index", "docs", "--allow", ""]).unwrap()["purged_secrets"]["urls"], json!(["demo.env"]));
}
