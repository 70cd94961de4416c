//! Private keys in PEM, OpenSSH and OpenPGP armour, also inside JSON or code.

/// Whether what follows the words `PRIVATE KEY` is the rest of an opening line, and then a key.
pub(super) fn follows_armour(rest: &str) -> bool {
    rest.trim_start_matches(" BLOCK").strip_prefix("-----").is_some_and(opens_key)
}

/// Whether what follows a key's opening line is a key, and not prose or a program that names that line.
pub(super) fn opens_key(rest: &str) -> bool {
    /// Room for the headers of an encrypted key and a line of Base64, which has 64 characters or more.
    const WINDOW_BYTES: usize = 512;
    const MIN_BASE64_RUN: usize = 40;
    let window = &rest[..rest.floor_char_boundary(WINDOW_BYTES)];
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=');
    let content = window.split_once("-----END").map(|(content, _)| content.replace("\\n", ""));
    content.is_some_and(|content| {
        !content.trim().is_empty() && content.trim().chars().all(|c| is_base64(c) || c.is_ascii_control())
    }) || window.split(|c| !is_base64(c)).any(|run| run.len() >= MIN_BASE64_RUN)
}
