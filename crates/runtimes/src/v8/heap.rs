//! Objects on V8's heap. The collector may move any of them while it is being read, so whatever
//! matters is checked by its type.

use std::rc::Rc;
use std::sync::Arc;

use bytemuck::Pod;

use super::build::Release;
use super::layout::V8_TAG;
use crate::memory::{TargetMemory, field};

/// Every array has its length, and then its elements.
const LENGTH: u16 = 8;
const ELEMENTS: u64 = 16;
const TYPE_IN_MAP: u16 = 12;
/// Set in a reference that does not keep its object alive.
const WEAK: u64 = 2;
const MAX_ARRAY_BYTES: u32 = 16 << 20;

/// The fields of strings, and the bits of their types (`objects/string.h`).
mod string {
    pub(super) const LENGTH: u16 = 12;
    pub(super) const FIRST: u16 = 16;
    pub(super) const SECOND: u16 = 24;

    pub(super) const SHAPE: u16 = 7;
    pub(super) const SEQUENTIAL: u16 = 0;
    pub(super) const JOINED: u16 = 1;
    pub(super) const EXTERNAL: u16 = 2;
    pub(super) const SLICED: u16 = 3;
    pub(super) const THIN: u16 = 5;
    pub(super) const ONE_BYTE: u16 = 8;
    pub(super) const UNCACHED: u16 = 16;
}
const MAX_PIECES: usize = 4096;
const MAX_NAME_LENGTH: u32 = 1024;
/// Strings are read in parts of so many characters.
const PART: u32 = 64 << 10;

/// The tagged address of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Object(pub(super) u64);

impl Object {
    /// `None` if `word` is a small integer.
    pub(super) fn of(word: u64) -> Option<Self> {
        ((word & !WEAK) % 8 == V8_TAG && word > 4096).then_some(Self(word & !WEAK))
    }

    /// Where its field at `offset` lies.
    pub(super) fn at(self, offset: impl Into<u64>) -> u64 {
        self.0.wrapping_sub(V8_TAG).wrapping_add(offset.into())
    }
}

#[derive(Clone)]
pub(super) struct Heap {
    pub(super) memory: Rc<dyn TargetMemory>,
    pub(super) release: Arc<Release>,
}

/// Some of a string's characters, as they are stored.
pub(super) enum Characters<'a> {
    Latin1(&'a [u8]),
    Utf16(&'a [u16]),
}

impl Heap {
    pub(super) fn get<T: Pod>(&self, object: Object, offset: u16) -> Option<T> {
        self.memory.get(object.at(offset))
    }

    /// The object that a field refers to.
    pub(super) fn field(&self, object: Object, offset: u16) -> Option<Object> {
        Object::of(self.get(object, offset)?)
    }

    /// A field that holds a small integer, which is in the upper half of its word.
    pub(super) fn integer(&self, object: Object, offset: u16) -> Option<i32> {
        let [low, high]: [i32; 2] = self.get(object, offset)?;
        (low == 0).then_some(high)
    }

    /// The objects that its first `count` words refer to.
    pub(super) fn neighbours(&self, object: Object, count: usize) -> Vec<Object> {
        let bytes = self
            .memory
            .up_to(object.at(0u16), 8 * count)
            .unwrap_or_default();
        let word = |index| field(&bytes, 8 * index as u64).and_then(Object::of);
        (1..count).filter_map(word).collect()
    }

    pub(super) fn type_of(&self, object: Object) -> Option<u16> {
        self.get(self.field(object, 0)?, TYPE_IN_MAP)
    }

    /// `object`, if it has the type `wanted`.
    pub(super) fn of_type(&self, object: Object, wanted: u16) -> Option<Object> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// That of any array, or of bytecode.
    pub(super) fn length(&self, array: Object) -> Option<u32> {
        self.integer(array, LENGTH)?.try_into().ok()
    }

    pub(super) fn element(&self, array: Object, index: u32) -> Option<Object> {
        if index >= self.length(array)? {
            return None;
        }
        Object::of(self.memory.get(array.at(ELEMENTS + 8 * u64::from(index)))?)
    }

    pub(super) fn integer_element(&self, array: Object, index: u32) -> Option<i32> {
        let word: u64 = self.memory.get(array.at(ELEMENTS + 8 * u64::from(index)))?;
        (index < self.length(array)?).then_some((word >> 32) as i32)
    }

    /// The contents of an array of bytes, or of bytecode, which start at `offset`.
    pub(super) fn bytes_at(&self, array: Object, offset: u64) -> Option<Vec<u8>> {
        let length = self.length(array)?;
        let length = (length <= MAX_ARRAY_BYTES).then_some(length as usize)?;
        self.memory.up_to(array.at(offset), length)
    }

    pub(super) fn bytes(&self, array: Object) -> Option<Vec<u8>> {
        self.bytes_at(array, ELEMENTS)
    }

    /// The start of a string. `None` if `object` is none.
    pub(super) fn text(&self, object: Object) -> Option<String> {
        let mut units = Vec::new();
        self.read_string(object, MAX_NAME_LENGTH, |characters| match characters {
            Characters::Latin1(bytes) => units.extend(bytes.iter().copied().map(u16::from)),
            Characters::Utf16(more) => units.extend(more),
        })?;
        Some(String::from_utf16_lossy(&units))
    }

    /// Passes up to `limit` characters of a string to `take`, a part at a time.
    pub(super) fn read_string(
        &self,
        object: Object,
        limit: u32,
        mut take: impl FnMut(Characters<'_>),
    ) -> Option<()> {
        let length: u32 = self.get(object, string::LENGTH)?;
        // A string, and which of its characters are wanted. The last is read first.
        let mut pieces = vec![(object, 0..length.min(limit))];
        for _ in 0..MAX_PIECES {
            let Some((piece, wanted)) = pieces.pop() else {
                return Some(());
            };
            let kind = self.type_of(piece)?;
            if kind >= self.release.types.first_non_string {
                return None;
            }
            let start = match kind & string::SHAPE {
                string::SEQUENTIAL => piece.at(string::FIRST),
                string::EXTERNAL if kind & string::UNCACHED == 0 => {
                    self.get(piece, string::SECOND)?
                }
                string::THIN => {
                    pieces.push((self.field(piece, string::FIRST)?, wanted));
                    continue;
                }
                string::SLICED => {
                    let skipped = self.integer(piece, string::SECOND)?.cast_unsigned();
                    let in_parent =
                        wanted.start.checked_add(skipped)?..wanted.end.checked_add(skipped)?;
                    pieces.push((self.field(piece, string::FIRST)?, in_parent));
                    continue;
                }
                string::JOINED => {
                    let first = self.field(piece, string::FIRST)?;
                    let split: u32 = self.get(first, string::LENGTH)?;
                    if wanted.end > split {
                        let in_second = wanted.start.saturating_sub(split)..wanted.end - split;
                        pieces.push((self.field(piece, string::SECOND)?, in_second));
                    }
                    pieces.push((first, wanted.start.min(split)..wanted.end.min(split)));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & string::ONE_BYTE != 0 { 1 } else { 2 };
            for first in wanted.clone().step_by(PART as usize) {
                let length = (width * u64::from(PART.min(wanted.end - first))) as usize;
                let bytes = self
                    .memory
                    .up_to(start.checked_add(width * u64::from(first))?, length)?;
                if width == 1 {
                    take(Characters::Latin1(&bytes));
                } else {
                    take(Characters::Utf16(&bytemuck::pod_collect_to_vec(&bytes)));
                }
            }
        }
        None
    }
}
