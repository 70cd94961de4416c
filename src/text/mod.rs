//! The analyser, which turns documents and queries alike into terms. It is part of the format.
//!
//! Splitting finds words in the raw text, and [`Analyser::term`] folds and stems one word. They stand apart so that a
//! build analyses each distinct word once.

mod display;
mod fold;
mod words;

use std::borrow::Cow;

pub use display::{is_unprintable, printable_line, printable_text, printable_url};
pub(crate) use fold::fold;
use frostem::{Algorithm, Stemmer};
pub(crate) use words::{Word, WordKind, Words, case_parts};

use crate::codec::common_prefix;
use crate::error::{Error, Result};

/// Changes whenever any text would give other terms.
const RULES: &str = "words-1";
const NO_LANGUAGE: &str = "none";
/// Written without spaces or endings, so there is nothing to stem.
const UNSTEMMED_LANGUAGES: [&str; 8] = ["zh", "ja", "ko", "th", "vi", "chinese", "japanese", "korean"];

/// The last letters of all the endings that the English stemmer knows.
const ENGLISH_LAST_LETTERS: [char; 12] = ['c', 'd', 'e', 'g', 'i', 'l', 'm', 'n', 'r', 's', 't', 'y'];
/// Articles, pronouns, auxiliaries, prepositions and conjunctions. They only weigh queries, so the list may change.
const ENGLISH_FUNCTION_WORDS: &str = "a about above after again against all am an and any are as at be because been \
    before being below between both but by can could did do does doing down during each few for from further had has \
    have having he her here hers him his how i if in into is it its me more most must my no nor not of off on once \
    only or other our out over own same shall she should so some such than that the their them then there these they \
    this those through to too under until up very was we were what when where which while who whom why will with \
    would you your";

/// The rules for words, with one language's stemmer or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Analyser {
    language: Option<Algorithm>,
}

impl Default for Analyser {
    fn default() -> Self {
        Self { language: Some(Algorithm::English) }
    }
}

impl Analyser {
    /// Takes a language's code or English name, such as `de`, `pt-BR` or `german`, or `none`.
    pub fn for_language(language: &str) -> Result<Self> {
        let name = language.trim().to_ascii_lowercase();
        let code = name.split(['-', '_']).next().unwrap_or_default();
        if code == NO_LANGUAGE || UNSTEMMED_LANGUAGES.contains(&code) {
            return Ok(Self { language: None });
        }
        let found = Algorithm::from_name(&name).or_else(|_| Algorithm::from_name(code));
        found.map(|language| Self { language: Some(language) }).map_err(|_| {
            let names = Algorithm::all().iter().map(|language| language.name());
            Error::UnknownLanguage {
                found: language.to_owned(),
                known: names.chain([NO_LANGUAGE]).collect::<Vec<_>>().join(", "),
            }
        })
    }

    /// What a root calls this analyser.
    pub fn id(&self) -> String {
        format!("{RULES}/{}", self.language.map_or(NO_LANGUAGE, Algorithm::name))
    }

    pub(crate) fn from_id(id: &str) -> Result<Self> {
        let language = id.split_once('/').and_then(|(_, language)| Self::for_language(language).ok());
        language.filter(|analyser| analyser.id() == id).ok_or_else(|| Error::UnknownAnalyser(id.to_owned()))
    }

    /// The terms of a text, in order.
    pub fn terms(&self, text: &str) -> Vec<String> {
        Words::new(text).map(|word| self.term(&text[word.span])).collect()
    }

    /// The term for one word of raw text.
    pub(crate) fn term(&self, word: &str) -> String {
        self.stem(&fold(word)).into_owned()
    }

