//! A piece of code that V8 has compiled (`objects/code.h`, `objects/deoptimization-data.h`).
//!
//! Its instructions follow a small header, which points to a `Code` object, and that back to them.

use std::ops::Range;

use super::function::bytecode_in;
use super::heap::{Heap, Object};
use super::translation::{self, InterpretedFrame};
use crate::memory::field;

/// Headers are aligned to this at least.
const ALIGNMENT: u64 = 16;
const CODE_IN_HEADER: u64 = 8;
const PAGE: u64 = 4096;
/// No header is looked for further back than this.
const MAX_CODE_BYTES: u64 = 2 << 20;
const KIND_BITS: u32 = 15;
/// Where a `JSRegExp` has its data and its source. From V8 13 the data has the source too.
const REGEXP_DATA: u16 = 24;
const REGEXP_SOURCE: u16 = 32;
const SOURCE_IN_DATA: u16 = 16;

/// Equal ones are the same code, and have not been moved.
#[derive(PartialEq, Eq)]
pub(super) struct Compiled {
    header: u64,
    object: Object,
    pub(super) instructions: Range<u64>,
    pub(super) tier: Tier,
    deopt_data: Option<Object>,
    positions: Option<Object>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tier {
    /// Sparkplug's.
    Baseline,
    /// Maglev's or TurboFan's.
    Optimised,
    RegExp,
    /// A wrapper, or a copy of a builtin.
    Stub,
}

impl Compiled {
    /// The code that holds `address`. `map` is that of all headers, once one has been found.
    pub(super) fn find(heap: &Heap, address: u64, map: &mut Option<u64>) -> Option<Self> {
        let mut end = address / ALIGNMENT * ALIGNMENT;
        while address - end < MAX_CODE_BYTES {
            let start = end.checked_sub(1)? / PAGE * PAGE;
            let bytes = heap.memory.up_to(start, (end - start) as usize)?;
            for (index, words) in bytes.chunks_exact(ALIGNMENT as usize).enumerate().rev() {
                let own_map: u64 = field(words, 0)?;
                if map.is_none_or(|map| map == own_map)
                    && Object::of(own_map).is_some()
                    && let Some(object) = Object::of(field(words, CODE_IN_HEADER)?)
                    && let Some(code) = Self::read(heap, start + ALIGNMENT * index as u64, object)
                {
                    *map = Some(own_map);
                    return code.instructions.contains(&address).then_some(code);
                }
            }
            end = start;
        }
        None
    }

    /// `None` unless `object` is the `Code` of the header at that address.
    fn read(heap: &Heap, header: u64, object: Object) -> Option<Self> {
        let release = &heap.release;
        let bytes: [u8; 64] = heap.get(object, 0)?;
        let start: u64 = field(&bytes, release.code.start.into())?;
        if start.checked_sub(header)? != u64::from(release.code.header) {
            return None;
        }
        let size: u32 = field(&bytes, release.code.size.into())?;
        let kind = field::<u32>(&bytes, release.code.flags.into())? & KIND_BITS;
        let tier = if kind > release.baseline_kind {
            Tier::Optimised
        } else if kind == release.baseline_kind {
            Tier::Baseline
        } else if kind == release.regexp_kind {
            Tier::RegExp
        } else {
            Tier::Stub
        };
        Some(Self {
            header,
            object,
            instructions: start..start.checked_add(size.into())?,
            tier,
            deopt_data: Object::of(field(&bytes, release.code.deopt_data.into())?),
            positions: Object::of(field(&bytes, release.code.positions.into())?),
        })
    }

    pub(super) fn is_still_there(&self, heap: &Heap) -> bool {
        heap.memory.get(self.header + CODE_IN_HEADER) == Some(self.object.0)
            && Self::read(heap, self.header, self.object).as_ref() == Some(self)
    }

    pub(super) fn offset_of(&self, address: u64) -> u32 {
        (address - self.instructions.start) as u32
    }

    /// The bytecode that baseline code was made of.
    pub(super) fn bytecode(&self, heap: &Heap) -> Option<Object> {
        bytecode_in(heap, self.deopt_data?)
    }

    /// For baseline code, the sizes of the instructions of each bytecode. For optimised code, their
    /// positions.
    pub(super) fn table(&self, heap: &Heap) -> Option<Vec<u8>> {
        heap.bytes(self.positions?)
    }

    /// The function that optimised code was compiled for.
    pub(super) fn outermost(&self, heap: &Heap) -> Option<Object> {
        let release = &heap.release;
        let object = heap.element(self.deopt_data?, release.deopt_function.into())?;
        heap.of_type(object, release.types.shared)
            .or_else(|| heap.field(object, 8))
    }

    /// The list of the calls that were inlined into it.
    pub(super) fn inlinings(&self, heap: &Heap) -> Option<Vec<u8>> {
        heap.bytes(heap.element(self.deopt_data?, heap.release.deopt_inlinings.into())?)
    }

    /// One of the objects that it refers to by an index, such as an inlined function.
    pub(super) fn literal(&self, heap: &Heap, index: u32) -> Option<Object> {
        let literals = heap.element(self.deopt_data?, heap.release.deopt_literals.into())?;
        heap.element(literals, index)
    }

    /// For Maglev's code, the interpreter's frames at the call which returns to `address`.
    pub(super) fn frames_at(&self, heap: &Heap, address: u64) -> Option<Vec<InterpretedFrame>> {
        translation::frames_at(
            heap,
            self.deopt_data?,
            self.instructions.end,
            self.offset_of(address),
        )
    }

    /// The source of a regular expression, if it is the one that this code was compiled from.
    pub(super) fn source_of(&self, heap: &Heap, regexp: Object) -> Option<String> {
        let (data, source) = if heap.type_of(regexp)? == heap.release.types.regexp {
            (
                heap.field(regexp, REGEXP_DATA)?,
                heap.field(regexp, REGEXP_SOURCE)?,
            )
        } else {
            (regexp, heap.field(regexp, SOURCE_IN_DATA)?)
        };
        let is_own = |code: Object| code == self.object || heap.field(code, 8) == Some(self.object);
        heap.neighbours(data, 10)
            .into_iter()
            .any(is_own)
            .then(|| heap.text(source))?
    }
}
