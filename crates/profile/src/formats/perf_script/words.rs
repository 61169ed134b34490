//! Takes a line apart. Where a word could be one field or another, the width that perf has padded it to
//! tells which.

/// An address is padded to 16 columns, and follows a space or a tab.
const ADDRESS_WIDTH: usize = 17;

/// What precedes the last word of `text`, and that word.
pub(super) fn split_last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once([' ', '\t']).unwrap_or(("", text))
}

pub(super) fn split_first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once([' ', '\t']).unwrap_or((text, ""))
}

/// Whether it is a frame of a call chain. That follows a tab, which an editor may have made into spaces,
/// whereas a sample that is only a frame follows one space.
pub(super) fn is_in_call_chain(line: &str) -> bool {
    let (address, _) = split_first_word(line);
    let width = line.len() - line.trim_start().len() + address.len();
    let has_tab = line.starts_with('\t');
    (width > ADDRESS_WIDTH || has_tab && width == ADDRESS_WIDTH)
        && u64::from_str_radix(address, 16).is_ok()
}

/// What precedes the address of a frame, and the rest from that address on. The last is taken, since the
/// address of data comes before that of code.
pub(super) fn split_at_address(text: &str) -> Option<(&str, &str)> {
    let mut rest = text.trim_end();
    while !rest.is_empty() {
        let (before, word) = split_last_word(rest);
        let before = before.trim_end();
        if rest.len() - before.len() >= ADDRESS_WIDTH && u64::from_str_radix(word, 16).is_ok() {
            return Some(text.split_at(before.len()));
        }
        rest = before;
    }
    None
}
