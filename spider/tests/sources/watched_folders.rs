//! Followed folders and files, and the interval of a followed site.

use std::fs;
use std::time::Duration;

use spinney_spider::{Coverage, Options, SourceSpec};

use crate::follower::Follower;
use crate::support::{Workspace, assert_mentions};

/// Enough that not every scan is a walk of everything.
const MANY: usize = 3000;

/// Writes elsewhere and renames, as editors do.
fn save(space: &Workspace, name: &str, text: &str) {
    space.write("staging/new", text);
    fs::create_dir_all(space.path(name).parent().unwrap()).unwrap();
    fs::rename(space.path("staging/new"), space.path(name)).unwrap();
}

fn large_folder() -> (Workspace, Follower) {
    let space = Workspace::new();
    (0..MANY).for_each(|n| space.write(&format!("site/{}/{n}.txt", n % 3), "old"));
    let mut follower = Follower::at(&space, "site");
    assert_eq!(follower.step().found.urls().len(), MANY);
    (space, follower)
}

#[test]
fn a_folder_that_is_missing_or_replaced_recovers() {
    let space = Workspace::new();
    let mut follower = Follower::at(&space, "build/site");
    assert!(!follower.error().is_permanent());
    save(&space, "build/site/a.txt", "first");
    assert_eq!(follower.woken_with("first").summary(), "Whole a.txt");

    fs::remove_dir_all(space.path("build/site")).unwrap();
    save(&space, "build/site/sub/b.txt", "second");
    assert_eq!(follower.woken_with("second").summary(), "Whole sub/b.txt");
    follower.wakes.try_iter().count();
    save(&space, "build/site/sub/b.txt", "third");
    assert_eq!(follower.woken_with("third").summary(), "Whole sub/b.txt");
}

#[test]
fn a_single_file_is_followed_through_saves() {
    let space = Workspace::new();
    space.write("notes.md", "first");
    let mut follower = Follower::at(&space, "notes.md");
    follower.step();
    for text in ["second", "third"] {
        save(&space, "notes.md", text);
        assert_eq!(follower.woken_with(text).summary(), "Whole notes.md");
    }
}

/// Inotify keeps events in order and gives one for a new folder, so that one shows that no other came before it.
#[cfg(target_os = "linux")]
#[test]
fn reads_hidden_names_and_the_home_wake_nothing() {
    let space = Workspace::new();
    ["site/a.txt", "site/.git/HEAD", "site/home/key"].iter().for_each(|name| space.write(name, "text"));
    let mut follower = Follower::at(&space, "site");
    follower.step();
    let cursor = follower.cursor.clone();
    ["site/.git/HEAD", "site/home/key", "site/.a.swp", "beside.txt"].iter().for_each(|name| space.write(name, "new"));
    follower.step();
    assert_eq!(follower.cursor, cursor);
    fs::create_dir(space.path("site/new")).unwrap();
    follower.woken_until(|_| true);
    assert_eq!(follower.wakes.try_iter().count(), 0);
}

#[test]
fn a_large_folder_is_read_only_where_it_changed() {
    let (space, mut follower) = large_folder();
    let cursor = follower.cursor.clone();
    assert_eq!((follower.step().summary().as_str(), &follower.cursor), ("Additions", &cursor));

    save(&space, "site/1/1.txt", "edited");
    assert_eq!(follower.woken_with("edited").summary(), "Additions 1/1.txt");
    save(&space, "site/new/deep/a.txt", "added");
    assert_eq!(follower.woken_with("added").summary(), "Additions new/deep/a.txt");

    fs::rename(space.path("site/new"), space.path("site/moved")).unwrap();
    follower.woken_with("added");
    save(&space, "site/moved/deep/a.txt", "moved");
    follower.woken_with("moved");
    save(&space, "site/2/.gitignore", "*");
    let step = follower.woken_until(|step| step.found.skips().len() > 1);
    assert_eq!((step.coverage, step.found.urls().len()), (Coverage::Whole, MANY - MANY / 3 + 1));

    let mut afresh = Follower::at(&space, "site");
    afresh.step();
    assert!(afresh.cursor == follower.cursor);
}

#[test]
fn a_step_that_is_thrown_away_loses_no_event() {
    let (space, mut follower) = large_folder();
    let older = follower.cursor.clone();
    save(&space, "site/1/1.txt", "edited");
    follower.woken_with("edited");
    follower.cursor = older;
    assert_eq!(follower.step().found.documents()[0].body, "edited");
}

#[test]
fn a_site_is_refreshed_at_its_interval() {
    let spec = |refresh| SourceSpec::parse("http://127.0.0.1:1/", Options { refresh, ..Options::default() });
    let interval = |refresh| Follower::new(&Workspace::new(), &spec(refresh).unwrap()).interval.as_secs();
    assert_eq!([interval(None), interval(Some(Duration::from_secs(90)))], [3600, 90]);
    assert_mentions(&spec(Some(Duration::ZERO)).unwrap_err().to_string(), "--refresh");
}
