//! A card: what a list of results shows of a document, and the log's key for it.

use std::fmt;
use std::ops::Range;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use spinney_spider::Document;

use super::terms;
use crate::error::{Error, Result};
use crate::log::{Key, Predicate, Summary, Verdict};

/// Seconds since 1970 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(jiff::Timestamp::try_from(time).map_or(0, jiff::Timestamp::as_second))
    }
}

impl fmt::Display for Timestamp {
    /// RFC 3339.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_second(self.0).unwrap_or_default().fmt(f)
    }
}

/// A document without its text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// Absolute, or relative to the source.
    pub url: String,
    /// May be empty.
    pub title: String,
    /// When the document was written or last changed.
    pub time: Option<Timestamp>,
    /// As the source gave them.
    #[serde(deserialize_with = "few_tags")]
    pub tags: Vec<String>,
}

/// An empty tag takes one byte in a page, and 24 in memory.
fn few_tags<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    /// A document's own and its source's come to half of this.
    const MAX_TAGS: usize = 256;
    let tags = Vec::deserialize(deserializer)?;
    if tags.len() > MAX_TAGS { Err(serde::de::Error::custom("too many tags")) } else { Ok(tags) }
}

impl Card {
    pub(crate) fn of(Document { url, title, time, modified, tags, .. }: Document) -> Self {
        Self { url, title, time: time.or(modified).map(Timestamp), tags }
    }

    pub(crate) fn with_text(self, text: Vec<u8>) -> Result<Document> {
        let body = String::from_utf8(text).map_err(|_| Error::Malformed("a document's text is not UTF-8"))?;
        Ok(Document {
            url: self.url,
            title: self.title,
            body,
            time: self.time.map(|time| time.0),
            modified: None,
            tags: self.tags,
        })
    }
}

/// The times and tags of many cards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CardSummary {
    /// The earliest and the latest.
    times: Option<(Timestamp, Timestamp)>,
    some_lack_a_time: bool,
    /// A Bloom filter with one bit a tag.
    tags: u64,
}

/// What a filter can ask of a card.
#[derive(Clone, Debug, PartialEq)]
pub enum CardPredicate {
    /// It has a time in this range.
    Time(Range<Timestamp>),
    /// It has this tag, in any letter case.
    Tag(String),
    /// Its URL is on this host or on one under it, and under the path if one is given.
    Site(String),
}

impl Predicate<Card> for CardPredicate {
    fn matches(&self, card: &Card) -> bool {
        match self {
            Self::Time(range) => card.time.is_some_and(|time| range.contains(&time)),
            Self::Tag(name) => card.tags.iter().any(|tag| terms::tag(tag) == terms::tag(name)),
            Self::Site(host) => {
                let is_under = |path: String| url::Url::parse(&card.url).is_ok_and(|url| url.path().starts_with(&path));
                terms::sites_of(&card.url).contains(&terms::site(host)) && terms::site_path(host).is_none_or(is_under)
            }
        }
    }

    fn judge(&self, summary: &CardSummary) -> Verdict {
        match (self, summary.times) {
            (Self::Time(_), None) => Verdict::None,
            (Self::Time(range), Some((earliest, latest))) => Verdict::new(
                earliest < range.end && range.start <= latest,
                !summary.some_lack_a_time && range.contains(&earliest) && range.contains(&latest),
            ),
            (Self::Tag(name), _) => Verdict::new(summary.tags & tag_bit(name) != 0, false),
            (Self::Site(_), _) => Verdict::Unknown,
        }
    }
}

fn tag_bit(tag: &str) -> u64 {
    1 << (xxhash_rust::xxh3::xxh3_64(&terms::tag(tag)) % 64)
}

impl Summary for CardSummary {
    fn merge(&mut self, other: &Self) {
        self.times = self.times.into_iter().chain(other.times).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.some_lack_a_time |= other.some_lack_a_time;
        self.tags |= other.tags;
    }
}

impl Key for Card {
    type Summary = CardSummary;

    fn summary(&self) -> CardSummary {
        CardSummary {
            times: self.time.map(|time| (time, time)),
            some_lack_a_time: self.time.is_none(),
            tags: self.tags.iter().fold(0, |bits, tag| bits | tag_bit(tag)),
        }
    }
}
