//! An RPC address, which often holds a token. It has no `Display` or `Debug`, and it cleans text that may echo it.

use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::address::{basic_authorization, without_secrets};
use crate::skip::excerpt;

/// Shorter runs are common to the address and to ordinary words by chance. A guess.
const MIN_TELLING_BYTES: usize = 4;
/// A longer word is not prose, and may be a token in another encoding. A guess.
const MAX_WORD_BYTES: usize = 28;

#[derive(Clone)]
pub(super) struct RpcUrl(Url);

impl RpcUrl {
    pub fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok().filter(|_| !text.contains(char::is_whitespace))?;
        matches!(url.scheme(), "http" | "https").then_some(Self(url))
    }

    /// Where to send requests. It may hold a token.
    pub fn expose(&self) -> String {
        without_secrets(self.0.clone()).into()
    }

    pub fn authorization(&self) -> Option<String> {
        basic_authorization(&self.0)
    }

    /// A short line of outside text, without any word that is in the address, in a word of it, or around one.
    pub fn scrub(&self, text: &str) -> String {
        let written = &self.0[Position::BeforeUsername..];
        let decoded = percent_decode_str(written).decode_utf8_lossy();
        let secret = format!("{written} {decoded} {}", self.authorization().unwrap_or_default()).to_lowercase();
        let is_gap = |c: char| !c.is_alphanumeric();
        let holds = |outer: &str, inner: &str| inner.len() >= MIN_TELLING_BYTES && outer.contains(inner);
        let is_secret = |word: &str| {
            word.len() > MAX_WORD_BYTES
                || secret.split(is_gap).any(|part| part == word || holds(part, word) || holds(word, part))
        };
        let pieces = text.split_inclusive(is_gap).flat_map(|piece| {
            let (word, gap) = piece.split_at(piece.trim_end_matches(is_gap).len());
            let word = if !word.is_empty() && is_secret(&word.to_lowercase()) { "…" } else { word };
            [word, if gap.contains(char::is_control) { " " } else { gap }]
        });
        excerpt(&pieces.collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_is_hidden_whole_cut_or_encoded() {
        let url = RpcUrl::parse("https://ann:p%40ss@node.test/v3/Tok3nValue?k=qq").unwrap();
        assert_eq!(url.scrub("no TOK3NVALUE,\ntok3n or %2FTok3nValue for ann:p@ss"), "no …, … or %… for …:…@…");
        assert_eq!(url.scrub("k=qq YW5uOnBAc3M="), "…=… …=");
    }
}
