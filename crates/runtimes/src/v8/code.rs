//! A piece of code that V8 has compiled (`objects/code.h`, `objects/deoptimization-data.h`).
//!
//! Its instructions follow a small header, which points to a `Code` object, and that back to them.

use std::ops::Range;

use super::function::bytecode_in;
use super::heap::{Heap, Object};
use super::positions::{MAX_INLINING, Position, bytecode_at, position_at};
use super::translation;
use crate::memory::field;

/// Headers are aligned to this at least.
const ALIGNMENT: u64 = 16;
const CODE_IN_HEADER: u64 = 8;
const PAGE: u64 = 4096;
/// No header is looked for further back than this.
const MAX_CODE_BYTES: u64 = 2 << 20;
const KIND_BITS: u32 = 15;
const INLINING_BYTES: u64 = 16;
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

/// A function that some code comes from, and where in its script.
pub(super) struct Origin {
    pub(super) shared: Object,
    pub(super) position: Option<u32>,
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

    fn offset_of(&self, address: u64) -> u32 {
        (address - self.instructions.start) as u32
    }

    /// The bytecode that baseline code was made of.
    pub(super) fn bytecode(&self, heap: &Heap) -> Option<Object> {
        bytecode_in(heap, self.deopt_data?)
    }

    /// The index into that for the instruction at `address`.
    pub(super) fn bytecode_index(&self, heap: &Heap, address: u64) -> Option<u32> {
        let release = &heap.release;
        let bytecode = heap.bytes_at(self.bytecode(heap)?, release.bytecode_data.into())?;
        bytecode_at(
            release,
            &heap.bytes(self.positions?)?,
            &bytecode,
            self.offset_of(address),
        )
    }

    /// The functions that optimised code is in at `address`, innermost first.
    pub(super) fn origins(&self, heap: &Heap, address: u64) -> Option<Vec<Origin>> {
        let release = &heap.release;
        let part = |index: u16| heap.element(self.deopt_data?, index.into());
        let mut outermost = part(release.deopt_function)?;
        if heap.type_of(outermost)? != release.types.shared {
            outermost = heap.field(outermost, 8)?;
        }
        let position = position_at(
            release,
            &heap.bytes(self.positions?)?,
            self.offset_of(address),
        );
        let mut position = position.unwrap_or(Position::of(0));
        let mut origins = Vec::new();
        if position.inlining.is_some() {
            // Each inlined call has the position that it was made at, and the index of its function.
            let calls = heap.bytes(part(release.deopt_inlinings)?)?;
            let literals = part(release.deopt_literals)?;
            while let Some(inlining) = position.inlining.filter(|_| origins.len() < MAX_INLINING) {
                let call = INLINING_BYTES * u64::from(inlining);
                let shared = match u32::try_from(field::<i32>(&calls, call + 8)?) {
                    Ok(index) => heap.element(literals, index)?,
                    Err(_) => outermost,
                };
                origins.push(Origin {
                    shared,
                    position: position.offset,
                });
                position = Position::of(field(&calls, call)?);
            }
        }
        origins.push(Origin {
            shared: outermost,
            position: position.offset,
        });
        Some(origins)
    }

    /// For code with no table of positions, the functions that it is in at the call which returns to
    /// `address`, innermost first. Each comes with the index of its bytecode.
    pub(super) fn callers_at(
        &self,
        heap: &Heap,
        address: u64,
    ) -> Option<Vec<(Object, Option<u32>)>> {
        let data = self.deopt_data?;
        if heap.release.major != translation::MAJOR || heap.length(self.positions?)? != 0 {
            return None;
        }
        let literals = heap.element(data, heap.release.deopt_literals.into())?;
        let mut callers = Vec::new();
        for frame in
            translation::frames_at(heap, data, self.instructions.end, self.offset_of(address))?
        {
            callers.push((heap.element(literals, frame.literal)?, frame.bytecode_index));
        }
        (!callers.is_empty()).then_some(callers)
    }

    /// Whether it has inlined calls, and no table that says where.
    pub(super) fn hides_inlining(&self, heap: &Heap) -> bool {
        let is_empty =
            |array: Option<Object>| array.and_then(|array| heap.length(array)) == Some(0);
        let calls = self
            .deopt_data
            .and_then(|data| heap.element(data, heap.release.deopt_inlinings.into()));
        is_empty(self.positions) && !is_empty(calls)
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
