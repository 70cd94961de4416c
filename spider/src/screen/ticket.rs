//! spinney's own secrets: `spinney:seed:…` and `spinney:invite:…`.

use super::placeholder::is_example_token;

/// The 32 secret bytes of either kind take this many digits of base 32.
const SECRET_DIGITS: usize = 52;
/// Room for those digits when they are wrapped over indented lines.
const WINDOW_CHARS: usize = 400;

/// Whether what follows `spinney:` is a seed.
pub(super) fn is_seed(rest: &str) -> bool {
    is_ticket("seed:", rest)
}

/// Whether what follows `spinney:` is an invitation.
pub(super) fn is_invitation(rest: &str) -> bool {
    is_ticket("invite:", rest)
}

/// The checksum is not verified, since a ticket with a typing error or without its end is still a secret.
fn is_ticket(kind: &str, rest: &str) -> bool {
    let joined: String = rest.chars().take(WINDOW_CHARS).filter(|&c| !is_wrapping(c)).collect();
    let joined = joined.to_ascii_lowercase();
    let Some(digits) = joined.strip_prefix(kind).and_then(|digits| digits.get(..SECRET_DIGITS)) else {
        return false;
    };
    // The first digit is the top of the version's byte.
    let is_base_32 = digits.starts_with('a') && digits.chars().all(|c| matches!(c, 'a'..='z' | '2'..='7'));
    // A sentence without its spaces is base 32 too, but has short words and no numerals.
    let is_unbroken = rest.chars().take(SECRET_DIGITS).all(|c| !is_wrapping(c));
    let has_numeral = digits.contains(|c: char| c.is_ascii_digit());
    is_base_32 && (is_unbroken || has_numeral) && !is_example_token(digits)
}

/// What a line break brings with it in a mail, a comment, a shell script or a string of a program.
fn is_wrapping(c: char) -> bool {
    c.is_whitespace() || matches!(c, '>' | '#' | '/' | '\\' | '"' | '\'' | '+' | '=' | '-')
}
