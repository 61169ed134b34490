//! The line of one frame, and the line below it with its place in the source.

use super::words::split_first_word;

pub(super) struct FrameLine<'a> {
    pub(super) address: u64,
    pub(super) function: Option<&'a str>,
    /// It is empty if perf has not said.
    pub(super) path: &'a str,
    pub(super) is_inlined: bool,
    pub(super) source: Option<(&'a str, u32)>,
}

impl<'a> FrameLine<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = split_first_word(line);
        let address = u64::from_str_radix(address, 16).ok()?;
        let (symbol, path) = split_off_path(rest.trim());
        let function = without_offset(symbol);
        // unspool's own names have no versions, and the two must match in a comparison.
        let function = function.split("@@").next().unwrap_or(function);
        let function = function.split("@GLIBC").next().unwrap_or(function);
        let is_inlined = path == "inlined";
        Some(Self {
            address,
            function: Some(function).filter(|name| !["", "[unknown]"].contains(name)),
            path: if is_inlined { "" } else { without_offset(path) },
            is_inlined,
            source: None,
        })
    }

    /// Takes the line that `-F +srcline` prints below this one.
    pub(super) fn add_source(&mut self, line: &'a str) {
        let place = line.trim();
        self.is_inlined |= place.ends_with(" (inlined)");
        if let Some((file, rest)) = place.rsplit_once(':')
            && let Ok(number @ 1..) = split_first_word(rest).0.parse()
        {
            self.source = Some((file, number));
        }
    }
}

/// A function's name may have parentheses, and so may a path. Other fields may follow the path, and the
/// name may be missing.
fn split_off_path(text: &str) -> (&str, &str) {
    for opening in ["(/", "([", "(inlined)"] {
        let is_word = |&at: &usize| at == 0 || text[..at].ends_with(' ');
        if let Some(at) = text.rfind(opening).filter(is_word)
            && let Some((path, _)) = text[at + 1..].rsplit_once(')')
        {
            return (text[..at].trim_end(), path);
        }
    }
    (text, "")
}

fn without_offset(text: &str) -> &str {
    text.rsplit_once("+0x").map_or(text, |(start, _)| start)
}
