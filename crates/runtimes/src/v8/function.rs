//! A function of JavaScript: what V8 calls its `SharedFunctionInfo`, since its closures share that.

use std::rc::Rc;

use unspool_profile::Line;

use super::heap::{Heap, Object};
use super::layout::{V8_FUNCTION_ID_FROM_SCRIPT, V8_SCRIPT_ID, V8_TAG};
use super::positions::position_at;
use super::script::Script;
use crate::memory::field;

const DATA: u16 = 8;
/// Where a script has its type, and that of WebAssembly.
const SCRIPT_TYPE: u16 = 48;
const WASM_SCRIPT: i32 = 3;

/// The bits of a `ScopeInfo`'s flags that say which slots it has (`objects/scope-info.tq`).
const HAS_CLASS_VARIABLE: u32 = 1 << 10;
const HAS_FUNCTION_NAME: u32 = 3 << 12;
const HAS_INFERRED_NAME: u32 = 1 << 14;
/// With so many variables, their names are in a table of their own.
const MANY_VARIABLES: u32 = 75;

/// Tells a function from any other that has had its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FunctionKey {
    pub(super) shared: Object,
    pub(super) script_id: u32,
    pub(super) function_id: u32,
}

pub(super) struct Function {
    pub(super) key: FunctionKey,
    name: String,
    pub(super) script: Rc<Script>,
    /// `None` until it has been compiled.
    pub(super) bytecode: Option<Object>,
    bytecode_length: u32,
    /// The positions of its bytecode. V8 makes them only once it has needed them.
    positions: Vec<u8>,
}

impl FunctionKey {
    /// The key of what is at `shared` now, and what that has for a script. Twin of `v8_read_function`.
    pub(super) fn read(heap: &Heap, shared: Object) -> Option<(Self, Object)> {
        heap.of_type(shared, heap.release.types.shared)?;
        let fields: [u8; 24] = heap.get(shared, heap.release.config.shared_script)?;
        let script = Object::of(field(&fields, 0)?)?;
        let key = Self {
            shared,
            script_id: heap.get(script, V8_SCRIPT_ID + 4).unwrap_or(0),
            function_id: field(&fields, V8_FUNCTION_ID_FROM_SCRIPT.into())?,
        };
        Some((key, script))
    }
}

/// The script itself. `None` for a builtin, which has none, and for the wrapper of a function of
/// WebAssembly.
pub(super) fn script_in(heap: &Heap, field: Object) -> Option<Object> {
    let is_script = |object| heap.of_type(object, heap.release.types.script);
    // In V8 11, a debugger puts an object of its own in between.
    let in_between = || heap.neighbours(field, 4).into_iter().find_map(is_script);
    let script = is_script(field).or_else(|| (heap.release.major == 11).then(in_between)?)?;
    (heap.integer(script, SCRIPT_TYPE)? != WASM_SCRIPT).then_some(script)
}

/// The bytecode that the function at `shared` has now.
pub(super) fn bytecode_of(heap: &Heap, shared: Object) -> Option<Object> {
    let types = &heap.release.types;
    let mut data = heap.field(shared, DATA)?;
    if heap.type_of(data)? == types.code {
        data = heap.field(data, heap.release.code.deopt_data)?;
    }
    bytecode_in(heap, data)
}

/// `data` is bytecode, or an `InterpreterData` that starts with that.
pub(super) fn bytecode_in(heap: &Heap, data: Object) -> Option<Object> {
    let is_bytecode = |object| heap.of_type(object, heap.release.types.bytecode);
    is_bytecode(data).or_else(|| is_bytecode(heap.field(data, DATA)?))
}

/// The table of the positions of `bytecode`, if V8 has made one.
pub(super) fn positions_of(heap: &Heap, bytecode: Object) -> Option<Vec<u8>> {
    let table = heap.field(bytecode, heap.release.bytecode_positions)?;
    heap.bytes(table).filter(|table| !table.is_empty())
}

impl Function {
    pub(super) fn read(heap: &Heap, key: FunctionKey, script: Rc<Script>) -> Option<Self> {
        let name_or_scope = heap.field(key.shared, heap.release.shared_name)?;
        let (name, start) = if heap.type_of(name_or_scope)? == heap.release.types.scope_info {
            read_scope(heap, name_or_scope, key)?
        } else {
            (heap.text(name_or_scope), None)
        };
        let name = match name.filter(|name| !name.is_empty()) {
            Some(name) => name,
            None => match start.and_then(|start| script.line_of(start)) {
                Some(line) => format!("(anonymous:{line})"),
                None => "(anonymous)".into(),
            },
        };
        let bytecode = bytecode_of(heap, key.shared);
        let length = bytecode.and_then(|bytecode| heap.length(bytecode));
        Some(Self {
            key,
            name,
            script,
            bytecode,
            bytecode_length: length.unwrap_or(0),
            positions: bytecode
                .and_then(|bytecode| positions_of(heap, bytecode))
                .unwrap_or_default(),
        })
    }

    /// The index into its bytecode that an interpreter's frame means by `offset`.
    pub(super) fn index_of(&self, heap: &Heap, offset: u32) -> Option<u32> {
        let first = u32::from(heap.release.bytecode_data) - V8_TAG as u32;
        offset
            .checked_sub(first)
            .filter(|&index| index < self.bytecode_length)
    }

    /// The function, with the line of the bytecode at `index`.
    pub(super) fn at_bytecode(&self, heap: &Heap, index: Option<u32>) -> Line {
        let position = index.and_then(|index| position_at(&heap.release, &self.positions, index));
        self.at_position(position.and_then(|position| position.offset))
    }

    pub(super) fn at_position(&self, position: Option<u32>) -> Line {
        Line {
            function: self.name.clone(),
            file: self.script.name.clone(),
            line: position.and_then(|position| self.script.line_of(position)),
        }
    }

    pub(super) fn has_positions(&self) -> bool {
        !self.positions.is_empty()
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.positions.len()
    }
}

/// The name that a compiled function has in its scope, and its position.
fn read_scope(
    heap: &Heap,
    scope: Object,
    key: FunctionKey,
) -> Option<(Option<String>, Option<u32>)> {
    // The first function of a script is the script itself.
    if key.function_id == 0 {
        return Some((None, Some(0)));
    }
    let slot = |index: u32| heap.memory.get::<u64>(scope.at(8 + 8 * u64::from(index)));
    let integer = |index| Some((slot(index)? >> 32) as u32);
    let text = |index| {
        heap.text(Object::of(slot(index)?)?)
            .filter(|name| !name.is_empty())
    };

    // V8 13 has the position among the fixed slots, and flags that are no small integer.
    let is_newer = heap.release.major >= 13;
    let flags = if is_newer {
        slot(0)? as u32
    } else {
        integer(0)?
    };
    let variables = integer(2)?.min(1 << 24);
    let names = if variables < MANY_VARIABLES {
        variables
    } else {
        1
    };
    let mut next = u32::from(heap.release.scope_variables) + names + variables;
    next += u32::from(flags & HAS_CLASS_VARIABLE != 0);
    let mut name = None;
    if flags & HAS_FUNCTION_NAME != 0 {
        name = text(next);
        next += 2;
    }
    // V8 names an anonymous function for what it is assigned to.
    if flags & HAS_INFERRED_NAME != 0 {
        name = name.or_else(|| text(next));
        next += 1;
    }
    Some((name, integer(if is_newer { 3 } else { next })))
}
