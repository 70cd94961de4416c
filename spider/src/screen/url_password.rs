//! A password in a URL, as in the address of a database.

use super::pattern::Pattern;
use super::placeholder::is_example_password;

static USER_AND_PASSWORD: Pattern = Pattern::new(r#"^([^\s/:@"'<>]{0,128}:[^\s/@"'`]{6,256})@[\w\[]"#);

/// What manuals put there: a short word, a description in words, or the example of RFC 7617.
static WORDS: Pattern = Pattern::new("^[A-Za-z]{1,7}$|^[a-z_-]*(?:pass|secret)[a-z_-]*$|^opensesame$");

/// Whether what follows `://` gives a real password.
pub(super) fn follows_scheme(rest: &str) -> bool {
    // Nearly all URLs are ruled out by this, which is quicker than the pattern.
    let end_of_user = memchr::memchr3(b'@', b'/', b' ', rest.as_bytes());
    if end_of_user.is_none_or(|end| rest.as_bytes()[end] != b'@') {
        return false;
    }
    let Some((user, password)) = USER_AND_PASSWORD.first(rest).and_then(|pair| pair.split_once(':')) else {
        return false;
    };
    let without_number = password.trim_end_matches(|c: char| c.is_ascii_digit());
    password != user && !WORDS.is_match(password) && !is_example_password(without_number)
}
