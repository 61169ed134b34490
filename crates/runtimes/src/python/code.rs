//! The code objects of one process, by the keys that the kernel walker gives them.

use rustc_hash::FxHashMap;
use unspool_profile::{Code, Language, Line};

use super::layout::{
    Item, PYTHON_MAX_TEXT_BYTES, PYTHON_SOMEWHERE, PYTHON_TEXT_FILE, PYTHON_TEXT_NAME, Text,
};
use super::lines::line_at;
use crate::names::{NameId, Names};

/// A process that makes code without end starts a new collection at this size, and the one before
/// last is dropped.
const MAX_BYTES: usize = 16 << 20;

/// The texts of a code object have not all arrived.
pub(super) struct UnknownCode;

#[derive(Default)]
struct CodeObject {
    name: String,
    file: String,
    /// The last of the three texts to arrive.
    lines: Option<Vec<u8>>,
    first_line: u32,
    /// By instruction.
    names: FxHashMap<u32, NameId>,
}

#[derive(Default)]
pub(super) struct Codes {
    current: FxHashMap<u64, CodeObject>,
    previous: FxHashMap<u64, CodeObject>,
    /// The size of `current`.
    bytes: usize,
    /// How many collections have been started. The kernel walker must then forget what it has sent.
    pub(super) epoch: u64,
}

impl Codes {
    /// Takes one text of a code object.
    pub(super) fn add(&mut self, header: &Text, bytes: &[u8]) {
        if header.which == PYTHON_TEXT_NAME && self.bytes > MAX_BYTES {
            self.previous = std::mem::take(&mut self.current);
            self.bytes = 0;
            self.epoch += 1;
        }
        let code = self.current.entry(header.key).or_default();
        // Each CPU sends the texts once.
        if code.lines.is_some() {
            return;
        }
        self.bytes += size_of::<CodeObject>() + bytes.len();
        match header.which {
            PYTHON_TEXT_NAME => code.name = decode(bytes, header.width),
            PYTHON_TEXT_FILE => code.file = decode(bytes, header.width),
            _ => {
                code.lines = Some(bytes.to_vec());
                code.first_line = header.first_line;
            }
        }
    }

    pub(super) fn forget_names(&mut self) {
        for code in self.current.values_mut().chain(self.previous.values_mut()) {
            code.names.clear();
        }
    }

    /// The name of a `frame` of Python 3.`minor`, unless it is one that Python hides.
    pub(super) fn name(
        &mut self,
        minor: u8,
        frame: &Item,
        names: &mut Names,
    ) -> Result<Option<NameId>, UnknownCode> {
        let code = match self.current.get_mut(&frame.value) {
            Some(code) => code,
            None => self.previous.get_mut(&frame.value).ok_or(UnknownCode)?,
        };
        if let Some(&known) = code.names.get(&frame.instruction) {
            return Ok(Some(known));
        }
        let table = code.lines.as_ref().ok_or(UnknownCode)?;
        // From 3.13, a call of a class leaves a frame of this name that checks what `__init__`
        // returns.
        if code.name == "__init__" && code.file == "__init__" {
            return Ok(None);
        }
        let mut line = Line {
            function: code.name.clone(),
            file: (!code.file.is_empty()).then(|| code.file.clone()),
            line: None,
        };
        // The oldest form of table cannot tell where it was cut short.
        let is_readable = minor > 9 || table.len() < PYTHON_MAX_TEXT_BYTES - 1;
        if is_readable && frame.instruction != PYTHON_SOMEWHERE {
            line.line = line_at(
                minor,
                table,
                code.first_line,
                frame.instruction.cast_signed(),
            );
        }
        let name = names.intern(Code::interpreted(Language::Python), vec![line]);
        code.names.insert(frame.instruction, name);
        Ok(Some(name))
    }
}

/// Each character is a little-endian code point of `width` bytes.
pub(super) fn decode(bytes: &[u8], width: u16) -> String {
    let mut text = String::new();
    for character in bytes.chunks_exact(width.clamp(1, 4).into()) {
        let mut point = [0; 4];
        point[..character.len()].copy_from_slice(character);
        let point = u32::from_le_bytes(point);
        text.push(char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    text
}
