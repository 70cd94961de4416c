//! The whole product, through the binary and the public API. Every socket is on loopback.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking, in its helpers too")]

mod architecture;
mod bad_input;
mod damage;
mod dead_ends;
mod editions;
mod forgetting;
mod format_1;
mod manual;
mod network;
mod operators;
mod providers;
mod publishers;
mod secrets;
mod sources;
mod terminal;
mod watching;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use spinney_simulations::{Run, Sandbox, User};

fn sandbox() -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_spinney")).unwrap()
}

/// Writes files into a folder of the sandbox, and gives that folder's path.
fn folder(sandbox: &Sandbox, name: &str, files: &[(&str, &str)]) -> String {
    let folder = sandbox.path(name);
    fs::create_dir_all(&folder).unwrap();
    files.iter().for_each(|(file, text)| fs::write(folder.join(file), text).unwrap());
    folder.display().to_string()
}

/// A user with an index called `docs` of these files.
fn user_with(sandbox: &Sandbox, files: &[(&str, &str)]) -> User {
    let user = sandbox.user("publisher");
    user.json(&["index", "docs", &folder(sandbox, "site", files)]).unwrap();
    user
}

/// A file of 4,000 documents. Its index has several groups, and is far larger than what is prefetched.
fn large_corpus(sandbox: &Sandbox) -> String {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut line = |number: u32| {
        let body: String = (0..150).map(|_| format!("w{} ", 20_000f64.powf(rng.random()) as u32)).collect();
        json!({"url": format!("{number}.html"), "title": format!("Page {number}"), "body": body}).to_string() + "\n"
    };
    format!(
        "{}/pages.jsonl",
        folder(sandbox, "corpus", &[("pages.jsonl", &(0..4000).map(&mut line).collect::<String>())])
    )
}

/// Pipes a document with the word `fox` into the index `docs`.
fn pipe(sandbox: &Sandbox, user: &User, url: &str) {
    let path = sandbox.path("piped");
    fs::write(&path, json!({"url": url, "body": "fox"}).to_string()).unwrap();
    let run = Run::of(user.command(&["index", "docs", "-"]).stdin(fs::File::open(path).unwrap())).unwrap();
    assert_eq!(run.code, 0, "{run:?}");
}

/// The size of all the files under a folder.
fn bytes_in(folder: &Path) -> u64 {
    let size_of = |entry: fs::DirEntry| match entry.metadata().unwrap() {
        metadata if metadata.is_dir() => bytes_in(&entry.path()),
        metadata => metadata.len(),
    };
    fs::read_dir(folder).unwrap().map(|entry| size_of(entry.unwrap())).sum()
}

fn urls(result: &Value) -> Vec<&str> {
    result["hits"].as_array().unwrap().iter().map(|hit| hit["url"].as_str().unwrap()).collect()
}

/// The URLs that a query finds, sorted.
fn found(user: &User, query: &str) -> Vec<String> {
    let mut urls: Vec<_> = urls(&user.json(&["search", "--", query]).unwrap()).into_iter().map(str::to_owned).collect();
    urls.sort();
    urls
}

/// Checks for exit code 2 and one line, which has each of these words.
#[track_caller]
fn assert_refused(run: anyhow::Result<Run>, says: &[&str]) {
    let run = run.unwrap();
    assert!(
        run.code == 2 && run.stderr.lines().count() == 1 && says.iter().all(|words| run.stderr.contains(words)),
        "{run:?}"
    );
}

/// The lines of a command that prints one for each thing.
fn lines(user: &User, arguments: &[&str]) -> Vec<Value> {
    let run = user.run(&[&["--json"], arguments].concat()).unwrap();
    assert_eq!(run.code, 0, "{run:?}");
    run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits for what another process does in its own time. The bound is only there so that a failure ends.
#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    for _ in 0..1200 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    panic!("it never came to pass");
}

struct HttpAnswer {
    status: u16,
    head: String,
    body: Vec<u8>,
}

impl HttpAnswer {
    fn text(&self) -> String {
        String::from_utf8(self.body.clone()).unwrap()
    }
}

/// `request` is a method and a path.
fn http(address: &str, request: &str, headers: &[&str]) -> HttpAnswer {
    let host = if headers.iter().any(|header| header.starts_with("Host")) {
        String::new()
    } else {
        format!("Host: {address}\r\n")
    };
    let (headers, mut stream, mut answer): (String, _, _) = (
        headers.iter().map(|header| format!("{header}\r\n")).collect(),
        TcpStream::connect(address).unwrap(),
        Vec::new(),
    );
    write!(stream, "{request} HTTP/1.1\r\n{host}{headers}Connection: close\r\n\r\n").unwrap();
    stream.read_to_end(&mut answer).unwrap();
    let body = answer.split_off(answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8(answer).unwrap();
    HttpAnswer { status: head[9..12].parse().unwrap(), head, body }
}
