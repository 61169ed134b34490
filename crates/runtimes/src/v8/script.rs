//! A script's name, and where its lines start (`objects/script.tq`).

use percent_encoding::percent_decode_str;

use super::heap::{Characters, Heap, Object};

const SOURCE: u16 = 8;
const NAME: u16 = 16;
const FIRST_LINE: u16 = 24;
/// A longer script has no lines, since reading it would hold up the samples.
const MAX_CHARACTERS: u32 = 64 << 20;
const MAX_LINES: usize = 1 << 20;

const LINE_SEPARATORS: [u16; 2] = [0x2028, 0x2029];

pub(super) struct Script {
    /// What `eval` compiles has none.
    pub(super) name: Option<String>,
    /// Counts from 1.
    first_line: i64,
    lines: Lines,
}

#[derive(Default)]
struct Lines {
    /// The position of each but the first.
    starts: Vec<u32>,
    /// How many characters have been read, and whether the last was a carriage return.
    length: u32,
    follows_return: bool,
}

impl Script {
    pub(super) fn read(heap: &Heap, script: Object) -> Option<Self> {
        let source = heap.field(script, SOURCE);
        let mut lines = Lines::default();
        let is_whole = source
            .and_then(|source| heap.read_string(source, MAX_CHARACTERS, |part| lines.add(part)));
        // The collector may have moved it meanwhile.
        if is_whole.is_none() || heap.field(script, SOURCE) != source {
            lines = Lines::default();
        }
        lines.starts.shrink_to_fit();
        Some(Self {
            name: name_of(heap, script),
            first_line: i64::from(heap.integer(script, FIRST_LINE)?) + 1,
            lines,
        })
    }

    pub(super) fn line_of(&self, position: u32) -> Option<u32> {
        if position > self.lines.length || self.lines.length == 0 {
            return None;
        }
        let earlier = self
            .lines
            .starts
            .partition_point(|&start| start <= position);
        (self.first_line + earlier as i64).try_into().ok()
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.lines.starts[..])
    }
}

pub(super) fn name_of(heap: &Heap, script: Object) -> Option<String> {
    let name = heap.text(heap.field(script, NAME)?)?;
    // An ES module is named by its URL.
    match name.strip_prefix("file://") {
        Some(path) => Some(percent_decode_str(path).decode_utf8_lossy().into_owned()),
        None => (!name.is_empty()).then_some(name),
    }
}

impl Lines {
    fn add(&mut self, characters: Characters<'_>) {
        if self.starts.len() > MAX_LINES {
            return;
        }
        match characters {
            Characters::Latin1(bytes) => {
                let start = self.length;
                for index in memchr::memchr2_iter(b'\n', b'\r', bytes) {
                    self.skip_to(start + index as u32);
                    self.add_unit(bytes[index].into());
                }
                self.skip_to(start + bytes.len() as u32);
            }
            Characters::Utf16(units) => {
                for &unit in units.iter() {
                    self.add_unit(unit);
                }
            }
        }
    }

    /// Passes characters that end no line.
    fn skip_to(&mut self, position: u32) {
        self.follows_return &= position == self.length;
        self.length = position;
    }

    fn add_unit(&mut self, unit: u16) {
        let [is_feed, is_return] = [b'\n', b'\r'].map(|byte| unit == u16::from(byte));
        self.length += 1;
        if is_feed && self.follows_return {
            self.starts.pop();
        }
        if is_feed || is_return || LINE_SEPARATORS.contains(&unit) {
            self.starts.push(self.length);
        }
        self.follows_return = is_return;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_end_as_ecmascript_says_wherever_a_string_is_split() {
        let text = b"a\nb\r\nc\rd\r\r\n";
        for split in 0..text.len() {
            let mut lines = Lines::default();
            lines.add(Characters::Latin1(&text[..split]));
            lines.add(Characters::Latin1(&text[split..]));
            lines.add(Characters::Utf16(&[0x65, 0x2028, 0x66]));
            assert_eq!(lines.starts, [2, 5, 7, 9, 11, 13], "split at {split}");
        }
    }
}
