//! The code objects of one process, by the keys that the kernel walker gives them.

use rustc_hash::FxHashMap;
use unspool_profile::Line;

use super::lines::line_at;
use crate::names::Language;
use crate::names::NameId;
use crate::names::Names;
use unspool_linux::bpf::layout::{MAX_TEXT_BYTES, TEXT_FILE, TEXT_NAME, Text};

/// A process that makes code without end starts a new collection at this size, and the one before
/// last is dropped.
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Code {
    name: String,
    file: String,
    /// The last of the three to arrive.
    lines: Option<Vec<u8>>,
    first_line: u32,
    /// By instruction.
    frames: FxHashMap<u32, Option<NameId>>,
}

#[derive(Default)]
pub(super) struct Codes {
    current: FxHashMap<u64, Code>,
    previous: FxHashMap<u64, Code>,
    bytes: usize,
    /// How many collections have been started. The kernel walker must then forget what it has sent.
    pub(super) epoch: u64,
}

impl Codes {
    pub(super) fn add(&mut self, header: &Text, bytes: &[u8]) {
        if header.which == TEXT_NAME && self.bytes > MAX_BYTES {
            (self.previous, self.bytes, self.epoch) =
                (std::mem::take(&mut self.current), 0, self.epoch + 1);
        }
        let code = self.current.entry(header.key).or_default();
        if code.lines.is_some() {
            return;
        }
        self.bytes += size_of::<Code>() + bytes.len();
        match header.which {
            TEXT_NAME => code.name = decode(bytes, header.width),
            TEXT_FILE => code.file = decode(bytes, header.width),
            _ => (code.lines, code.first_line) = (Some(bytes.to_vec()), header.first_line),
        }
    }

    pub(super) fn forget_names(&mut self) {
        self.current
            .values_mut()
            .chain(self.previous.values_mut())
            .for_each(|code| code.frames.clear());
    }

    /// The frame of the code with `key` at `place`, unless it is one that Python hides. The error
    /// is an unknown key.
    pub(super) fn frame(
        &mut self,
        minor: u8,
        key: u64,
        place: u32,
        names: &mut Names,
    ) -> Result<Option<NameId>, ()> {
        let code = self
            .current
            .get_mut(&key)
            .or_else(|| self.previous.get_mut(&key))
            .ok_or(())?;
        let Code {
            name,
            file,
            lines: Some(lines),
            first_line,
            frames,
        } = code
        else {
            return Err(());
        };
        Ok(*frames.entry(place).or_insert_with(|| {
            // The oldest form of table cannot tell where it was cut short.
            let is_usable = minor > 9 || lines.len() < MAX_TEXT_BYTES - 1;
            let line = line_at(minor, lines, *first_line, place as i32).filter(|_| is_usable);
            // From 3.13, a call of a class leaves a frame of this name that checks what `__init__`
            // returns.
            let is_hidden = name == "__init__" && file == "__init__";
            let line = Line {
                function: name.clone(),
                file: Some(file.clone()).filter(|file| !file.is_empty()),
                line,
            };
            (!is_hidden).then(|| names.intern(Language::Python, vec![line]))
        }))
    }
}

/// Each character is a code point of `width` bytes.
fn decode(bytes: &[u8], width: u16) -> String {
    let point = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |point, &byte| point << 8 | u32::from(byte))
    };
    let points = bytes.chunks_exact(width.clamp(1, 4).into()).map(point);
    points
        .map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}
