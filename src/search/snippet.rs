//! Cuts a snippet from a stretch of a document: the place where most of the query stands together.

use std::ops::Range;

use super::clause::Text;
use crate::text::{Analyser, Word, WordKind, Words, case_parts, fold, is_unprintable};

/// About two lines of a terminal.
const SNIPPET_CHARS: usize = 200;
/// What is shown before the first match, so that it reads as a part of its sentence.
const LEAD_CHARS: usize = 50;

/// Text that is safe to print, and the matches in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snippet {
    /// One line, cut at the edges of words.
    pub text: String,
    /// Ranges of bytes, ascending and apart.
    pub highlights: Vec<Range<usize>>,
}

/// Where one of the query's texts stands.
struct Found {
    words: Range<usize>,
    text: usize,
}

/// Finds a query's words in text.
#[derive(Clone)]
pub struct Highlighter {
    analyser: Analyser,
    texts: Vec<Text>,
    /// A bit for each ASCII letter that a word must start with to start a match.
    first_letters: u128,
}

impl Highlighter {
    pub(super) fn new(texts: Vec<&Text>, analyser: Analyser) -> Self {
        // Of a prefix's many completions, only those that the prefix itself would not find are needed.
        let reduced = |text: &Text| Text {
            variants: text.variants.iter().filter(|variant| text.is_loose(variant)).cloned().collect(),
            typed: text.typed.clone(),
            last_word: text.last_word.clone(),
            ..*text
        };
        let texts: Vec<_> = texts.into_iter().map(reduced).collect();
        let firsts = texts
            .iter()
            .flat_map(|text| [&text.typed.terms[0], &text.last_word])
            .filter_map(|word| word.bytes().next());
        let first_letters = firsts.fold(if analyser.keeps_first_letter() { 0 } else { u128::MAX }, |letters, first| {
            letters | 1 << (first % 128)
        });
        Self { analyser, texts, first_letters }
    }

    fn is_word_of(&self, text: &Text, place: usize, folded: &str) -> bool {
        match text.is_prefix && place + 1 == text.typed.terms.len() {
            true => {
                folded.starts_with(&text.last_word)
                    || text.variants.iter().any(|loose| self.analyser.stems_to(folded, &loose.terms[place]))
            }
            false => self.analyser.stems_to(folded, &text.typed.terms[place]),
        }
    }

    fn find(&self, source: &str, words: &[Word]) -> Vec<Found> {
        let mut found = Vec::new();
        let raw = |place: usize| words.get(place).map(|word| &source[word.span.clone()]);
        for (start, word) in words.iter().map(|word| &source[word.span.clone()]).enumerate() {
            let is_plain = |rest: &[u8]| rest.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
            if let [first @ ..128, rest @ ..] = word.as_bytes()
                && self.first_letters >> first.to_ascii_lowercase() & 1 == 0
                && is_plain(rest)
            {
                continue;
            }
            let folded = fold(word);
            let parts = if folded == word { Vec::new() } else { case_parts(word) };
            for (number, text) in self.texts.iter().enumerate() {
                let length = text.typed.terms.len();
                let follows = |place| raw(start + place).is_some_and(|word| self.is_word_of(text, place, &fold(word)));
                let stands = self.is_word_of(text, 0, &folded) && (1..length).all(follows);
                if stands || (length == 1 && parts.iter().any(|part| self.is_word_of(text, 0, &fold(part)))) {
                    found.push(Found { words: start..start + length, text: number });
                }
            }
        }
        found
    }

    /// The ranges of bytes in `source` that match, ascending and apart.
    pub fn matches(&self, source: &str) -> Vec<Range<usize>> {
        let words: Vec<_> = Words::new(source).collect();
        spans(&self.find(source, &words), &words)
    }

    pub(super) fn snippet(&self, source: &str) -> Snippet {
        let mut words = Vec::with_capacity(source.len() / 4);
        words.extend(Words::new(source));
        let found = self.find(source, &words);
        let shown = window(source, &words, best_cluster(source, &words, &found));
        let mut writer = SnippetWriter::default();
        writer.snippet.text.reserve(shown.len() + 2 * "…".len());
        if words.first().is_some_and(|first| first.span.start < shown.start) {
            writer.push("…");
        }
        let mut written = shown.start;
        for span in spans(&found, &words).into_iter().filter(|span| shown.start < span.end && span.start < shown.end) {
            let span = span.start.max(shown.start)..span.end.min(shown.end);
            writer.push(&source[written..span.start]);
            writer.highlight(&source[span.clone()]);
            written = span.end;
        }
        writer.push(&source[written..shown.end]);
        if words.last().is_some_and(|last| last.span.end > shown.end) {
            writer.push("…");
        }
        writer.snippet
    }
}

fn bytes_of(found: &Range<usize>, words: &[Word]) -> Range<usize> {
    words[found.start].span.start..words[found.end - 1].span.end
}

fn spans(found: &[Found], words: &[Word]) -> Vec<Range<usize>> {
    let mut spans: Vec<_> = found.iter().map(|found| bytes_of(&found.words, words)).collect();
    spans.dedup_by(|next, kept| (next.start <= kept.end).then(|| kept.end = kept.end.max(next.end)).is_some());
    spans
}

