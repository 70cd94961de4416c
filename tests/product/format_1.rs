//! What users stored under format 1 still opens, whole. The files in `tests/format-1` must never change.

use std::fs;
use std::path::Path;

use serde_json::json;
use spinney_simulations::{Sandbox, User};

use crate::{folder, found, lines, sandbox};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");
const LINK: &str = include_str!("../format-1/link.txt");

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
    }
}

fn owner(sandbox: &Sandbox) -> User {
    let owner = sandbox.user("owner");
    copy(&Path::new(STORED).join("home"), owner.home());
    owner
}

/// `options` say where the index is.
#[track_caller]
fn assert_whole(user: &User, options: &[&str]) {
    for (query, total, first) in [
        ("\"red fox\"", 1, "https://example.org/fox.html"),
        ("CREME brulee", 1, "https://example.org/notes.md"),
        ("東京 max_retry camel", 1, "https://example.org/notes.md"),
        ("heron* tag:birds after:2026-01-30", 1, "https://example.org/heron"),
        ("\"of the\" site:example.net", 5999, "https://example.net/1"),
        ("burrow -title:fox", 5999, "https://example.net/1"),
        ("\"burrow 4321\"", 1, "https://example.net/4321"),
    ] {
        let result = user.json(&[&["search", query], options].concat()).unwrap();
        assert_eq!((&result["total"], &result["hits"][0]["url"]), (&json!(total), &json!(first)), "{query}");
        assert!(result["complete"] == true && result["hits"][0]["snippet"].is_string(), "{query}");
    }
    assert_eq!(user.json(&[&["search", "\"burrow 7\""], options].concat()).unwrap()["total"], 0);
    let shown = user.json(&[&["show", "https://example.org/heron"], options].concat()).unwrap();
    let expected = (&json!("Herons stand still."), &json!("2026-01-31T00:00:00Z"), &json!(["birds"]));
    assert_eq!((&shown["text"], &shown["time"], &shown["tags"]), expected);
}

#[test]
fn the_home_is_searched_and_goes_on() {
    let sandbox = sandbox();
    let owner = owner(&sandbox);
    assert_whole(&owner, &["--index", "docs"]);
    assert_eq!(lines(&owner, &["log", "docs"]).len(), 6002);

    // The ledger still knows the source, each document's URL, and what was removed.
    let removed = r#"{"url": "https://example.net/7", "body": "back again"}"#;
    let pages = format!("{removed}\n{}\n", r#"{"url": "owl", "body": "owls"}"#);
    let source = folder(&sandbox, "more", &[("more.jsonl", &pages)]) + "/more.jsonl";
    let report = owner.json(&["index", "docs", &source, "--drop-source", "/srv/site"]).unwrap();
    assert_eq!([&report["added"], &report["removed"], &report["skipped"], &report["documents"]], [1, 2, 1, 6001]);
    assert_eq!(found(&owner, "owl"), ["owl"]);
}

#[test]
fn its_node_serves_the_link_and_takes_the_next_edition() {
    let sandbox = sandbox();
    let owner = owner(&sandbox);
    let node = owner.node(&["--indexer"]).unwrap();
    let (stranger, peer) = (sandbox.user("stranger"), ["--peer", &node.address]);
    assert_whole(&stranger, &[&["--index", LINK], &peer[..]].concat());
    assert_whole(&owner, &[&["--index", "subscribed"], &peer[..]].concat());
    let health = stranger.json(&[&["check", LINK], &peer[..]].concat()).unwrap();
    assert!(health["groups"].as_u64() > Some(1) && health["degraded"] == 0 && health["lost"] == 0, "{health}");

    owner.json(&["remove", "docs", "https://example.org/heron"]).unwrap();
    owner.json(&["publish", "docs"]).unwrap();
    assert_eq!(stranger.json(&[&["search", "heron", "--index", LINK], &peer[..]].concat()).unwrap()["total"], 0);
}

#[test]
fn the_car_file_opens_with_the_link_and_with_the_key() {
    let sandbox = sandbox();
    let ([reader, heir], car) = (["reader", "heir"].map(|name| sandbox.user(name)), format!("{STORED}/docs.car"));
    reader.json(&["import", &car]).unwrap();
    assert_whole(&reader, &["--index", LINK]);

    heir.json(&["key", "import", &format!("{STORED}/seed.txt")]).unwrap();
    heir.json(&["import", &car]).unwrap();
    heir.json(&["recover", "docs"]).unwrap();
    assert_whole(&heir, &["--index", "docs"]);
}
