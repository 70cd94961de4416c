//! Links and invitations as one pasteable string: `spinney:KIND:` and base 32, with a checksum against typing errors.

use data_encoding::BASE32_NOPAD_NOCASE;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

const SCHEME: &str = "spinney:";
const VERSION: u8 = 1;
const CHECKSUM_BYTES: usize = 4;

/// What a ticket is for: its name in messages, and the kinds that may stand after the scheme.
pub(crate) struct TicketType {
    pub name: &'static str,
    pub kinds: &'static [&'static str],
    pub wrong_kind: &'static str,
}

fn checksum(kind: &str, payload: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut sum = [0; CHECKSUM_BYTES];
    blake3::Hasher::new().update(kind.as_bytes()).update(payload).finalize_xof().fill(&mut sum);
    sum
}

pub(crate) fn format(kind: &str, value: &impl Serialize) -> String {
    wrap(kind, &super::encode(value))
}

pub(crate) fn wrap(kind: &str, payload: &[u8]) -> String {
    let mut bytes = [&[VERSION], payload].concat();
    bytes.extend(checksum(kind, &bytes));
    format!("{SCHEME}{kind}:{}", BASE32_NOPAD_NOCASE.encode(&bytes).to_ascii_lowercase())
}

/// Reads a ticket as people paste it: wrapped over lines, in quotes or brackets, in any letter case.
pub(crate) fn parse<T: DeserializeOwned>(expected: &TicketType, text: &str) -> Result<T> {
    let bad = |why| Error::BadTicket { what: expected.name, why };
    let text: String = text.split_whitespace().collect::<String>().to_ascii_lowercase();
    let text = text.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    let (kind, digits) = (text.strip_prefix(SCHEME).and_then(|rest| rest.split_once(':')))
        .ok_or_else(|| bad("it does not start with \"spinney:\" and a kind; copy it again, whole"))?;
    if !expected.kinds.contains(&kind) {
        return Err(bad(expected.wrong_kind));
    }
    let mistyped = || bad("a character is wrong or missing; copy it again, whole");
    let bytes = BASE32_NOPAD_NOCASE.decode(digits.as_bytes()).map_err(|_| mistyped())?;
    match bytes.split_last_chunk().filter(|(payload, sum)| checksum(kind, payload) == **sum) {
        Some(([VERSION, payload @ ..], _)) => {
            super::decode(payload, "a ticket").map_err(|_| bad("its contents are malformed"))
        }
        Some(([found, ..], _)) => Err(Error::newer_format("the text", *found, VERSION)),
        _ => Err(mistyped()),
    }
}