/// The place `count` characters on, or the end.
fn ahead(source: &str, from: usize, count: usize) -> usize {
    let end = source.len().min(from + count);
    if source.as_bytes()[from..end].is_ascii() {
        return end;
    }
    source[from..].char_indices().nth(count).map_or(source.len(), |(length, _)| from + length)
}

/// The place `count` characters back, or the start.
fn back(source: &str, from: usize, count: usize) -> usize {
    let start = from.saturating_sub(count);
    if source.as_bytes()[start..from].is_ascii() {
        return start;
    }
    source[..from].char_indices().rev().take(count).last().map_or(from, |(place, _)| place)
}

/// The first stretch of a snippet's length that holds the most of the query's texts.
fn best_cluster(source: &str, words: &[Word], found: &[Found]) -> Range<usize> {
    let all = found.iter().fold(0u64, |texts, found| texts | 1 << (found.text % 64));
    let mut best = (0, 0..0);
    for (place, first) in found.iter().enumerate() {
        let mut cluster = bytes_of(&first.words, words);
        let (limit, mut texts) = (ahead(source, cluster.start, SNIPPET_CHARS - LEAD_CHARS / 2).max(cluster.end), 0u64);
        for next in found[place..].iter().take_while(|next| bytes_of(&next.words, words).end <= limit) {
            if texts & 1 << (next.text % 64) == 0 {
                texts |= 1 << (next.text % 64);
                cluster.end = cluster.end.max(bytes_of(&next.words, words).end);
            }
        }
        if texts.count_ones() > best.0 {
            best = (texts.count_ones(), cluster);
        }
        if texts == all {
            break;
        }
    }
    best.1
}

/// Widens a cluster to a snippet's length, and cuts it between words.
fn window(source: &str, words: &[Word], cluster: Range<usize>) -> Range<usize> {
    let lead = back(source, cluster.start, LEAD_CHARS).max(back(source, cluster.end, SNIPPET_CHARS).min(cluster.start));
    // Near the end of the text, what is not needed after the match is shown before it.
    let from = lead.min(back(source, source.len(), SNIPPET_CHARS));
    let to = ahead(source, from, SNIPPET_CHARS);
    let stands_apart = |word: &&Word| !word.joined || word.kind == WordKind::Unspaced;
    let starts = || words.iter().filter(stands_apart).map(|word| word.span.start);
    let start = if from == 0 {
        0
    } else {
        starts().find(|&start| start >= from).map_or(cluster.start, |start| start.min(cluster.start))
    };
    let end = if to == source.len() {
        to
    } else {
        starts().take_while(|&next| next <= to).last().filter(|&end| end >= cluster.end && end > start).unwrap_or(to)
    };
    start..end.max(start)
}

/// Writes text with single spaces, and with nothing that could steer a terminal.
#[derive(Default)]
struct SnippetWriter {
    snippet: Snippet,
    owes_space: bool,
}

impl SnippetWriter {
    fn push(&mut self, text: &str) {
        for character in text.chars() {
            if character.is_ascii_graphic() {
                self.settle_space();
                self.snippet.text.push(character);
            } else if character.is_whitespace() || character.is_control() {
                self.owes_space = !self.snippet.text.is_empty();
            } else if !is_unprintable(character) {
                self.settle_space();
                self.snippet.text.push(character);
            }
        }
    }

    fn settle_space(&mut self) {
        if std::mem::take(&mut self.owes_space) {
            self.snippet.text.push(' ');
        }
    }

    fn highlight(&mut self, text: &str) {
        self.settle_space();
        let start = self.snippet.text.len();
        self.push(text);
        self.snippet.highlights.push(start..self.snippet.text.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::Query;
    use crate::search::clause::Clause;

    fn marked(query: &str, text: &str) -> String {
        let clause = Clause::new(&Query::parse(query).unwrap().expression, Analyser::default()).unwrap();
        let Snippet { mut text, highlights } =
            Highlighter::new(clause.wanted_texts(), Analyser::default()).snippet(text);
        for span in highlights.iter().rev() {
            text.insert(span.end, ']');
            text.insert(span.start, '[');
        }
        text
    }

    #[test]
    fn matches_are_marked_by_their_stems_parts_and_prefixes() {
        let text = "Red\n  FOXES, a red hen,\x1b maxRetry and a heron\u{202e} in 图书馆.";
        assert_eq!(
            marked("\"red fox\" retry her* 书馆 -hen", text),
            "[Red FOXES], a red hen, [maxRetry] and a [heron] in 图[书馆]."
        );
    }

    #[test]
    fn the_snippet_is_where_the_words_meet_and_is_cut_between_words() {
        let filler = "filler ".repeat(60);
        let snippet = marked("red fox", &format!("red {filler} fox {filler} a red quick fox {filler}"));
        assert!(snippet.starts_with("…filler filler") && snippet.ends_with("filler …"), "{snippet}");
        assert!(snippet.contains("a [red] quick [fox] filler") && snippet.chars().count() < 210, "{snippet}");
    }

    #[test]
    fn text_without_a_match_or_a_space_is_still_cut() {
        assert_eq!(marked("fox", "Short text."), "Short text.");
        assert_eq!(marked("fox", &"é".repeat(900)), "é".repeat(200) + "…");
        assert_eq!(marked("fox", ""), "");
    }
}