    pub(crate) fn stem<'a>(&self, folded: &'a str) -> Cow<'a, str> {
        // No English ending has such a last letter, and the stemmer takes long to find that out.
        let is_stem =
            self.language == Some(Algorithm::English) && folded.is_ascii() && !folded.ends_with(ENGLISH_LAST_LETTERS);
        let stem = self.language.filter(|_| !is_stem).map(|language| Stemmer::new(language).stem(folded));
        stem.filter(|stem| !stem.is_empty() && stem.len() <= fold::MAX_WORD_BYTES).unwrap_or(Cow::Borrowed(folded))
    }

    /// Whether a folded word only holds a sentence together.
    pub(crate) fn is_function_word(&self, folded: &str) -> bool {
        self.language == Some(Algorithm::English) && ENGLISH_FUNCTION_WORDS.split(' ').any(|word| word == folded)
    }

    /// Whether a word's stem is sure to start as the word does.
    pub(crate) fn keeps_first_letter(&self) -> bool {
        self.language.is_none_or(|language| language == Algorithm::English)
    }

    /// Whether a folded word has this term. English stems rewrite at most their last two letters, so most words are
    /// ruled out without stemming.
    pub(crate) fn stems_to(&self, folded: &str, term: &str) -> bool {
        let shared = common_prefix(folded.as_bytes(), term.as_bytes());
        let ruled_out = self.language == Some(Algorithm::English) && (shared == 0 || shared + 2 < term.len());
        !ruled_out && self.stem(folded) == term
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If one of these changes, so must `RULES`.
    #[test]
    fn golden_terms() {
        let cases = [
            ("en", "The Foxes' running, skies; dying", "the fox run sky die"),
            ("en", "Don't don’t read-copy-update std::vec /etc/fstab", "don t don t read copi updat std vec etc fstab"),
            (
                "none",
                "max_retry_count() v1.2.3 C++ c# a#b i++; C++17",
                "max retry count v1 2 3 c ++ c # a b i ++ c ++ 17",
            ),
            ("none", "CRÈME cre\u{300}me Straße Łódź Ærø İzmir ΟΔΌΣ", "creme creme strasse lodz aero izmir οδοσ"),
            ("none", "ﬁne Ｗｉｄｅ Donau\u{ad}dampfer note¹ Linux® 🦀", "fine wide donaudampfer note 1 linux 🦀"),
            ("none", "Ёлка мой за\u{301}мок їжак", "елка мой замок їжак"),
            ("none", "كَتَبَ كتـاب שָׁלוֹם", "كتب كتاب שלום"),
            ("none", "किताब कताब क\u{200d}ि", "किताब कताब कि"),
            ("none", "Linux内存 東京タワー ｶﾞス か\u{3099}", "linux 内 存 東 京 タ ワ ー ガ ス が"),
            ("none", "한국어 \u{1112}\u{1161}\u{11ab} ข้าว", "한 국 어 한 ข \u{e49} า ว"),
            ("none", "ทำ ทํา ๒๕ Ｃ＋＋ Ｆ＃", "ท \u{e4d}า ท \u{e4d}า ๒ ๕ c ++ f #"),
            ("de", "Häuser Haus", "haus haus"),
            ("fr", "chanteuses chanteuse", "chanteux chanteux"),
            ("ru", "книги книга", "книг книг"),
        ];
        for (language, text, terms) in cases {
            assert_eq!(Analyser::for_language(language).unwrap().terms(text).join(" "), terms, "{text}");
        }
    }

    #[test]
    fn ids_round_trip_and_unknown_ones_are_named() {
        for language in ["en", "pt-BR", "German", "none", "ja"] {
            let analyser = Analyser::for_language(language).unwrap();
            assert_eq!(Analyser::from_id(&analyser.id()).unwrap(), analyser);
        }
        assert!(matches!(Analyser::from_id("words-2/english"), Err(Error::UnknownAnalyser(_))));
        assert!(Analyser::for_language("klingon").unwrap_err().to_string().contains("english"));
    }

    #[test]
    fn words_that_pass_the_english_stemmer_by_are_their_own_stems() {
        let letters = || ('a'..='z').chain(['1']);
        let endings =
            letters().flat_map(|a| letters().flat_map(move |b| letters().map(move |c| String::from_iter([a, b, c]))));
        for word in endings.flat_map(|ending| [format!("generat{ending}"), format!("y{ending}"), ending]) {
            assert_eq!(Analyser::default().stem(&word), Stemmer::new(Algorithm::English).stem(&word));
        }
    }
}
