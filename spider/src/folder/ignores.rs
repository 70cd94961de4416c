//! The ignore files in force at a point of a walk. They apply with or without a git repository.

use std::path::Path;
use std::{fs, io};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::decode::decode;

/// A later one overrules an earlier one.
pub(super) const FILE_NAMES: [&str; 4] = [".git/info/exclude", ".gitignore", ".ignore", ".spinneyignore"];

/// The rules of each folder from the outermost to the current one.
#[derive(Default)]
pub(super) struct Ignores(Vec<Gitignore>);

impl Ignores {
    /// The rules that `root` inherits from the repository around it.
    ///
    /// If they ignore `root` itself then it is build output that the user has asked for, and none of them apply.
    pub fn above(root: &Path) -> io::Result<Self> {
        let mut ignores = Self::default();
        let depth = root.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
        let folders: Vec<_> = root.ancestors().take(depth + 1).collect();
        for pair in folders.windows(2).rev() {
            ignores.enter(pair[1])?;
            if ignores.rule_out(pair[0], true) {
                return Ok(Self::default());
            }
        }
        Ok(ignores)
    }

    /// Fails if an ignore file cannot be read, since what it protects would otherwise be published.
    pub fn enter(&mut self, folder: &Path) -> io::Result<()> {
        let mut rules = GitignoreBuilder::new(folder);
        for path in FILE_NAMES.iter().map(|name| folder.join(name)).filter(|path| path.is_file()) {
            for line in decode(&fs::read(path)?, None).lines() {
                // As in git, a malformed pattern matches nothing.
                let _ = rules.add_line(None, line);
            }
        }
        self.0.push(rules.build().map_err(io::Error::other)?);
        Ok(())
    }

    pub fn leave(&mut self) {
        self.0.pop();
    }

    pub fn rule_out(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
