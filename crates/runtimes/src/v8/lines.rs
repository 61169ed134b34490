//! The functions and lines at each address of one piece of code.
//!
//! A sample may interrupt any instruction, so most addresses are new. The tables of the code are
//! therefore read once, and kept.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_profile::Line;
use unspool_unwind::Frame;
use unspool_unwind_build::Ahead;

use super::code::{Compiled, Tier};
use super::function::{Function, FunctionKey, bytecode_of};
use super::functions::Functions;
use super::heap::{Heap, Object};
use super::positions::{MAX_INLINING, Position, bytecode_at, position_at};
use super::span::Span;
use crate::memory::field;

/// For so many nanoseconds, a frame that holds the code's own function is taken to show that the
/// code is still there. All that could have taken its place is another compilation of that function.
const GRACE_FOR_OWN_FRAME: u64 = 1_000_000_000;
/// An inlined call is the position that it was made at, and the literal that is its function.
const INLINING_BYTES: u64 = 16;

pub(super) struct KnownCode {
    pub(super) compiled: Compiled,
    pub(super) span: Span,
    tables: OnceCell<Tables>,
    /// The regular expression that it was compiled from, and its source.
    regexp: OnceCell<(Object, String)>,
    /// By the index of their literal. `None` is a builtin, which TurboFan inlines too.
    inlined: RefCell<FxHashMap<u32, Option<Rc<Function>>>>,
}

struct Tables {
    outermost: Rc<Function>,
    positions: Vec<u8>,
    /// Only for baseline code.
    bytecode: Vec<u8>,
    /// Only for optimised code.
    inlinings: Vec<u8>,
}

impl KnownCode {
    pub(super) fn new(compiled: Compiled) -> Self {
        Self {
            compiled,
            span: Span::now(),
            tables: OnceCell::new(),
            regexp: OnceCell::new(),
            inlined: RefCell::default(),
        }
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        let size = |tables: &Tables| {
            tables.positions.len() + tables.bytecode.len() + tables.inlinings.len()
        };
        self.tables.get().map_or(0, size)
    }

    /// The function that it was compiled for, once some line has been found.
    pub(super) fn function(&self) -> Option<FunctionKey> {
        Some(self.tables.get()?.outermost.key)
    }

    /// Whether it was still in its place at `time`, for a frame that has `held` some function.
    pub(super) fn lasts_until(&self, heap: &Heap, time: u64, held: Option<FunctionKey>) -> bool {
        let mut until = time;
        if held.is_some() && held == self.function() {
            until = time.saturating_sub(GRACE_FOR_OWN_FRAME);
        }
        self.span.lasts_until(until, || self.is_unchanged(heap))
    }

    /// Code that follows other code of its size gets the same addresses for all its parts. So what
    /// it was compiled from must be the same too.
    fn is_unchanged(&self, heap: &Heap) -> bool {
        let code = &self.compiled;
        if !code.is_still_there(heap) {
            return false;
        }
        if let Some((regexp, source)) = self.regexp.get() {
            return code.source_of(heap, *regexp).as_ref() == Some(source);
        }
        let Some(key) = self.function() else {
            return true;
        };
        let is_of_it = match code.tier {
            Tier::Baseline => code.bytecode(heap) == bytecode_of(heap, key.shared),
            _ => code.outermost(heap) == Some(key.shared),
        };
        is_of_it && FunctionKey::read(heap, key.shared).is_some_and(|(now, _)| now == key)
    }

    fn is_still_there(&self, heap: &Heap) -> bool {
        self.span.look_again(|| self.is_unchanged(heap))
    }

    pub(super) fn lines_of_regexp(&self, heap: &Heap, regexp: Object) -> Option<Vec<Line>> {
        if self.compiled.tier != Tier::RegExp {
            return None;
        }
        let source = self.compiled.source_of(heap, regexp)?;
        let line = without_file(format!("RegExp: {source}"));
        self.regexp.get_or_init(|| (regexp, source));
        Some(vec![line])
    }

