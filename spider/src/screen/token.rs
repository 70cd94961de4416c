//! Finds keys and tokens of well-known formats in any text.
//!
//! A vectorised search looks for the formats' fixed marks, and only what follows a mark is examined.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use super::pattern::Pattern;
use super::placeholder::is_example_token;
use super::{private_key, ticket, url_password};
use crate::Reason;

struct Format {
    /// Of three bytes or more, and no more than 64 in all formats, or the search cannot use vector instructions.
    marks: &'static [&'static str],
    rest: Rest,
}

/// What must follow a mark.
enum Rest {
    /// What to call the token, and a pattern whose first group is its random part.
    Token(&'static str, Pattern),
    /// A secret that a function recognises.
    Other(fn(&str) -> bool, fn() -> Reason),
}

const fn token(name: &'static str, marks: &'static [&'static str], rest: &'static str) -> Format {
    Format { marks, rest: Rest::Token(name, Pattern::new(rest)) }
}

const fn other(marks: &'static [&'static str], is_secret: fn(&str) -> bool, reason: fn() -> Reason) -> Format {
    Format { marks, rest: Rest::Other(is_secret, reason) }
}

const SCHEME: &[&str] = &["spinney:", "Spinney:", "SPINNEY:"];

static FORMATS: [Format; 33] = [
    other(&["PRIVATE KEY"], private_key::follows_armour, || Reason::PrivateKey),
    other(&["AGE-SECRET-KEY-1"], private_key::opens_key, || Reason::PrivateKey),
    other(&["PuTTY-User-Key-File-"], |rest| PUTTY_KEY.is_match(rest), || Reason::PrivateKey),
    other(SCHEME, |rest| ticket::is_seed(rest) || ticket::is_invitation(rest), || Reason::OwnSecret),
    other(&["://"], url_password::follows_scheme, || Reason::Token("a password in a URL".into())),
    token("an AWS access key", &["AKIA", "ASIA"], r"^([A-Z0-9]{16})\b"),
    token(
        "an AWS secret key",
        &["secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey", "secretAccessKey"],
        r#"^["']?[ \t]*[:= ][ \t]*["']?([A-Za-z0-9/+]{40})(?:[^A-Za-z0-9/+]|$)"#,
    ),
    token("an Azure storage key", &["AccountKey="], r"^([A-Za-z0-9/+]{86})=="),
    token("a GitHub token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], r"^([A-Za-z0-9]{30,})"),
    token("a GitHub token", &["github_pat_"], r"^(\w{60,})"),
    token("a GitLab token", &["glpat-", "glrt-", "gldt-", "glptt-"], r"^([\w-]{20,})"),
    token("a Slack token", &["xox"], r"^[abeprs]-[0-9]+-([A-Za-z0-9-]{16,})"),
    token("a Slack token", &["xapp-"], r"^[0-9]-([A-Za-z0-9-]{30,})"),
    token("a Slack webhook", &["hooks.slack.com/"], r"^services/T\w+/B\w+/([A-Za-z0-9]{20,})"),
    token("a Discord webhook", &["api/webhooks/"], r"^[0-9]{17,}/([\w-]{60,})"),
    token("a Telegram bot's token", &[":AA"], r"^([\w-]{33})(?:[^\w+/=-]|$)"),
    token("a Stripe key", &["sk_live_", "rk_live_", "whsec_"], r"^([A-Za-z0-9]{20,})"),
    token("a Google API key", &["AIza"], r"^([\w-]{35})(?:[^\w-]|$)"),
    token("a Google OAuth secret", &["GOCSPX-", "ya29."], r"^([\w-]{24,})"),
    token(
        "an OpenAI or Anthropic key",
        &["sk-"],
        r"^((?:proj|svcacct|admin|ant-[a-z]+[0-9]+|or-v1)-[\w-]{32,}|[A-Za-z0-9]{32,})",
    ),
    token("a Groq key", &["gsk_"], r"^([A-Za-z0-9]{48,})"),
    token("a Hugging Face token", &["hf_"], r"^([A-Za-z0-9]{34,})"),
    token("an npm token", &["npm_"], r"^([A-Za-z0-9]{36,})"),
    token("a PyPI token", &["pypi-Ag"], r"^([\w-]{50,})"),
    token("a RubyGems key", &["rubygems_"], r"^([0-9a-f]{48})"),
    token("a Docker Hub token", &["dckr_pat_"], r"^([\w-]{27,})"),
    token("a SendGrid key", &["SG."], r"^([\w-]{20,24}\.[\w-]{39,})"),
    token("a Shopify token", &["shpat_", "shpss_"], r"^([0-9a-fA-F]{32})"),
    token("a DigitalOcean token", &["dop_v1_"], r"^([0-9a-f]{64})"),
    token("a Vault token", &["hvs."], r"^([A-Za-z0-9]{24}[\w-]*)"),
    token("a Grafana token", &["glsa_"], r"^(\w{41})"),
    token("a Postman key", &["PMAK-"], r"^([0-9a-f]{24}-[0-9a-f]{34})"),
    token("a Tailscale key", &["tskey-"], r"^[a-z]+-(\w{10,}-\w{20,})"),
];

static PUTTY_KEY: Pattern = Pattern::new(r"^[0-9]: \S+\s+Encryption:");

/// Finds some of the marks.
struct Finder {
    searcher: AhoCorasick,
    /// The format of each mark.
    formats: Vec<&'static Format>,
}

/// The search compares as many bytes at once as its shortest mark has, up to four. Among many marks, three bytes
/// give so many false alarms that the few short ones are better off in a search of their own.
static FINDERS: LazyLock<[Finder; 2]> = LazyLock::new(|| [Finder::new(4..=usize::MAX), Finder::new(0..=3)]);

/// How much of the text after a mark is examined. It bounds the work on a text that is full of marks.
const WINDOW_BYTES: usize = 1024;

pub(super) fn check(text: &str) -> Result<(), Reason> {
    match find(text) {
        Some((_, reason)) => Err(reason),
        None => Ok(()),
    }
}

/// A URL or a path that is safe to show: if it holds a secret, it ends where that begins.
pub fn redact(place: &str) -> String {
    match find(place) {
        Some((start, _)) => format!("{}…", &place[..start]),
        None => place.to_owned(),
    }
}

/// Where the first secret starts, and what it is.
fn find(text: &str) -> Option<(usize, Reason)> {
    FINDERS.iter().filter_map(|finder| finder.find(text)).min_by_key(|(start, _)| *start)
}

impl Finder {
    fn new(mark_lengths: RangeInclusive<usize>) -> Self {
        let mut marks = Vec::new();
        let mut formats = Vec::new();
        for format in &FORMATS {
            for mark in format.marks.iter().filter(|mark| mark_lengths.contains(&mark.len())) {
                marks.push(mark);
                formats.push(format);
            }
        }
        let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(marks);
        Self { searcher: searcher.expect("the marks are constants"), formats }
    }

    fn find(&self, text: &str) -> Option<(usize, Reason)> {
        for mark in self.searcher.find_iter(text) {
            let rest = &text[mark.end()..];
            let rest = &rest[..rest.floor_char_boundary(WINDOW_BYTES)];
            match &self.formats[mark.pattern()].rest {
                Rest::Other(is_secret, reason) if is_secret(rest) => return Some((mark.end(), reason())),
                Rest::Token(name, pattern) if !is_within_word(text, mark.start()) && is_token(pattern, rest) => {
                    return Some((mark.end(), Reason::Token((*name).to_owned())));
                }
                _ => {}
            }
        }
        None
    }
}

fn is_token(pattern: &Pattern, rest: &str) -> bool {
    pattern.first(rest).is_some_and(|random| !is_example_token(random))
}

/// Whether a mark is only the middle of a word or of Base64. An escape such as `\n` or `%3D` ends a word.
fn is_within_word(text: &str, start: usize) -> bool {
    let (before, mark) = text.as_bytes().split_at(start);
    let follows_escape = matches!(before, [.., b'\\', _] | [.., b'%', _, _]);
    let follows_word = before.last().is_some_and(u8::is_ascii_alphanumeric) && !follows_escape;
    follows_word && mark.first().is_some_and(u8::is_ascii_alphanumeric)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles_and_the_marks_suit_the_quick_search() {
        for format in &FORMATS {
            assert!(format.marks.iter().all(|mark| mark.len() >= 3 && check(&format!("{mark} and so on")).is_ok()));
        }
        assert!(FINDERS[0].formats.len() <= 64);
    }

    #[test]
    fn a_place_is_cut_where_its_secret_begins() {
        let url = ["https://example.org/hook?key=", "npm_", &"k3Zq9X".repeat(6)].concat();
        assert_eq!(redact(&url), "https://example.org/hook?key=npm_…");
        assert_eq!(redact("https://example.org/npm_é"), "https://example.org/npm_é");
    }
}
