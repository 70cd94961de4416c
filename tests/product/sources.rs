//! How an index follows its sources. What each kind of source yields is tested in `spider`.

use std::fs::{self, File};

use serde_json::Value;
use spinney_simulations::Run;

use crate::{assert_refused, folder, found, sandbox, user_with};

fn changes(report: &Value) -> [u64; 5] {
    ["edition", "documents", "added", "updated", "removed"].map(|field| report[field].as_u64().unwrap())
}

#[test]
fn an_update_follows_edits_and_makes_no_edition_without_any() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "badger one"), ("b.txt", "badger two"), ("c.txt", "stoat")]);
    folder(&sandbox, "site", &[("c.txt", "stoat")]);
    let unchanged = user.json(&["index", "docs"]).unwrap();
    assert!(changes(&unchanged) == [1, 3, 0, 0, 0] && unchanged["new_data_bytes"] == 0, "{unchanged}");

    folder(&sandbox, "site", &[("a.txt", "marten one"), ("d.txt", "badger three"), (".env", "secret")]);
    fs::remove_file(sandbox.path("site/b.txt")).unwrap();
    let rehearsal = user.run(&["index", "docs", "--dry-run"]).unwrap().stdout;
    assert!(
        ["update a.txt", "add    d.txt", ".env: its name starts with a dot"]
            .iter()
            .all(|line| rehearsal.contains(line)),
        "{rehearsal}"
    );
    assert_eq!(found(&user, "badger"), ["a.txt", "b.txt"]);
    let report = user.json(&["index", "docs"]).unwrap();
    assert!(changes(&report) == [2, 3, 1, 1, 1] && report["skipped_by_reason"]["hidden"] == 1, "{report}");
    assert_eq!(
        [found(&user, "badger"), found(&user, "marten"), found(&user, "stoat")],
        [["d.txt"], ["a.txt"], ["c.txt"]]
    );
}

#[test]
fn a_source_that_vanishes_or_empties_never_empties_the_index() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "fox")]);
    fs::remove_dir_all(sandbox.path("site")).unwrap();
    assert_refused(user.run(&["index", "docs"]), &["site", "--drop-source"]);
    folder(&sandbox, "site", &[]);
    assert_refused(user.run(&["index", "docs"]), &["had 1 document", "--allow-empty"]);
    assert_eq!(found(&user, "fox"), ["a.txt"]);
    assert_eq!(changes(&user.json(&["index", "docs", "--allow-empty"]).unwrap()), [2, 0, 0, 0, 1]);
    assert_eq!(user.run(&["search", "fox"]).unwrap().code, 1);
}

#[test]
fn a_folder_whose_ignore_file_rules_out_everything_names_the_way_in() {
    let sandbox = sandbox();
    let (user, site) = (sandbox.user("user"), folder(&sandbox, "site", &[(".gitignore", "/*"), ("a.txt", "fox")]));
    assert_refused(user.run(&["index", "docs", &site]), &["a.txt", "--no-ignore"]);
    assert_eq!(user.json(&["index", "docs", &site, "--no-ignore"]).unwrap()["documents"], 1);
}

#[test]
fn sources_join_clash_and_are_dropped() {
    let sandbox = sandbox();
    let (user, second) =
        (user_with(&sandbox, &[("a.txt", "fox one")]), folder(&sandbox, "second", &[("a.txt", "fox two")]));
    assert_refused(user.run(&["index", "docs", &second]), &["\"a.txt\"", "--base-url"]);
    user.json(&["index", "docs", &second, "--base-url", "https://example.org/2/", "--tag", "Big Cats"]).unwrap();
    assert_eq!(
        changes(&user.json(&["index", "docs", &second]).unwrap()),
        [2, 2, 0, 0, 0],
        "its options are remembered"
    );
    assert_eq!(found(&user, "fox tag:\"big cats\" site:example.org"), ["https://example.org/2/a.txt"]);
    assert_eq!(changes(&user.json(&["index", "docs", "--drop-source", &second]).unwrap()), [3, 1, 0, 0, 1]);
    assert_eq!(found(&user, "fox"), ["a.txt"]);
}

