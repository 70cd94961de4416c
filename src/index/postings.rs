//! A term's two lists, in chunks that decode on their own: its postings, and the positions of their occurrences.
//!
//! Each chunk of postings has one chunk of positions. A chunk's header lets a reader skip it, and lists from
//! consecutive documents can be joined end to end.

use std::ops::{BitOr, Range};

use super::{DocId, PASSAGE_WORDS};
use crate::codec::{ByteReader, ColumnReader, ColumnWriter, put_prefixed, put_varint};
use crate::error::{Error, Result, ensure};

/// The usual block size of posting lists: a header then costs about 3%.
pub(crate) const CHUNK_POSTINGS: usize = 128;
/// A chunk also closes at this many occurrences, which bounds what checking one document for a phrase decodes.
const CHUNK_OCCURRENCES: usize = 1024;
/// Above the words that the largest document can hold.
pub(crate) const POSITION_BITS: u32 = 26;

/// Refuses to hold more matches in memory than this, which a hostile index could claim in few bytes.
pub(crate) fn check_match_count(count: u64) -> Result<()> {
    if count > 1 << 24 { Err(Error::over_limit("the matches of one word in one run", "16 million")) } else { Ok(()) }
}

/// All that scoring and a snippet need to know about one term in one document.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Posting {
    pub doc: DocId,
    pub frequency: u32,
    /// The passage of the first occurrence, or 0 if that is in the title.
    pub passage: u32,
    /// The document's [length code](super::bm25::length_code).
    pub length: u8,
    /// A [title code](super::bm25::title_code).
    pub title: u8,
    /// Every occurrence is only a part of a name.
    pub fragment: bool,
}

/// What surrounds an occurrence: the ranks of the stop words on either side, and marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Context(pub u32);

impl Context {
    pub const BITS: u32 = 18;
    const RANK_BITS: u32 = 6;
    const RANK_MASK: u32 = (1 << Self::RANK_BITS) - 1;

    /// The word is joined to the one before.
    pub const JOINED: Self = Self(1);
    /// The next word is joined to this one.
    pub const NEXT_JOINED: Self = Self(2);
    /// The stop word on the left is joined to the word before it.
    pub const LEFT_JOINED: Self = Self(4);
    /// The word after the stop word on the right is joined to that.
    pub const BEYOND_JOINED: Self = Self(8);
    pub const TITLE: Self = Self(16);
    /// It is a part of the `camelCase` word at this position, and so stands in no phrase.
    pub const PART: Self = Self(32);

    pub const LEFT: Self = Self::left(Self::RANK_MASK as u8);
    pub const RIGHT: Self = Self::right(Self::RANK_MASK as u8);

    pub const fn left(rank: u8) -> Self {
        Self((rank as u32) << Self::RANK_BITS)
    }

    pub const fn right(rank: u8) -> Self {
        Self((rank as u32) << (2 * Self::RANK_BITS))
    }

    /// This if `holds`, and otherwise nothing.
    pub fn when(self, holds: bool) -> Self {
        Self(self.0 * u32::from(holds))
    }

    pub fn has(self, mark: Self) -> bool {
        self.0 & mark.0 != 0
    }

    /// Marks, left rank and right rank are each a column.
    fn field(self, column: u32) -> u32 {
        self.0 >> (column * Self::RANK_BITS) & Self::RANK_MASK
    }
}

impl BitOr for Context {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Occurrence {
    /// Counts the body's words from 0. The title follows after a gap.
    pub position: u32,
    pub context: Context,
}

/// Encodes one term's lists after another, and keeps its buffers.
#[derive(Default)]
pub(crate) struct ListWriter {
    pub postings: Vec<u8>,
    pub positions: Vec<u8>,
    chunk: Vec<Posting>,
    steps: Vec<u32>,
    contexts: Vec<Context>,
    column: Vec<u32>,
    writer: ColumnWriter,
}

impl ListWriter {
    /// The list of some postings without positions.
    pub fn encode(postings: &[Posting]) -> Vec<u8> {
        let mut writer = Self::default();
        postings.iter().for_each(|&posting| writer.push(posting, []));
        writer.close_chunk();
        writer.postings
    }

