//! `--include`, `--exclude` and `--allow`: globs over relative paths, read as in an ignore file but in any letter case.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::{Options, SourceError};

#[derive(Debug, Clone)]
pub(crate) struct Filter {
    include: GlobSet,
    exclude: GlobSet,
    allow: GlobSet,
}

impl Filter {
    pub fn new(options: &Options) -> Result<Self, SourceError> {
        let compile = |option, patterns| {
            glob_set(patterns).map_err(|error| SourceError::BadOption { option, problem: error.to_string() })
        };
        Ok(Self {
            include: compile("--include", &options.include)?,
            exclude: compile("--exclude", &options.exclude)?,
            allow: compile("--allow", &options.allow)?,
        })
    }

    pub fn excludes(&self, path: &str) -> bool {
        !self.exclude.is_empty() && self.exclude.is_match(path.trim_matches('/'))
    }

    pub fn admits(&self, path: &str) -> bool {
        !self.excludes(path) && (!self.has_includes() || self.include.is_match(path.trim_matches('/')))
    }

    /// Whether it goes in even if it is a secret, a backup or a draft.
    pub fn allows(&self, path: &str) -> bool {
        !self.allow.is_empty() && self.allow.is_match(path.trim_matches('/'))
    }

    pub fn has_includes(&self) -> bool {
        !self.include.is_empty()
    }
}

/// A pattern without a slash matches at any depth, and one that matches a folder matches all that is in it.
fn glob_set(patterns: &[String]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let pattern = pattern.trim_end_matches('/');
        let anywhere = if pattern.contains('/') { "" } else { "**/" };
        let pattern = pattern.trim_start_matches("./").trim_start_matches('/');
        for glob in [format!("{anywhere}{pattern}"), format!("{anywhere}{pattern}/**")] {
            set.add(GlobBuilder::new(&glob).literal_separator(true).case_insensitive(true).build()?);
        }
    }
    set.build()
}
