//! Making a profiled program's text safe to show.

use std::borrow::Cow;

/// Spells out, as `\n` or `\u{1b}`, each character that could command a terminal, end a line or
/// reorder text.
///
/// A profiled program chooses its own thread, file and function names, so none of them can be
/// trusted.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

fn needs_escape(character: char) -> bool {
    match character {
        // Unicode's Bidi_Control property.
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            true
        }
        // The line and paragraph separators.
        '\u{2028}' | '\u{2029}' => true,
        // XML forbids these, even as character references.
        '\u{fffe}' | '\u{ffff}' => true,
        _ => character.is_control(),
    }
}
