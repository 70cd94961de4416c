//! `log`, `remove` and `retire`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};
use spinney_simulations::{Sandbox, User};

use crate::{assert_refused, folder, found, sandbox, user_with};

/// Writes a source of one page for each year, and gives its path.
fn yearly(sandbox: &Sandbox, years: std::ops::Range<u32>) -> String {
    let line = |year: u32| {
        format!(
            "{}\n",
            json!({
                "url": format!("y{year}"),
                "body": format!("fox {year}"),
                "time": format!("{year}-06-01"),
                "tags": [if year.is_multiple_of(2) { "even" } else { "odd" }],
            })
        )
    };
    format!("{}/a.jsonl", folder(sandbox, "site", &[("a.jsonl", &years.map(line).collect::<String>())]))
}

fn url_of(line: &str) -> String {
    serde_json::from_str::<Value>(line).unwrap()["url"].as_str().unwrap().to_owned()
}

fn logged(user: &User, arguments: &[&str]) -> String {
    user.run(&[&["--json", "log", "docs"], arguments].concat())
        .unwrap()
        .stdout
        .lines()
        .map(url_of)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_log_is_read_by_offset_filter_and_direction() {
    let sandbox = sandbox();
    let user = sandbox.user("user");
    user.json(&["index", "docs", &yearly(&sandbox, 2020..2025)]).unwrap();
    let last = json!({"offset": 4, "url": "y2024", "title": "", "time": "2024-06-01T00:00:00Z", "tags": ["even"]});
    assert_eq!(user.json(&["log", "docs"]).unwrap(), last);
    assert_eq!(logged(&user, &["--from", "3"]), "y2023 y2024");
    assert_eq!(logged(&user, &["--where", "-tag:EVEN OR before:2021", "--reverse"]), "y2023 y2021 y2020");
    assert_refused(user.run(&["log", "docs", "--where", "before:yesterday"]), &["before:yesterday", "not a filter"]);
}

#[test]
fn a_follower_is_told_of_each_edition_until_the_index_is_retired() {
    let sandbox = sandbox();
    let ((_nodes, invitation), publisher, reader) =
        (sandbox.network(3).unwrap(), sandbox.user("publisher"), sandbox.user("reader"));
    publisher.json(&["index", "docs", &yearly(&sandbox, 2020..2021)]).unwrap();
    assert_refused(publisher.run(&["retire", "docs"]), &["no network"]);
    reader.json(&["subscribe", &publisher.publish(&invitation, "docs").unwrap()]).unwrap();
    let mut followers = [&publisher, &reader]
        .map(|user| user.command(&["--json", "log", "docs", "--follow"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = followers.each_mut().map(|follower| BufReader::new(follower.stdout.take().unwrap()).lines());
    for year in 2020..2023 {
        publisher.json(&["index", "docs", &yearly(&sandbox, 2020..year + 1)]).unwrap();
        publisher.json(&["publish", "docs"]).unwrap();
        lines.iter_mut().for_each(|lines| assert_eq!(url_of(&lines.next().unwrap().unwrap()), format!("y{year}")));
    }

    assert_eq!(publisher.json(&["retire", "docs"]).unwrap()["edition"], 4);
    assert!(followers.iter_mut().all(|follower| follower.wait().unwrap().success()));
    let run = reader.run(&["search", "fox"]).unwrap();
    assert!(run.code == 1 && run.stderr.contains("retired"), "{run:?}");
    assert_eq!(publisher.json(&["index", "docs"]).unwrap()["data_bytes"], 0);
}

#[test]
fn removed_documents_stay_out_until_they_are_let_back_in() {
    let sandbox = sandbox();
    let user = sandbox.user("user");
    user.json(&["index", "docs", &yearly(&sandbox, 2020..2025)]).unwrap();
    assert_refused(user.run(&["remove", "docs", "y2024", "y1999"]), &["y1999"]);
    assert_eq!(user.json(&["remove", "docs", "y2024", "--where", "before:2022"]).unwrap()["removed"], 3);
    assert_eq!(
        user.json(&["index", "docs", &yearly(&sandbox, 2020..2026), "--tag", "all"]).unwrap()["skipped_by_reason"]["removed"],
        3
    );
    assert_eq!(logged(&user, &[]), "y2022 y2023 y2025");
    assert!(user.run(&["remove", "docs", "y2024", "--purge"]).unwrap().stderr.contains("cannot be recalled"));

    assert_refused(user.run(&["remove", "docs", "--undo", "y2022"]), &["was not removed"]);
    user.json(&["remove", "docs", "--undo", "--where", "tag:odd"]).unwrap();
    user.json(&["remove", "docs", "--undo", "y2024"]).unwrap();
    assert_eq!(logged(&user, &[]), "y2022 y2023 y2025 y2021 y2024");
    assert_eq!(user.json(&["remove", "docs", "--undo"]).unwrap()["documents"], 6);
}

#[test]
fn what_is_deleted_before_it_is_published_never_leaves() {
    let sandbox = sandbox();
    let (_nodes, invitation) = sandbox.network(1).unwrap();
    let user = user_with(&sandbox, &[("a.txt", &"plain text ".repeat(500)), ("secret.txt", "password hunter2")]);
    std::fs::remove_file(sandbox.path("site/secret.txt")).unwrap();
    assert_eq!(user.json(&["index", "docs"]).unwrap()["new_data_bytes"], 0);
    assert!(!user.run(&["search", "hunter3"]).unwrap().stderr.contains("hunter2"));
    user.json(&["join", &invitation]).unwrap();
    assert_eq!(user.json(&["publish", "docs"]).unwrap()["edition"], 2);
    // A purge makes a new edition exactly when some run still holds a deleted document.
    assert_eq!(user.json(&["remove", "docs", "--purge"]).unwrap()["edition"], 2);
    assert_eq!(found(&user, "plain"), ["a.txt"]);
}

#[test]
fn a_removed_document_does_not_come_back_under_another_url() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "fox"), ("secret.txt", "fox secret")]);
    user.json(&["remove", "docs", "secret.txt"]).unwrap();
    user.json(&["index", "docs", "--base-url", "https://example.org"]).unwrap();
    user.json(&["index", "docs", &folder(&sandbox, "site", &[("secret.txt", "fox secret, edited")])]).unwrap();
    assert_eq!(found(&user, "fox"), ["https://example.org/a.txt"]);
    user.json(&["remove", "docs", "--undo", "https://example.org/secret.txt"]).unwrap();
    assert_eq!(found(&user, "secret"), ["https://example.org/secret.txt"]);
}
