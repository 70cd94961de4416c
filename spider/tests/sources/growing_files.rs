//! JSON Lines files that grow, are edited and are rotated.

use std::fs::{self, File};
use std::io::Write;

use spinney_spider::Coverage;

use crate::follower::Follower;
use crate::support::{Workspace, assert_mentions, gzip};

const LOG: &str = "log.jsonl";

/// A line for each of the URLs that spaces part.
fn lines(urls: &str) -> String {
    urls.split(' ').map(|url| format!("{{\"url\":\"{url}\",\"body\":\"text\"}}\n")).collect()
}

fn append(space: &Workspace, name: &str, text: &str) {
    File::options().append(true).open(space.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

fn followed(urls: &str) -> (Workspace, Follower) {
    let space = Workspace::new();
    space.write(LOG, lines(urls));
    let mut follower = Follower::at(&space, LOG);
    assert_eq!(follower.step().summary(), format!("Whole {urls}"));
    (space, follower)
}

#[test]
fn each_record_is_given_once_wherever_the_writer_pauses() {
    let text = format!("\u{feff}{}\n{}", lines("a é").replace('\n', "\r\n"), lines("c"));
    let space = Workspace::new();
    space.write(LOG, "");
    let mut follower = Follower::at(&space, LOG);
    let (mut file, mut found) = (File::create(space.path(LOG)).unwrap(), Vec::new());
    for byte in text.bytes() {
        file.write_all(&[byte]).unwrap();
        let step = follower.step();
        assert_eq!(step.lag.amount, 0);
        found.extend([step.found.urls(), step.found.skips()].concat());
    }
    assert_eq!(found, ["a", "é", "c"]);
    append(&space, LOG, "7\n");
    assert_mentions(&follower.step().summary(), "log.jsonl:5 bad record");
}

#[test]
fn an_append_wakes_and_can_be_asked_for_again() {
    let (space, mut follower) = followed("a");
    let older = follower.cursor.clone();
    assert_eq!((follower.step().summary().as_str(), &follower.cursor), ("Additions", &older));
    append(&space, LOG, &lines("b"));
    assert_eq!(follower.woken_with("text").summary(), "Additions b");
    follower.cursor = older;
    assert_eq!(follower.step().summary(), "Additions b");
}

#[test]
fn an_edit_of_earlier_lines_is_noticed() {
    // So long that the edit is far from where reading goes on.
    let rest = ["b"; 1000].join(" ");
    let (space, mut follower) = followed(&format!("a {rest}"));
    fs::write(space.path(LOG), lines(&format!("x {rest}"))).unwrap();
    assert_eq!(follower.step().summary(), format!("Restarted x {rest}"));
    fs::write(space.path(LOG), lines(&format!("y {rest} c"))).unwrap();
    assert_eq!(Follower::at(&space, LOG).going_on_from(follower).step().summary(), format!("Restarted y {rest} c"));
}

#[cfg(unix)]
#[test]
fn a_renamed_file_is_drained_first_also_after_a_restart() {
    let (space, mut follower) = followed("a");
    append(&space, LOG, &lines("b"));
    fs::rename(space.path(LOG), space.path("old")).unwrap();
    assert_eq!([follower.step().summary(), follower.step().summary()], ["Additions b", "Additions"]);
    space.write(LOG, "");
    assert_eq!(follower.step().summary(), "Additions");

    append(&space, "old", &lines("c"));
    append(&space, LOG, &lines("d"));
    let mut follower = Follower::at(&space, LOG).going_on_from(follower);
    let drained = follower.step();
    assert_eq!((drained.summary().as_str(), drained.lag.amount), ("Additions c", lines("d").len() as u64));
    assert_eq!(follower.step().summary(), "Restarted d");

    append(&space, LOG, &lines("e"));
    fs::remove_file(space.path(LOG)).unwrap();
    assert_eq!(follower.step().summary(), "Additions e");
}

#[test]
fn a_truncated_file_is_drained_from_its_numbered_copy() {
    let (space, mut follower) = followed("a");
    space.write("log.jsonl.private", lines("a secret"));
    append(&space, LOG, &lines("b"));
    fs::copy(space.path(LOG), space.path("log.jsonl.1")).unwrap();
    fs::write(space.path(LOG), "").unwrap();
    assert_eq!([follower.step().summary(), follower.step().summary()], ["Additions b", "Additions"]);
    append(&space, LOG, "{\"url\":");
    assert_eq!(follower.step().summary(), "Additions");
    fs::write(space.path(LOG), lines("c d e")).unwrap();
    assert_eq!(follower.step().summary(), "Restarted c d e");
}

#[test]
fn a_backlog_comes_in_steps_but_a_restart_in_one() {
    let backlog = |mark: &str| -> String {
        (0..18).map(|n| format!("{{\"url\":\"{mark}{n}\",\"body\":\"{}\"}}\n", "x".repeat(1 << 20))).collect()
    };
    let space = Workspace::new();
    space.write(LOG, backlog("a"));
    let mut follower = Follower::at(&space, LOG);
    let steps = [(); 3].map(|()| follower.step());
    assert!(steps.iter().all(|step| step.coverage == Coverage::Additions));
    let shapes = steps.each_ref().map(|step| (step.found.urls().len(), step.lag.amount >> 20, step.lag.is_far));
    assert_eq!(shapes, [(8, 10, true), (8, 2, false), (2, 0, false)]);

    space.write(LOG, backlog("b"));
    let step = follower.step();
    assert_eq!((step.coverage, step.found.urls().len(), step.lag.amount), (Coverage::Restarted, 18, 0));
}

#[test]
fn without_following_an_update_reads_what_is_new_or_else_all() {
    let mut space = Workspace::new();
    space.write(LOG, lines("a") + "{\"url\":");
    assert_eq!(space.scan(LOG).skips(), ["log.jsonl:2 bad record"]);
    space.write(LOG, lines("a b"));
    assert_eq!(space.scan(LOG).urls(), ["a", "b"]);
    append(&space, LOG, &lines("c"));
    assert_eq!(space.scan(LOG).urls(), ["c"]);
    space.write(LOG, lines("x b c d"));
    assert_eq!(space.scan(LOG).urls(), ["x", "b", "c", "d"]);
}

#[test]
fn another_export_is_read_whole_and_only_when_it_changes() {
    let (space, mut follower) = followed("a");
    space.write(LOG, r#"[{"url":"b","body":"text"}]"#);
    assert_eq!([follower.step().summary(), follower.step().summary()], ["Whole b", "Additions"]);
    space.write(LOG, gzip(lines("b c")));
    assert_eq!([follower.step().summary(), follower.step().summary()], ["Whole b c", "Additions"]);
}
