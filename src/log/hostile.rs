//! Hostile pages of the log, as they are and as what they inflate to.

use super::page::{self, OpenPage};
use super::{Filter, Key, Offset, Piece, Summary};
use crate::codec;
use crate::error::Result;
use crate::hostile::Parser;
use crate::index::{Card, CardPredicate, CardSummary, Timestamp};

pub(crate) const PAGES: Parser = Parser {
    name: "pages",
    samples: || {
        let (url, title) = ("https://a.example/b".to_owned(), "Foxes".to_owned());
        let card = codec::encode(&Card { url, title, time: Some(Timestamp(7)), tags: vec!["wild".to_owned()] });
        let (page, _) =
            page::pack(&[3, 9].map(|offset| Piece { offset: Offset(offset), passage: 0, bytes: &card })).remove(0);
        vec![zstd::decode_all(&page[..]).unwrap_or_default(), page]
    },
    read,
};

fn read(bytes: &[u8]) -> Result<()> {
    let page = OpenPage::new(bytes).or_else(|_| OpenPage::new(&zstd::bulk::compress(bytes, 1).unwrap_or_default()))?;
    let filter = Filter::Any(vec![
        Filter::Key(CardPredicate::Site("a.example/b".to_owned())),
        Filter::Key(CardPredicate::Tag("wild".to_owned())),
        Filter::Key(CardPredicate::Time(Timestamp(5)..Timestamp(9))),
    ]);
    let mut summary = CardSummary::default();
    for (offset, fragment) in page.fragments() {
        assert_eq!(page.fragment(offset), Some(fragment));
        let card: Card = codec::decode(fragment, "a card")?;
        summary.merge(&card.summary());
        _ = (filter.matches(offset, &card), card.time.map(|time| time.to_string()));
    }
    Ok(())
}