    pub fn clear(&mut self) {
        self.postings.clear();
        self.positions.clear();
    }

    /// Adds a posting with all its occurrences in order, or with none if the term keeps no positions.
    #[inline]
    pub fn push(&mut self, posting: Posting, occurrences: impl IntoIterator<Item = Occurrence>) {
        let mut previous = posting.passage.wrapping_mul(PASSAGE_WORDS);
        for Occurrence { position, context } in occurrences {
            self.steps.push(position - previous);
            self.contexts.push(context);
            previous = position;
        }
        self.chunk.push(posting);
        if self.chunk.len() == CHUNK_POSTINGS || self.steps.len() >= CHUNK_OCCURRENCES {
            self.close_chunk();
        }
    }

    /// Must follow a term's last posting.
    pub fn close_chunk(&mut self) {
        let (Some(first), Some(last)) = (self.chunk.first(), self.chunk.last()) else { return };
        let (first, last) = (first.doc, last.doc);
        self.postings.push(self.chunk.len() as u8);
        put_varint(&mut self.postings, first.into());
        if last > first {
            put_varint(&mut self.postings, (last - first).into());
        }
        self.write_postings();
        if !self.steps.is_empty() {
            put_varint(&mut self.positions, first.into());
            self.write_positions();
        }
        self.chunk.clear();
    }

    fn write_postings(&mut self) {
        let Self { chunk, column, writer, .. } = self;
        let shortest = chunk.iter().map(|posting| posting.length).min().unwrap_or_default();
        writer.number(shortest.into(), u8::BITS);
        // The header gives the last document, so the last gap is left out.
        let inner = &chunk[..chunk.len() - 1];
        writer.dense(refill(column, inner.windows(2).map(|pair| pair[1].doc - pair[0].doc - 1)));
        writer.column(refill(column, chunk.iter().map(|posting| posting.frequency - 1)));
        writer.column(refill(column, chunk.iter().map(|posting| u32::from(posting.length - shortest))));
        writer.column(refill(
            column,
            chunk.iter().map(|posting| u32::from(posting.title << 1 | u8::from(posting.fragment))),
        ));
        writer.column(refill(column, chunk.iter().map(|posting| posting.passage)));
        put_prefixed(&mut self.postings, writer.finish());
    }

    fn write_positions(&mut self) {
        self.writer.dense(&self.steps);
        for field in 0..3 {
            self.writer.column(refill(&mut self.column, self.contexts.iter().map(|context| context.field(field))));
        }
        put_prefixed(&mut self.positions, self.writer.finish());
        self.steps.clear();
        self.contexts.clear();
    }
}

#[inline]
fn refill(column: &mut Vec<u32>, values: impl Iterator<Item = u32>) -> &[u32] {
    column.clear();
    column.extend(values);
    column
}

/// An undecoded chunk of postings.
#[derive(Clone, Copy)]
pub(crate) struct PostingChunk<'a> {
    pub first: DocId,
    pub last: DocId,
    count: usize,
    body: &'a [u8],
}

impl<'a> PostingChunk<'a> {
    pub fn read(list: &mut ByteReader<'a>) -> Result<Self> {
        let (count, first) = (usize::from(list.byte()?), list.varint::<DocId>()?);
        let span: u32 = if count > 1 { list.varint()? } else { 0 };
        ensure(
            (1..=CHUNK_POSTINGS).contains(&count) && span < u32::MAX - first,
            "a chunk of postings is out of range",
        )?;
        Ok(Self { first, last: first + span, count, body: list.prefixed()? })
    }