#[test]
fn standard_input_adds_to_what_came_before_and_the_last_record_of_a_url_wins() {
    let sandbox = sandbox();
    let user = sandbox.user("user");
    let pipe = |lines: &str| {
        let input = File::open(format!("{}/input", folder(&sandbox, "pipe", &[("input", lines)]))).unwrap();
        Run::of(user.command(&["--json", "index", "docs", "-"]).stdin(input)).unwrap().result().unwrap()
    };
    let repeated = "{\"url\":\"a\",\"body\":\"lynx old\"}\n{\"url\":\"a\",\"body\":\"lynx new\"}";
    assert!(pipe(repeated)["skipped"] == 1 && found(&user, "old").is_empty());
    assert_eq!(changes(&pipe(repeated)), [1, 1, 0, 0, 0]);
    pipe("{\"url\":\"b\",\"body\":\"lynx\"}");
    user.json(&["index", "docs"]).unwrap();
    assert_eq!(found(&user, "lynx"), ["a", "b"]);
}

#[test]
fn another_language_indexes_everything_again_and_is_remembered() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "Häuser")]);
    assert!(found(&user, "häusern").is_empty());
    user.json(&["index", "docs", "--language", "de"]).unwrap();
    folder(&sandbox, "site", &[("b.txt", "Hauses")]);
    user.json(&["index", "docs"]).unwrap();
    assert_eq!(found(&user, "häusern"), ["a.txt", "b.txt"]);
}

#[test]
fn an_export_that_is_cut_short_removes_nothing() {
    let sandbox = sandbox();
    let (user, whole) =
        (sandbox.user("user"), "{\"url\":\"a\",\"body\":\"lynx\"}\n{\"url\":\"b\",\"body\":\"lynx\"}\n");
    for (length, expected) in [(whole.len(), [1, 2, 2, 0, 0]), (35, [1, 2, 0, 0, 0]), (26, [2, 1, 0, 0, 1])] {
        let source = format!("{}/a.jsonl", folder(&sandbox, "site", &[("a.jsonl", &whole[..length])]));
        assert_eq!(changes(&user.json(&["index", "docs", &source]).unwrap()), expected);
    }
}

#[test]
fn an_empty_value_clears_an_option_and_a_site_may_have_a_path() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "fox"), ("b.txt", "fox")]);
    user.json(&["index", "docs", "--exclude", "a.*", "--base-url", "https://example.org/docs"]).unwrap();
    assert_eq!(found(&user, "fox"), ["https://example.org/docs/b.txt"]);
    user.json(&["index", "docs", "--exclude", ""]).unwrap();
    assert_eq!(found(&user, "fox site:example.org/docs/a"), ["https://example.org/docs/a.txt"]);
}

#[test]
fn a_url_that_several_sources_give_stays_until_the_last_has_dropped_it() {
    let (sandbox, shared) = (sandbox(), "{\"url\": \"https://example.org/\", \"body\": \"shared\"}\n");
    let export = |name: &str, rest: &str| {
        format!(
            "{}/{name}",
            folder(&sandbox, "exports", &[(name, &format!("{{\"url\": \"{name}\", \"body\": \"own\"}}\n{rest}"))])
        )
    };
    let (user, [a, b, c]) = (sandbox.user("user"), ["a.jsonl", "b.jsonl", "c.jsonl"].map(|name| export(name, shared)));
    user.json(&["index", "docs", &a, &b, &c]).unwrap();
    for (name, left) in [("c.jsonl", 1), ("a.jsonl", 1), ("b.jsonl", 0)] {
        export(name, "");
        user.json(&["index", "docs"]).unwrap();
        assert_eq!(found(&user, "shared").len(), left, "{name}");
    }
}
