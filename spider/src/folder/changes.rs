//! Which parts of a folder a scan must look at.

use std::collections::BTreeSet;

/// Past this many paths, a scan of everything costs little more. A guess.
const MAX_PATHS: usize = 10_000;

pub(super) enum Changes {
    Anywhere,
    /// At or below these relative paths.
    Within(BTreeSet<String>),
}

impl Changes {
    pub const NONE: Self = Self::Within(BTreeSet::new());

    /// The empty path is the folder itself.
    pub fn add(&mut self, relative: String) {
        match self {
            Self::Within(paths) if !relative.is_empty() && paths.len() < MAX_PATHS => _ = paths.insert(relative),
            _ => *self = Self::Anywhere,
        }
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Self::Within(paths) if paths.is_empty())
    }

    pub fn cover(&self, relative: &str) -> bool {
        let Self::Within(paths) = self else { return true };
        paths.contains(relative) || relative.match_indices('/').any(|(end, _)| paths.contains(&relative[..end]))
    }

    pub fn lie_below(&self, folder: &str) -> bool {
        let Self::Within(paths) = self else { return true };
        let prefix = format!("{folder}/");
        paths.range(prefix.clone()..).next().is_some_and(|path| path.starts_with(&prefix))
    }
}
