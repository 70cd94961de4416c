//! A term's record: how many documents hold it, its spellings, and as much of its lists as a page should carry.

use crate::codec::{ByteReader, common_prefix, put_prefixed, put_varint};
use crate::error::{Error, Result};

/// How many of a common word's best postings its record holds: several screens of results.
pub(crate) const HEAD_POSTINGS: usize = 64;

/// The lists, or parts of them, that a record holds. The rest follows it in pages of its own.
#[derive(Clone, Copy)]
pub(crate) enum Contents<'a> {
    Everything {
        postings: &'a [u8],
        positions: &'a [u8],
    },
    Postings(&'a [u8]),
    /// Whatever the statistics, one of the `bounds` ranks above every posting that is not among the `best`.
    Head {
        best: &'a [u8],
        bounds: &'a [u8],
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub documents: u32,
    /// How many more occurrences there are than documents.
    pub repeats: u64,
    pub forms: Forms<'a>,
    pub contents: Contents<'a>,
}

impl<'a> Record<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (layout, first, rest): (u64, _, &[u8]) = match self.contents {
            Contents::Everything { postings, positions } => (0, postings, positions),
            Contents::Postings(postings) => (1, postings, &[]),
            Contents::Head { best, bounds } => (2, best, bounds),
        };
        let has_forms = !self.forms.0.is_empty();
        put_varint(
            out,
            u64::from(self.documents) << 4 | u64::from(self.repeats > 0) << 3 | u64::from(has_forms) << 2 | layout,
        );
        if self.repeats > 0 {
            put_varint(out, self.repeats);
        }
        if has_forms {
            put_prefixed(out, self.forms.0);
        }
        put_prefixed(out, first);
        out.extend_from_slice(rest);
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = ByteReader(bytes);
        let header: u64 = reader.varint()?;
        let repeats = if header & 8 == 0 { 0 } else { reader.varint()? };
        let forms = Forms(if header & 4 == 0 { &[] } else { reader.prefixed()? });
        let (first, rest) = (reader.prefixed()?, reader.0);
        let contents = match header & 3 {
            0 => Contents::Everything { postings: first, positions: rest },
            1 => Contents::Postings(first),
            2 => Contents::Head { best: first, bounds: rest },
            _ => return Err(Error::Malformed("a record has an unknown layout")),
        };
        Ok(Self { documents: (header >> 4) as u32, repeats, forms, contents })
    }
}

/// The folded words that have a term as their stem. Prefixes and spelling suggestions need words, and not stems.
#[derive(Clone, Copy)]
pub(crate) struct Forms<'a>(pub &'a [u8]);

impl Forms<'_> {
    /// Appends distinct forms, each as its difference from the term. A term that is its only form takes no bytes.
    pub fn encode<F: AsRef<[u8]>>(term: &[u8], forms: &[F], out: &mut Vec<u8>) {
        if matches!(forms, [only] if only.as_ref() == term) {
            return;
        }
        for form in forms.iter().map(AsRef::as_ref) {
            let shared = common_prefix(term, form);
            out.push(shared as u8);
            put_prefixed(out, &form[shared..]);
        }
    }

    /// One at a time, since two bytes may stand for a whole term.
    pub fn decode(&self, term: &[u8]) -> impl Iterator<Item = Result<Vec<u8>>> {
        let mut reader = ByteReader(self.0);
        let next = move |reader: &mut ByteReader| {
            let shared = term.get(..reader.byte()?.into()).ok_or(Error::Malformed("a form outgrows its term"))?;
            Ok([shared, reader.prefixed()?].concat())
        };
        let listed = std::iter::from_fn(move || (!reader.is_empty()).then(|| next(&mut reader)));
        listed.chain(self.0.is_empty().then(|| Ok(term.to_vec())))
    }
}