    /// The documents, which are sure to ascend, and what follows them.
    fn decode_docs<'d>(&self, room: &'d mut [DocId; CHUNK_POSTINGS]) -> Result<(&'d [DocId], u32, ColumnReader<'a>)> {
        let mut reader = ColumnReader::new(self.body);
        let shortest = reader.number(u8::BITS);
        let (last, inner) = (self.count - 1, self.count.saturating_sub(2));
        reader.dense(&mut room[1..=inner])?;
        let mut doc = u64::from(self.first);
        for gap in &mut room[1..=inner] {
            doc += u64::from(*gap) + 1;
            *gap = doc as DocId;
        }
        ensure(last == 0 || doc < self.last.into(), "a chunk's documents are out of order")?;
        (room[0], room[last]) = (self.first, self.last);
        Ok((&room[..=last], shortest, reader))
    }

    /// Appends the postings of the documents in `among`, which ascends, or all of them.
    pub fn decode(&self, among: Option<&[DocId]>, postings: &mut Vec<Posting>) -> Result<()> {
        let mut room = [0; CHUNK_POSTINGS];
        let (docs, shortest, mut reader) = self.decode_docs(&mut room)?;
        let mut places = among.map(|among| shared_places(docs, among).peekable());
        if places.as_mut().is_some_and(|places| places.peek().is_none()) {
            return Ok(());
        }
        let mut columns = [[0; CHUNK_POSTINGS]; 4];
        columns.iter_mut().try_for_each(|column| reader.column(&mut column[..self.count]))?;
        let [repeats, lengths, flags, passages] = &columns;
        let posting = |place: usize| Posting {
            doc: docs[place],
            frequency: repeats[place].saturating_add(1),
            passage: passages[place],
            length: shortest.wrapping_add(lengths[place]) as u8,
            title: (flags[place] >> 1 & 3) as u8,
            fragment: flags[place] & 1 == 1,
        };
        match places {
            Some(places) => postings.extend(places.map(posting)),
            None => postings.extend((0..self.count).map(posting)),
        }
        Ok(())
    }
}

/// The places in `docs` of those that are in `among` too. Both ascend.
fn shared_places(docs: &[DocId], among: &[DocId]) -> impl Iterator<Item = usize> {
    let mut among = Members(among);
    (0..docs.len()).filter(move |&place| among.contains(docs[place]))
}

/// An undecoded chunk of positions.
#[derive(Clone, Copy)]
pub(crate) struct PositionChunk<'a> {
    pub first: DocId,
    body: &'a [u8],
}

impl<'a> PositionChunk<'a> {
    pub fn read(list: &mut ByteReader<'a>) -> Result<Self> {
        Ok(Self { first: list.varint()?, body: list.prefixed()? })
    }

    /// Decodes the occurrences of all the postings of the matching chunk.
    pub fn decode(&self, postings: &[Posting], into: &mut Occurrences) -> Result<()> {
        let count: u64 = postings.iter().map(|posting| u64::from(posting.frequency)).sum();
        // Each takes at least a bit, so a small chunk cannot claim much memory.
        ensure(count <= (8 * self.body.len() as u64).min(1 << POSITION_BITS), "a chunk of positions is cut short")?;
        let mut reader = ColumnReader::new(self.body);
        for column in into.fields.iter_mut().chain([&mut into.steps]) {
            column.resize(count as usize, 0);
        }
        reader.dense(&mut into.steps)?;
        into.fields.iter_mut().try_for_each(|column| reader.column(column))
    }
}

/// The decoded columns of one chunk of positions.
#[derive(Default)]
pub(crate) struct Occurrences {
    steps: Vec<u32>,
    fields: [Vec<u32>; 3],
}

impl Occurrences {
    /// Those of a posting whose predecessors in the chunk have `skip` between them.
    pub fn of(&self, posting: &Posting, skip: usize) -> impl Iterator<Item = Occurrence> {
        let mut position = posting.passage.wrapping_mul(PASSAGE_WORDS);
        (skip..skip + posting.frequency as usize).map(move |place| {
            position = position.wrapping_add(self.steps[place]);
            let [marks, left, right] = self.fields.each_ref().map(|column| column[place] & Context::RANK_MASK);
            Occurrence { position, context: Context(marks) | Context::left(left as u8) | Context::right(right as u8) }
        })
    }
}

/// The pieces of a term's lists that are at hand, in order.
#[derive(Default)]
pub(crate) struct Lists<'a> {
    pub postings: Vec<&'a [u8]>,
    pub positions: Vec<&'a [u8]>,
}

