//! A regular expression that is compiled at its first use, since most builds need only a few of them.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

pub(super) struct Pattern {
    source: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    /// Classes such as `\w` and `\s` are those of ASCII.
    pub const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    fn regex(&self) -> &Regex {
        let compile = || RegexBuilder::new(self.source).unicode(false).build().expect("the patterns are constants");
        self.compiled.get_or_init(compile)
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_match(text.as_bytes())
    }

    /// What the first group holds in the first match.
    pub fn first<'t>(&self, text: &'t str) -> Option<&'t str> {
        text.get(self.regex().captures(text.as_bytes())?.get(1)?.range())
    }

    /// What the first group holds in each match.
    pub fn all<'t>(&self, text: &'t str) -> impl Iterator<Item = &'t str> {
        self.regex().captures_iter(text.as_bytes()).filter_map(|groups| text.get(groups.get(1)?.range()))
    }
}
