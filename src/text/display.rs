//! Makes other people's text safe to print: nothing in it may steer a terminal or reorder what stands around it.

use std::fmt::Write;

use icu_properties::CodePointSetData;
use icu_properties::props::BidiControl;

/// Whether it is a control character, or one that reorders text.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || (!character.is_ascii() && CodePointSetData::new::<BidiControl>().contains(character))
}

/// One line, with single spaces and no control or bidirectional characters.
pub fn printable_line(text: &str) -> String {
    printable_text(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The text with its lines and tabs, and no other control or bidirectional characters.
pub fn printable_text(text: &str) -> String {
    let printable = |character| match character {
        '\n' | '\t' => Some(character),
        _ if !is_unprintable(character) => Some(character),
        // A control character parts words, and a bidirectional one does not.
        _ => character.is_control().then_some(' '),
    };
    text.replace("\r\n", "\n").chars().filter_map(printable).collect()
}

/// The same URL, with control and bidirectional characters percent-encoded.
pub fn printable_url(url: &str) -> String {
    if url.bytes().all(|byte| byte.is_ascii_graphic()) {
        return url.to_owned();
    }
    let mut printable = String::with_capacity(url.len());
    for character in url.chars() {
        if is_unprintable(character) {
            character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(printable, "%{byte:02X}"));
        } else {
            printable.push(character);
        }
    }
    printable
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_steers_a_terminal_is_left() {
        let hostile = "a\x1b[2Jb\u{9b}c\u{202e}d\u{2066}\r\n\te\x07";
        assert_eq!(printable_line(hostile), "a [2Jb cd e");
        assert_eq!(printable_text(hostile), "a [2Jb cd\n\te ");
        assert_eq!(printable_url("é/\x1b\u{202e}"), "é/%1B%E2%80%AE");
    }
}
