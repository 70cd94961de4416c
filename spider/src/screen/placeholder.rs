//! Tells what a manual or a template shows in place of a secret from a real one.

use super::pattern::Pattern;

/// The words are in one letter case, which a random token next to never has by chance.
static MARKED_TOKEN: Pattern = Pattern::new(
    "[Ee]xample|EXAMPLE|[Ss]ample|SAMPLE|[Pp]laceholder|PLACEHOLDER|[Rr]edacted|REDACTED|[Yy]our[-_A-Z]|YOUR[-_]\
     |[-_]here|[-_]HERE|xxxxxx|XXXXXX",
);

/// Variables, templates, references to where the secret is, and requests to fill one in.
static MARKED_PASSWORD: Pattern = Pattern::new(
    r"(?ix) ^<[\w-]+>?$ | ^\[.*\]$ | ^\{\w*\}?$ | ^[$%@!&*\#:][a-z_.]*%?$ | (?-i:^[A-Z]+(_[A-Z]+)+$) | ^~?(/[\w.-]+){2,}$
      | \$\{\w+[}:.] | ^\$\( | \{\{ | %\(\w+\) | ^%env\( | ^[a-z_.]{3,}[(\[] | \.\.\. | \xE2\x80\xA6
      | \*\*\* | xxx | example | sample | placeholder | redacted | dummy | your | change.?(me|this|it) | replace",
);

/// Values that are made of nothing but words which stand for a password, or for none.
static STOCK_WORDS: Pattern = Pattern::new(
    r"(?ix) ^( [^a-z0-9] | a | my | the | some | new | old | db | api | app | access | auth | client | user | name
      | pass | word | passwd | pwd | pw | phrase | secret | token | key | value | string | goes | here | insert | enter
      | test | fake | foo | bar | baz | todo | tbd | none | null | nil | empty | true | false | yes | no | on | off
      | required | optional | write | read | inherit | bearer | basic )*$",
);

/// Whether something in a token's format was typed as an example.
pub(super) fn is_example_token(token: &str) -> bool {
    MARKED_TOKEN.is_match(token) || is_monotonous(token)
}

/// Whether most characters repeat the one before or count on from it, as in `0000` and `abcd1234`.
fn is_monotonous(token: &str) -> bool {
    let pairs = token.as_bytes().windows(2);
    let predictable = pairs.filter(|pair| matches!(pair[1].wrapping_sub(pair[0]), 0 | 1)).count();
    2 * predictable > token.len()
}

/// Whether a value that is given as a password only stands for one.
pub(super) fn is_example_password(value: &str) -> bool {
    STOCK_WORDS.is_match(value) || MARKED_PASSWORD.is_match(value)
}
