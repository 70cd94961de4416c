//! A worker's job: turns a batch of documents into word numbers and the log's compressed pages.

use spinney_spider::{Document, MAX_BODY_BYTES, MAX_TITLE_BYTES};

use super::vocabulary::{FormId, Vocabulary};
use super::word_table::Key;
use crate::error::{Error, Result};
use crate::index::postings::Context;
use crate::index::{Card, CardSummary, DocId, PASSAGE_WORDS, Timestamp, terms};
use crate::log::{MAX_PIECE_BYTES, Offset, PackedEntries, Piece, pack_values};
use crate::text::Words;

/// Words are split off a passage at a time, and then looked up together.
type Passage = [Found; PASSAGE_WORDS as usize];

/// A word that has been split off, and not yet looked up.
#[derive(Clone, Copy, Default)]
struct Found {
    key: Key,
    start: u32,
    end: u32,
    joined: bool,
    fragment: bool,
}

/// One word of a document: its number, its rank as a stop word once that is known, and two marks.
#[derive(Clone, Copy)]
pub(super) struct Token(u32);

impl Token {
    pub const MAX_NUMBER: usize = (1 << 24) - 1;

    /// Stands around each field, so that any word has neighbours and no phrase runs from one field into the next.
    pub const GAP: Self = Self(0);

    fn new(form: FormId, joined: bool, fragment: bool) -> Self {
        Self(form << 8 | u32::from(fragment) << 1 | u32::from(joined))
    }

    /// The same word under a term's number and stop rank.
    pub fn renumbered(self, term: Self) -> Self {
        Self(term.0 | self.0 & 3)
    }

    pub fn for_term(number: usize, rank: u8) -> Self {
        Self((number as u32) << 8 | u32::from(rank) << 2)
    }

    pub fn number(self) -> usize {
        self.0 as usize >> 8
    }

    pub fn stop_rank(self) -> u8 {
        self.0 as u8 >> 2
    }

    pub fn is_joined(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn is_fragment(self) -> bool {
        self.0 & 2 != 0
    }
}

/// A term that is not in a document's sequence of words: a part of a name, a tag or a site.
pub(super) struct Extra {
    pub token: Token,
    /// Its document's place in the batch.
    pub document: u32,
    pub position: u32,
    pub context: Context,
}

/// How many words a document's fields have.
pub(super) struct DocumentSizes {
    pub doc: DocId,
    pub body: u32,
    pub title: u32,
}

impl DocumentSizes {
    /// With the gap after each field.
    pub fn tokens(&self) -> u32 {
        self.body + self.title + 2
    }
}

/// A document whose URL, title and body lie one after another in a batch's text, and end at these places.
struct Queued {
    doc: DocId,
    ends: [u32; 3],
    time: Option<Timestamp>,
    tags: Vec<String>,
}

/// Documents on their way to a worker. Their text is in one piece, which another core reads and frees far quicker
/// than three small strings for each.
#[derive(Default)]
pub(super) struct DocumentBatch {
    text: String,
    documents: Vec<Queued>,
}

impl DocumentBatch {
    /// With room for about as much as another has had.
    pub fn after(other: &Self) -> Self {
        Self {
            text: String::with_capacity(other.text.len().min(super::BATCH_BYTES) * 5 / 4),
            documents: Vec::with_capacity(other.documents.len() * 5 / 4),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.documents.is_empty()
    }

    pub fn push(&mut self, doc: DocId, Document { url, title, body, time, modified, tags }: Document) {
        let ends = [url, title, body].map(|part| {
            self.text.push_str(&part);
            self.text.len() as u32
        });
        self.documents.push(Queued { doc, ends, time: time.or(modified).map(Timestamp), tags });
    }
}

pub(super) struct TokenBatch {
    /// Whose vocabulary the numbers are from.
    pub worker: usize,
    pub documents: Vec<DocumentSizes>,
    /// Each document's body and then its title, with a gap after each, and one more at either end.
    pub words: Vec<Token>,
    pub extras: Vec<Extra>,
}

impl TokenBatch {
    /// What it takes now, with what its inversion will take.
    pub fn bytes_to_invert(&self) -> usize {
        self.words.len() * 8 + self.extras.len() * 20 + self.documents.len() * 20
    }

