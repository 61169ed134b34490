//! The functions of one process, by the keys that the kernel walker gives them.

use rustc_hash::FxHashMap;
use unspool_profile::{Code, Line};

use super::layout::{
    Item, Part, SCRIPT_FACT_WORDS, SCRIPT_FACTS, SCRIPT_MAX_TEXT_BYTES, SCRIPT_SOMEWHERE,
};
use crate::memory::{TargetMemory, field};
use crate::names::{NameId, Names};

/// A process that makes code without end starts a new collection at this size, and the one before
/// last is dropped.
const MAX_BYTES: usize = 16 << 20;
/// A longer table is left out, and its function has no lines.
const MAX_TABLE_BYTES: usize = 4 << 20;
/// The parts of more functions than this are on their way only if messages have been lost.
const MAX_ARRIVING: usize = 1024;
/// Most texts end within this many bytes.
const SHORT_TEXT_BYTES: usize = 128;

/// What has been copied of a function.
#[derive(Default)]
pub(crate) struct Parts {
    bytes: [Vec<u8>; SCRIPT_FACTS as usize],
    pub(crate) facts: [u64; SCRIPT_FACT_WORDS],
}

impl Parts {
    pub(crate) fn bytes(&self, which: u32) -> &[u8] {
        &self.bytes[which as usize]
    }

    /// `None` if it is missing or empty.
    pub(crate) fn text(&self, which: u32) -> Option<String> {
        let text = String::from_utf8_lossy(self.bytes(which));
        (!text.is_empty()).then(|| text.into_owned())
    }

    /// Copies the text at `address`, if there is one.
    pub(crate) fn read_text(
        &mut self,
        which: u32,
        memory: &dyn TargetMemory,
        address: Option<u64>,
    ) {
        let text = address.and_then(|address| text_at(memory, address));
        self.bytes[which as usize] = text.unwrap_or_default();
    }

    pub(crate) fn read_table(
        &mut self,
        which: u32,
        memory: &dyn TargetMemory,
        address: u64,
        length: usize,
    ) {
        if length <= MAX_TABLE_BYTES {
            self.bytes[which as usize] = memory.up_to(address, length).unwrap_or_default();
        }
    }
}

/// The bytes from `address` up to a null byte.
pub(crate) fn text_at(memory: &dyn TargetMemory, address: u64) -> Option<Vec<u8>> {
    let mut bytes = memory.up_to(address, SHORT_TEXT_BYTES)?;
    if !bytes.contains(&0) {
        bytes = memory.up_to(address, SCRIPT_MAX_TEXT_BYTES - 1)?;
    }
    bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
    Some(bytes)
}

pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) file: Option<String>,
    pub(crate) lines: Lines,
}

/// How a frame's position gives its line.
pub(crate) enum Lines {
    /// It is the line.
    Positions,
    /// Every frame is at this line.
    Only(u32),
    /// Each entry has a position, and the line from there on. They are in order.
    Table(Vec<(u32, u32)>),
}

impl Lines {
    pub(crate) fn at(&self, position: u32) -> Option<u32> {
        let line = match self {
            _ if position == SCRIPT_SOMEWHERE => return None,
            Self::Positions => position,
            Self::Only(line) => *line,
            Self::Table(entries) => {
                let after = entries.partition_point(|&(start, _)| start <= position);
                entries[after.checked_sub(1)?].1
            }
        };
        (line != 0).then_some(line)
    }
}

struct Known {
    function: Function,
    /// By position.
    names: FxHashMap<u32, NameId>,
}

#[derive(Default)]
pub(crate) struct Functions {
    arriving: FxHashMap<u64, Parts>,
    current: FxHashMap<u64, Known>,
    previous: FxHashMap<u64, Known>,
    /// The size of `current`.
    bytes: usize,
    /// How many collections have been started. The kernel walker must then forget what it has sent.
    pub(super) epoch: u64,
}

impl Functions {
    /// Takes a message. With a function's last, it gives the key and all the parts.
    pub(super) fn take_part(
        &mut self,
        message: &[u8],
        memory: &dyn TargetMemory,
    ) -> Option<(u64, Parts)> {
        let part: Part = field(message, 0)?;
        let body = &message[size_of::<Part>()..];
        // Each CPU sends a function once.
        if self.current.contains_key(&part.key) {
            return None;
        }
        if part.which >= SCRIPT_FACTS {
            let mut parts = self.arriving.remove(&part.key).unwrap_or_default();
            parts.facts = field(body, 0)?;
            if self.arriving.len() > MAX_ARRIVING {
                self.arriving.clear();
                self.epoch += 1;
            }
            return Some((part.key, parts));
        }
        let parts = self.arriving.entry(part.key).or_default();
        match (part.unread_at, part.unread_bytes) {
            (0, _) => parts.bytes[part.which as usize] = body.to_vec(),
            (address, 0) => parts.read_text(part.which, memory, Some(address)),
            (address, length) => parts.read_table(part.which, memory, address, length as usize),
        }
        None
    }

    pub(super) fn add(&mut self, key: u64, function: Function) {
        if self.current.contains_key(&key) {
            return;
        }
        if self.bytes > MAX_BYTES {
            self.previous = std::mem::take(&mut self.current);
            self.bytes = 0;
            self.epoch += 1;
        }
        self.bytes += 2 * size_of::<Known>() + function.name.len();
        self.bytes += function.file.as_ref().map_or(0, String::len);
        if let Lines::Table(entries) = &function.lines {
            self.bytes += size_of_val(&entries[..]);
        }
        let names = FxHashMap::default();
        self.current.insert(key, Known { function, names });
    }

    pub(super) fn forget_names(&mut self) {
        for known in self.current.values_mut().chain(self.previous.values_mut()) {
            known.names.clear();
        }
    }

    /// `None` if the frame's function has not arrived.
    pub(super) fn name(&mut self, frame: &Item, code: Code, names: &mut Names) -> Option<NameId> {
        let known = match self.current.get_mut(&frame.value) {
            Some(known) => known,
            None => self.previous.get_mut(&frame.value)?,
        };
        let name = known.names.entry(frame.position).or_insert_with(|| {
            let line = Line {
                function: known.function.name.clone(),
                file: known.function.file.clone(),
                line: known.function.lines.at(frame.position),
            };
            names.intern(code, vec![line])
        });
        Some(*name)
    }
}
