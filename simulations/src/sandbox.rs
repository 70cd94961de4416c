//! Runs the real `spinney` binary, and real nodes on loopback, for tests and benchmarks.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

/// What a storing node donates: room for the largest corpus.
pub const DONATION: &str = "8G";

/// A temporary folder for any number of users' homes.
pub struct Sandbox {
    binary: PathBuf,
    folder: TempDir,
}

impl Sandbox {
    /// Everything in it is removed when it is dropped.
    pub fn new(binary: impl Into<PathBuf>) -> Result<Self> {
        Ok(Self { binary: binary.into(), folder: tempfile::tempdir()? })
    }

    /// A path inside it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The user whose home has this name.
    pub fn user(&self, name: &str) -> User {
        User { binary: self.binary.clone(), home: self.path(name) }
    }

    /// Starts nodes in the homes `node-0` and on, and gives them with an invitation to their network.
    pub fn network(&self, size: usize) -> Result<(Vec<NodeProcess>, String)> {
        let founder = self.user("node-0");
        let mut nodes = vec![founder.node(&["--donate", DONATION])?];
        let invitation = founder.invitation()?;
        for number in 1..size {
            nodes.push(self.user(&format!("node-{number}")).node(&["--join", &invitation, "--donate", DONATION])?);
        }
        Ok((nodes, founder.invitation()?))
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Run {
    /// Its exit code, or -1 if a signal ended it.
    pub code: i32,
    /// What it printed.
    pub stdout: String,
    /// What it complained of.
    pub stderr: String,
}

impl Run {
    /// Runs a command to its end.
    pub fn of(command: &mut Command) -> Result<Self> {
        let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
        Ok(Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout)?,
            stderr: String::from_utf8(output.stderr)?,
        })
    }

    /// The last line, as JSON.
    pub fn result(&self) -> Result<Value> {
        serde_json::from_str(self.stdout.lines().last().unwrap_or_default())
            .with_context(|| format!("no result in {self:?}"))
    }
}

/// Someone who runs commands in one home.
pub struct User {
    binary: PathBuf,
    home: PathBuf,
}

impl User {
    /// The home's folder.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// A command that is ready to run.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg("--home").arg(&self.home).args(arguments).stdin(Stdio::null());
        command
    }

    /// Runs a command, whatever its exit code.
    pub fn run(&self, arguments: &[&str]) -> Result<Run> {
        Run::of(&mut self.command(arguments))
    }

    /// The result of a command that must succeed, or find no hits.
    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        let run = self.run(&[&["--json"], arguments].concat())?;
        ensure!(matches!(run.code, 0 | 1), "{arguments:?} failed: {run:?}");
        run.result()
    }

    fn field(&self, arguments: &[&str], name: &str) -> Result<String> {
        Ok(self.json(arguments)?[name].as_str().with_context(|| format!("{arguments:?} gave no {name}"))?.to_owned())
    }

    /// An invitation to the home's network.
    pub fn invitation(&self) -> Result<String> {
        self.field(&["invite"], "invitation")
    }

    /// Joins a network and publishes an index to it. Gives the read link.
    pub fn publish(&self, invitation: &str, name: &str) -> Result<String> {
        self.json(&["join", invitation])?;
        self.field(&["publish", name], "link")
    }

    /// Starts a node on a free port of loopback, unless the arguments name one, and waits until it is ready.
    pub fn node(&self, arguments: &[&str]) -> Result<NodeProcess> {
        let listen: &[&str] = if arguments.contains(&"--listen") { &[] } else { &["--listen", "127.0.0.1:0"] };
        let process = self
            .command(&[&["--json", "node", "--log", "warn"], listen, arguments].concat())
            .stdout(Stdio::piped())
            .spawn()?;
        let (mut node, mut ready) = (
            NodeProcess { process: Background(process), address: String::new(), http: None, gateway: None },
            String::new(),
        );
        BufReader::new(node.process.0.stdout.as_mut().context("the node has no output")?).read_line(&mut ready)?;
        let ready: Value = serde_json::from_str(&ready).context("the node did not start")?;
        node.address = ready["listen"].as_str().context("the node did not say where it listens")?.to_owned();
        [node.http, node.gateway] = ["http", "gateway"].map(|field| ready[field].as_str().map(str::to_owned));
        Ok(node)
    }
}

/// A running node. Dropping it is `kill -9`.
pub struct NodeProcess {
    /// Its process.
    pub process: Background,
    /// Where it listens.
    pub address: String,
    /// Where it serves HTTP, if it does.
    pub http: Option<String>,
    /// Where its gateway is, if it has one.
    pub gateway: Option<String>,
}

/// A process that runs until it is dropped, which is `kill -9`.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
