//! The README's commands, as they stand, and the pages and scripts that the binary writes.

use std::collections::HashMap;
use std::fs;

use spinney_simulations::Run;

use crate::sandbox;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// Each block of commands is run on a machine of its own, and so is a line that asks for another.
#[test]
fn the_readmes_commands_work() {
    let (sandbox, readme) = (sandbox(), include_str!("../../README.md"));
    let (mut nodes, mut tickets, mut searches) = (Vec::new(), HashMap::new(), 0);
    for (number, block) in readme.split("```").skip(1).step_by(2).enumerate() {
        for line in block.lines().skip(1).map(|line| line.replace("cargo run --release --", "spinney")) {
            let words = shlex::split(&line).unwrap();
            let user = sandbox.user(&format!("{number}-{}", line.contains("another machine")));
            let filled =
                words.iter().map(|word| tickets.get(word.as_str()).unwrap_or(word).clone()).collect::<Vec<_>>();
            match &filled.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["cargo", "test" | "install", ..] => {}
                ["spinney", "node", flags @ ..] => nodes.push(user.node(flags).unwrap()),
                ["spinney", arguments @ ..] => {
                    // A search without hits exits with 1.
                    let run = Run::of(user.command(arguments).current_dir(PROJECT)).unwrap();
                    assert_eq!(run.code, 0, "{line}: {run:?}");
                    searches += usize::from(["search", "demo"].contains(&arguments[0]));
                    for (placeholder, start) in [("INVITATION", "spinney:invite:"), ("LINK", "spinney:read:")] {
                        let printed = run.stdout.split_whitespace().find(|word| word.starts_with(start));
                        let is_source = ["invite", "publish"].contains(&arguments[0]);
                        tickets.extend(printed.filter(|_| is_source).map(|ticket| (placeholder, ticket.to_owned())));
                    }
                }
                _ => panic!("{line:?} is no command that this test can run"),
            }
        }
    }
    assert!(nodes.len() >= 2 && tickets.len() == 2 && searches >= 3);
}

#[test]
fn every_link_between_the_pages_leads_to_a_file_and_a_heading() {
    let docs = fs::read_dir(format!("{PROJECT}/docs")).unwrap().chain(fs::read_dir(PROJECT).unwrap());
    for page in docs.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for (file, heading) in targets.filter(|it| !it.contains("://")).map(|it| it.split_once('#').unwrap_or((it, "")))
        {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                |text: String| text.to_lowercase().contains(&format!("# {}\n", heading.replace('-', " ")));
            assert!(
                target.exists() && (heading.is_empty() || fs::read_to_string(&target).is_ok_and(has_heading)),
                "{page:?} links to {file}#{heading}"
            );
        }
    }
}

#[test]
fn completions_and_manual_pages_know_the_commands() {
    let sandbox = sandbox();
    let (user, folder) = (sandbox.user("user"), sandbox.path("man/man1"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(user.run(&["completions", shell]).unwrap().stdout.contains("allow-empty"), "{shell}");
    }
    assert!(user.run(&["man"]).unwrap().stdout.contains(".TH spinney 1"));
    user.json(&["man", &folder.to_string_lossy()]).unwrap();
    assert!(fs::read_to_string(folder.join("spinney-key-export.1")).unwrap().contains("spinney key export /media"));
    assert!(!user.home().exists());
}