    /// The functions that `frame` is in, innermost first.
    pub(super) fn lines_at(
        &self,
        heap: &Heap,
        functions: &mut Functions,
        frame: Frame,
        time: u64,
        held: Option<FunctionKey>,
    ) -> Option<Vec<Line>> {
        if self.tables.get().is_none() {
            let tables = self.read_tables(heap, functions, time, held)?;
            // Only if it is there afterwards was all that read from the right code.
            self.is_still_there(heap)
                .then(|| self.tables.set(tables))?
                .ok()?;
        }
        let tables = self.tables.get()?;
        let offset = self.compiled.offset_of(frame.lookup_address().0);
        if self.compiled.tier == Tier::Baseline {
            let index = bytecode_at(&heap.release, &tables.positions, &tables.bytecode, offset);
            return Some(vec![tables.outermost.at_bytecode(heap, index)]);
        }
        if !frame.is_interrupted() {
            let has_positions = !tables.positions.is_empty();
            if !has_positions && let Some(lines) = self.lines_of_call(heap, functions, frame) {
                return Some(lines);
            }
            // A frame that is to be deoptimised returns straight to a call, which has no position.
            let mut ahead = Ahead::new(|at, length| heap.memory.up_to(at, length));
            if !has_positions || ahead.is_call(frame.pc().0) {
                let mut lines = vec![tables.outermost.at_position(None)];
                if !tables.inlinings.is_empty() {
                    lines.insert(0, unknown_inlining());
                }
                return Some(lines);
            }
        }
        let mut position =
            position_at(&heap.release, &tables.positions, offset).unwrap_or(Position::of(0));
        let mut lines = Vec::new();
        for _ in 0..MAX_INLINING {
            let Some(inlining) = position.inlining else {
                break;
            };
            let call = INLINING_BYTES * u64::from(inlining);
            let function = match u32::try_from(field::<i32>(&tables.inlinings, call + 8)?) {
                Ok(literal) => self.inlined(heap, functions, literal)?,
                Err(_) => Some(tables.outermost.clone()),
            };
            lines.extend(function.map(|function| function.at_position(position.offset)));
            position = Position::of(field(&tables.inlinings, call)?);
        }
        lines.push(tables.outermost.at_position(position.offset));
        Some(lines)
    }

    fn read_tables(
        &self,
        heap: &Heap,
        functions: &mut Functions,
        time: u64,
        held: Option<FunctionKey>,
    ) -> Option<Tables> {
        let code = &self.compiled;
        match code.tier {
            Tier::Optimised => Some(Tables {
                outermost: functions.at(code.outermost(heap)?)??,
                positions: code.table(heap)?,
                bytecode: Vec::new(),
                inlinings: code.inlinings(heap).unwrap_or_default(),
            }),
            Tier::Baseline => {
                let bytecode = code.bytecode(heap)?;
                let outermost = match held {
                    Some(key) if bytecode_of(heap, key.shared) == Some(bytecode) => {
                        functions.with_key(key)??
                    }
                    _ => functions.owner_of(bytecode, time)?,
                };
                Some(Tables {
                    outermost,
                    positions: code.table(heap)?,
                    bytecode: heap.bytes_at(bytecode, heap.release.bytecode_data.into())?,
                    inlinings: Vec::new(),
                })
            }
            Tier::RegExp | Tier::Stub => None,
        }
    }

    /// For code that has no positions.
    fn lines_of_call(
        &self,
        heap: &Heap,
        functions: &mut Functions,
        frame: Frame,
    ) -> Option<Vec<Line>> {
        let mut lines = Vec::new();
        for caller in self.compiled.frames_at(heap, frame.pc().0)? {
            let function = self.inlined(heap, functions, caller.literal)??;
            lines.push(function.at_bytecode(heap, caller.bytecode_index));
        }
        self.is_still_there(heap).then_some(lines)
    }

    fn inlined(
        &self,
        heap: &Heap,
        functions: &mut Functions,
        literal: u32,
    ) -> Option<Option<Rc<Function>>> {
        if let Some(known) = self.inlined.borrow().get(&literal) {
            return Some(known.clone());
        }
        let function = functions.at(self.compiled.literal(heap, literal)?)?;
        if !self.is_still_there(heap) {
            return None;
        }
        self.inlined.borrow_mut().insert(literal, function.clone());
        Some(function)
    }
}

pub(super) fn without_file(function: String) -> Line {
    Line {
        function,
        ..Line::default()
    }
}

/// Stands for any functions that were inlined at a call.
pub(super) fn unknown_inlining() -> Line {
    without_file("[inlined calls unknown]".into())
}