    /// Adds a field's words, and tells `passage_at` where in the text each later passage starts.
    fn push_field(
        &mut self,
        text: &str,
        first: u32,
        marks: Context,
        vocabulary: &mut Vocabulary,
        found: &mut Passage,
        mut passage_at: impl FnMut(usize),
    ) -> u32 {
        let (mut position, mut words) = (first, Words::new(text));
        loop {
            let mut count = 0;
            while count < found.len()
                && let Some(word) = words.next()
            {
                let (start, end) = (word.span.start as u32, word.span.end as u32);
                found[count] = Found {
                    key: vocabulary.short.key(text.as_bytes(), word.span),
                    start,
                    end,
                    joined: word.joined,
                    fragment: word.fragment,
                };
                count += 1;
            }
            if count > 0 && position > first {
                passage_at(found[0].start as usize);
            }
            vocabulary.short.warm(found[..count].iter().map(|found| found.key));
            self.words.extend(found[..count].iter().zip(position..).map(|(found, position)| {
                let (form, parts) = vocabulary.word(found.key, text, found.start as usize..found.end as usize);
                for &part in parts {
                    self.extras.push(Extra {
                        token: Token::new(part, false, true),
                        document: self.documents.len() as u32,
                        position,
                        context: marks | Context::PART,
                    });
                }
                Token::new(form, found.joined, found.fragment)
            }));
            position += count as u32;
            if count < found.len() {
                break;
            }
        }
        self.words.push(Token::GAP);
        position - first
    }

    fn push_document<'a>(
        &mut self,
        offset: Offset,
        doc: DocId,
        (card, text): (&Card, &'a str),
        vocabulary: &mut Vocabulary,
        found: &mut Passage,
        pieces: &mut Vec<Piece<'a>>,
    ) {
        let (mut passage, mut start) = (0, 0);
        let mut end_passage = |end: usize| {
            let mut rest = &text[start..end];
            while !rest.is_empty() {
                let (piece, later) = rest.split_at(rest.floor_char_boundary(MAX_PIECE_BYTES));
                pieces.push(Piece { offset, passage, bytes: piece.as_bytes() });
                rest = later;
            }
            (passage, start) = (passage + 1, end);
        };

        let body = self.push_field(text, 0, Context::default(), vocabulary, found, &mut end_passage);
        end_passage(text.len());
        let title = self.push_field(&card.title, body + 1, Context::TITLE, vocabulary, found, |_| {});
        for label in card.tags.iter().map(|tag| terms::tag(tag)).chain(terms::sites_of(&card.url)) {
            self.extras.push(Extra {
                token: Token::new(vocabulary.label(&label), false, false),
                document: self.documents.len() as u32,
                position: 0,
                context: Context::PART,
            });
        }
        self.documents.push(DocumentSizes { doc, body, title });
    }
}

pub(super) struct AnalysedBatch {
    pub tokens: TokenBatch,
    pub entries: PackedEntries<CardSummary>,
    pub vocabulary_growth: usize,
}

/// Positions have a fixed width, which these limits keep them within.
pub(super) fn check_size(document: &Document) -> Result<()> {
    if document.body.len() > MAX_BODY_BYTES || document.title.len() > MAX_TITLE_BYTES {
        return Err(Error::over_limit(format!("the document {:?}", document.url), "64 MiB of text and 1 KiB of title"));
    }
    Ok(())
}

pub(super) fn analyse(
    first: Offset,
    DocumentBatch { text, documents: batch }: DocumentBatch,
    worker: usize,
    vocabulary: &mut Vocabulary,
) -> Result<AnalysedBatch> {
    let text_bytes: usize = text.len();
    let mut tokens = TokenBatch {
        worker,
        documents: Vec::with_capacity(batch.len()),
        words: Vec::with_capacity(text_bytes / 4),
        extras: Vec::new(),
    };
    let (mut pieces, vocabulary_before) = (Vec::with_capacity(batch.len() + text_bytes / 512), vocabulary.bytes());
    let mut found = [Found::default(); PASSAGE_WORDS as usize];
    tokens.words.push(Token::GAP);
    let (mut cards, mut start) = (Vec::with_capacity(batch.len()), 0);
    for Queued { doc, ends, time, tags } in batch {
        let [url, title, body] = ends.map(|end| &text[std::mem::replace(&mut start, end as usize)..end as usize]);
        let (offset, card) =
            (first.plus(doc.into()), Card { url: url.to_owned(), title: title.to_owned(), time, tags });
        tokens.push_document(offset, doc, (&card, body), vocabulary, &mut found, &mut pieces);
        cards.push((offset, card));
    }
    tokens.words.push(Token::GAP);
    tokens.words = tokens.words.to_vec();
    let values = pack_values(&pieces);
    Ok(AnalysedBatch {
        tokens,
        entries: PackedEntries::new(&cards, values)?,
        vocabulary_growth: vocabulary.bytes() - vocabulary_before,
    })
}