impl<'a> Lists<'a> {
    /// The postings of the documents in `among`, which ascends, or all of them.
    pub fn postings(&self, among: Option<&[DocId]>) -> Result<Vec<Posting>> {
        let mut found = Vec::new();
        self.for_each_chunk(among, |chunk, wanted| chunk.decode(wanted, &mut found)).map(|()| found)
    }

    /// Only the documents of those postings, which is most of the work saved.
    pub fn docs(&self, among: Option<&[DocId]>) -> Result<Vec<DocId>> {
        let (mut found, mut room) = (Vec::new(), [0; CHUNK_POSTINGS]);
        self.for_each_chunk(among, |chunk, wanted| {
            let (docs, ..) = chunk.decode_docs(&mut room)?;
            match wanted {
                Some(wanted) => found.extend(shared_places(docs, wanted).map(|place| docs[place])),
                None => found.extend(docs),
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Shows `visit` each posting of the documents in `among`, with its occurrences.
    pub fn occurrences(&self, among: Option<&[DocId]>, mut visit: impl FnMut(&Posting, &[Occurrence])) -> Result<()> {
        let mut positions = chunks(&self.positions, PositionChunk::read);
        let (mut postings, mut columns, mut occurrences) = (Vec::new(), Occurrences::default(), Vec::new());
        self.for_each_chunk(among, |chunk, wanted| {
            let matching = positions.find(|found| found.as_ref().map_or(true, |found| found.first == chunk.first));
            postings.clear();
            chunk.decode(None, &mut postings)?;
            matching
                .ok_or(Error::Malformed("a chunk of postings has no positions"))??
                .decode(&postings, &mut columns)?;
            let (mut cursor, mut skip) = (wanted.map(Members), 0);
            for posting in &postings {
                if cursor.as_mut().is_none_or(|cursor| cursor.contains(posting.doc)) {
                    occurrences.clear();
                    occurrences.extend(columns.of(posting, skip));
                    visit(posting, &occurrences);
                }
                skip += posting.frequency as usize;
            }
            Ok(())
        })
    }

    /// Shows `visit` each chunk whose range has any of `among`, with those documents.
    fn for_each_chunk(
        &self,
        mut among: Option<&[DocId]>,
        mut visit: impl FnMut(PostingChunk<'a>, Option<&[DocId]>) -> Result<()>,
    ) -> Result<()> {
        let (mut floor, mut visited) = (0, 0);
        for chunk in chunks(&self.postings, PostingChunk::read) {
            let chunk = chunk?;
            ensure(chunk.first >= floor, "chunks of postings are out of order")?;
            floor = chunk.last + 1;
            let wanted = among.as_mut().map(|rest| take_range(rest, chunk.first..floor));
            if wanted.is_none_or(|wanted| !wanted.is_empty()) {
                visited += wanted.map_or(chunk.count, <[DocId]>::len) as u64;
                check_match_count(visited)?;
                visit(chunk, wanted)?;
            }
        }
        Ok(())
    }
}

fn chunks<'a, T>(pieces: &[&'a [u8]], read: fn(&mut ByteReader<'a>) -> Result<T>) -> impl Iterator<Item = Result<T>> {
    pieces.iter().flat_map(move |&piece| {
        let mut list = ByteReader(piece);
        std::iter::from_fn(move || (!list.is_empty()).then(|| read(&mut list)))
    })
}

/// Takes everything below the range's end off an ascending list, and gives the part within the range.
fn take_range<'a>(docs: &mut &'a [DocId], range: Range<DocId>) -> &'a [DocId] {
    if docs.first().is_none_or(|&first| first >= range.end) {
        return &[];
    }
    let (taken, rest) = docs.split_at(docs.partition_point(|&doc| doc < range.end));
    *docs = rest;
    &taken[taken.partition_point(|&doc| doc < range.start)..]
}

/// Tests ascending documents for membership in an ascending list.
pub(crate) struct Members<'a>(pub &'a [DocId]);

impl Members<'_> {
    #[inline]
    pub fn contains(&mut self, doc: DocId) -> bool {
        while let [first, rest @ ..] = self.0
            && *first < doc
        {
            self.0 = rest;
        }
        self.0.first() == Some(&doc)
    }
}
