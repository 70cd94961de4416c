//! A link: all that a stranger needs to find, verify and read an index.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Access, Edition, PublicKey};
use crate::address::Address;
use crate::codec::ticket::{self, TicketType};
use crate::error::Error;

/// Links and invitations carry at most this many addresses, which keeps them to a few lines.
pub(crate) const MAX_ADDRESSES: usize = 8;

const TICKET: TicketType = TicketType {
    name: "link",
    kinds: &["read", "search", "verify"],
    wrong_kind: "a link's kind is read, search or verify, and an invitation goes to `spinney join`",
};

/// An index's identity and keys, and where to start looking for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// Who signs the index.
    pub publisher: PublicKey,
    /// What the link may decrypt.
    pub access: Access,
    /// Older editions are refused.
    pub min_edition: Edition,
    /// Nodes that hold the root.
    pub addresses: Vec<Address>,
}

impl Link {
    /// The same link with other access.
    pub fn with_access(&self, access: Access) -> Self {
        Self { access, ..self.clone() }
    }

    /// Whether text is meant as a link, rightly typed or not. Names hold no colons and are shorter.
    pub fn is_meant(text: &str) -> bool {
        text.contains(':') || text.len() > 64
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ticket::format(self.access.kind(), self))
    }
}

impl FromStr for Link {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut link: Self = ticket::parse(&TICKET, text)?;
        link.addresses.truncate(MAX_ADDRESSES);
        Ok(link)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::Seed;

    fn link() -> Link {
        let keys = Seed([3; 32]).keys_for("docs");
        let addresses = ["example.org:7467", "[::1]:9"].map(|text| text.parse().unwrap()).to_vec();
        Link { publisher: keys.public(), access: keys.access(), min_edition: Edition(4), addresses }
    }

    #[test]
    fn a_link_survives_being_pasted() {
        let text = link().to_string();
        let wrapped = format!("{}\r\n  {}", &text[..70], &text[70..]);
        for pasted in [text.clone(), format!(" <{text}>.\n"), format!("“{text}”"), text.to_uppercase(), wrapped] {
            assert_eq!(pasted.parse::<Link>().unwrap(), link());
        }
    }

    #[test]
    fn any_mistyped_or_missing_character_is_noticed() {
        let text = link().to_string();
        for place in 0..text.len() {
            let other = if &text[place..=place] == "a" { "b" } else { "a" };
            for typed in [other, ""].map(|typed| [&text[..place], typed, &text[place + 1..]].concat()) {
                assert!(matches!(typed.parse::<Link>(), Err(Error::BadTicket { .. })), "{typed}");
            }
        }
    }

    #[test]
    fn weaker_links_lack_the_keys() {
        let search = link().access.without_text();
        assert!(search.text_key().is_none() && search.index_key().is_some());
        assert!(link().with_access(search).to_string().starts_with("spinney:search:"));
        assert!(Access::Verify.index_key().is_none());
    }
}
