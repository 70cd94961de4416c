//! What reaches the terminal, and the exit codes.

use std::process::Stdio;

use serde_json::json;
use spinney::searching::is_unprintable;
use spinney_simulations::Run;

use crate::{assert_refused, folder, large_corpus, sandbox, urls, user_with};

#[test]
fn other_peoples_text_never_steers_the_terminal() {
    let sandbox = sandbox();
    let hostile = "\x1b[2J\x1b]0;x\x07\u{9b}1m\u{202e}\u{2067}\r";
    let record = json!({
        "url": format!("https://a.example/{hostile}"),
        "title": format!("a{hostile}"),
        "body": format!("fox {hostile} den"),
        "tags": [hostile],
    });
    let lines = format!("{record}\n{}\n", json!({"url": "b", "body": "hen", "time": hostile}));
    let (user, source) =
        (sandbox.user("user"), format!("{}/a.jsonl", folder(&sandbox, "site", &[("a.jsonl", &lines)])));
    user.json(&["index", "docs", &source]).unwrap();
    let url = urls(&user.json(&["search", "fox"]).unwrap())[0].to_owned();
    for arguments in
        [&["search", "fox"][..], &["show", &url], &["index", "other", &source, "--dry-run"], &["index", "docs"]]
    {
        for format in [&[][..], &["--json"]] {
            let run = user.run(&[arguments, format].concat()).unwrap();
            assert!(
                run.code == 0 && !(run.stdout.clone() + &run.stderr).contains(|c| c != '\n' && is_unprintable(c)),
                "{run:?}"
            );
        }
    }
}

#[test]
fn exit_codes_and_hints() {
    let sandbox = sandbox();
    let user = user_with(&sandbox, &[("a.txt", "red fox den"), ("b.txt", "red heron")]);
    let missed = user.run(&["search", "hreon"]).unwrap();
    assert!(
        missed.code == 1 && missed.stdout.starts_with("No hits") && missed.stderr.contains("did you mean \"heron\""),
        "{missed:?}"
    );
    assert_refused(user.run(&["search"]), &["empty"]);
    assert_refused(user.run(&["search", "--", "-den"]), &["only excludes"]);
    assert_refused(user.run(&["search", &"x".repeat(5000)]), &["2000 characters"]);
    for exclusion in ["-den", "-heron"] {
        assert_refused(user.run(&["search", "red", exclusion]), &["in quotes or after --"]);
    }
    for query in [&["red -den"][..], &["-den red"], &["--", "red", "-den"], &["--any", "heron zebra"]] {
        assert_eq!(urls(&user.json(&[&["search"], query].concat()).unwrap()), ["b.txt"], "{query:?}");
    }
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let sandbox = sandbox();
    let user = sandbox.user("user");
    user.json(&[
        "index",
        "docs",
        &folder(&sandbox, "site", &[("a.txt", "red fox")]),
        "--base-url",
        "https://example.org",
    ])
    .unwrap();
    let printed = |settings: &[(&str, &str)]| {
        Run::of(user.command(&["search", "fox"]).env_clear().envs(settings.iter().copied())).unwrap().stdout
    };
    assert!(printed(&[]).starts_with("a.txt\n  https://example.org/a.txt\n  red fox\n\n1 hit · edition 1"));
    let coloured = printed(&[("CLICOLOR_FORCE", "1")]);
    assert!(
        coloured.contains("\x1b[31mfox") && coloured.contains("\x1b]8;;https://example.org/a.txt\x1b\\"),
        "{coloured:?}"
    );
    assert!(!printed(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]).contains('\x1b'));
}

#[test]
fn thousands_of_hits_come_whole_and_a_closed_pipe_ends_quietly() {
    let sandbox = sandbox();
    let user = sandbox.user("user");
    user.json(&["index", "docs", &large_corpus(&sandbox)]).unwrap();
    assert_eq!(urls(&user.json(&["search", "--limit", "3000", "w1"]).unwrap()).len(), 3000);
    let mut child = user
        .command(&["search", "--limit", "3000", "w1"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
