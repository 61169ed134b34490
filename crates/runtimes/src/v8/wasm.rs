//! The functions of a WebAssembly module (`wasm/wasm-code-manager.h`).
//!
//! V8 exports nothing of the C++ objects that hold these, and their fields move in every release. So
//! each field is found by what it must point to, and each piece of code points back to its module.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};
use rustc_hash::FxHashMap;
use unspool_profile::Line;
use unspool_unwind::Frame;

use super::heap::{Heap, Object};
use super::positions::{MAX_INLINING, Position, position_at};
use super::script;
use crate::memory::field;

/// The fields of a `WasmModuleObject`.
const MANAGED: u16 = 24;
const SCRIPT: u16 = 32;
/// How many words of an instance, and of a `NativeModule`, are searched.
const INSTANCE_WORDS: usize = 48;
const MODULE_WORDS: usize = 128;

/// A node of libstdc++'s `std::map`, after its colour and its parent.
const NODE_CHILDREN: u64 = 16;
const MAX_TREE_HEIGHT: usize = 48;
const MAX_UNSORTED: u64 = 1 << 16;

const MAX_TABLES_BYTES: u64 = 4 << 20;

const MAGIC: [u8; 4] = *b"\0asm";
const MAX_SECTIONS: usize = 256;
const MAX_NAMES_BYTES: u64 = 32 << 20;
const FUNCTION_NAMES: u8 = 1;

pub(super) struct Module {
    /// The address of its `NativeModule`.
    pub(super) native: u64,
    file: Option<String>,
    /// Where that has the root of its map from address to code, and its list of code that is yet
    /// to be put there. The root is not known while the map is empty.
    root_at: Option<u64>,
    /// By the address of a `WasmCode` in that list.
    unsorted: FxHashMap<u64, Range<u64>>,
    names: FxHashMap<u32, String>,
}

/// One function's code.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct WasmCode {
    address: u64,
    native: u64,
    pub(super) instructions: Range<u64>,
    /// Negative for a stub.
    index: i32,
    /// Its table of positions, and then that of its inlined calls.
    positions: Range<u64>,
    inlinings_bytes: u32,
}

impl WasmCode {
    fn read(heap: &Heap, address: u64, native: u64) -> Option<Self> {
        let bytes: [u8; 64] = heap.memory.get(address)?;
        let start: u64 = field(&bytes, 8)?;
        // V8 13 added two fields.
        let (tables_at, traps_at) = if heap.release.major >= 13 {
            (24, 52)
        } else {
            (16, 40)
        };
        let [size, relocations, positions, inlinings_bytes]: [u32; 4] =
            field(&bytes, tables_at + 8)?;
        let [traps, index]: [u32; 2] = field(&bytes, traps_at)?;
        let tables: u64 = field(&bytes, tables_at)?;
        let positions_start = tables.checked_add(u64::from(traps) + u64::from(relocations))?;
        let code = Self {
            address,
            native,
            instructions: start..start.checked_add(size.into())?,
            index: index.cast_signed(),
            positions: positions_start..positions_start.checked_add(positions.into())?,
            inlinings_bytes,
        };
        (field(&bytes, 0) == Some(native)).then_some(code)
    }

    /// The functions that have been inlined where `frame` makes a call, innermost first. Only a call
    /// has a position.
    fn inlined_at(&self, heap: &Heap, frame: Frame) -> Option<Vec<u32>> {
        let length = self.positions.end - self.positions.start;
        let all = length + u64::from(self.inlinings_bytes);
        if frame.is_interrupted() || self.inlinings_bytes == 0 || all > MAX_TABLES_BYTES {
            return None;
        }
        let tables = heap.memory.up_to(self.positions.start, all as usize)?;
        let (positions, calls) = tables.split_at_checked(length as usize)?;
        let offset = frame.lookup_address().0 - self.instructions.start;
        let mut position = position_at(&heap.release, positions, offset as u32)?;
        // A call is the index of a function, from V8 12 a flag, and then a position.
        let call_bytes = if heap.release.major >= 12 { 13 } else { 12 };
        let mut functions = Vec::new();
        while let Some(inlining) = position.inlining.filter(|_| functions.len() < MAX_INLINING) {
            let call = call_bytes * u64::from(inlining);
            functions.push(field(calls, call)?);
            position = Position::of(field(calls, call + call_bytes - 8)?);
        }
        Some(functions)
    }

    pub(super) fn is_still_there(&self, heap: &Heap) -> bool {
        Self::read(heap, self.address, self.native).as_ref() == Some(self)
    }
}

/// The `WasmModuleObject` of the `instance` that a frame holds, and its `NativeModule`.
pub(super) fn module_of(heap: &Heap, instance: Object) -> Option<(Object, u64)> {
    let types = &heap.release.types;
    let find = |object, wanted| {
        let mut neighbours = heap.neighbours(object, INSTANCE_WORDS).into_iter();
        neighbours.find_map(|neighbour| heap.of_type(neighbour, wanted))
    };
    // From V8 12 a frame holds a part of the instance, which leads to the rest.
    let instance = match types.wasm_instance {
        Some(wanted) => find(instance, wanted)?,
        None => instance,
    };
    let module = find(instance, types.wasm_module)?;
    let destructor: u64 = heap.get(heap.field(module, MANAGED)?, 8)?;
    let shared_pointer = heap.memory.pointer(destructor.checked_add(24)?)?;
    Some((module, heap.memory.pointer(shared_pointer)?))
}

impl Module {
    pub(super) fn read(heap: &Heap, module: Object, native: u64) -> Option<Self> {
        let is_wire_bytes = |&(_, word): &(u64, u64)| {
            let [start, length]: [u64; 2] = heap.memory.get(word)?;
            (heap.memory.get(start) == Some(MAGIC)).then_some(start..start.checked_add(length)?)
        };
        let wire_bytes = words_of(heap, native).iter().find_map(is_wire_bytes)?;
        Some(Self {
            native,
            file: script::name_of(heap, heap.field(module, SCRIPT)?),
            root_at: None,
            unsorted: FxHashMap::default(),
            names: read_names(heap, wire_bytes).unwrap_or_default(),
        })
    }

    /// Whether it is the module of `object`, and not an earlier one at the same address.
    pub(super) fn is_of(&self, heap: &Heap, object: Object) -> bool {
        heap.field(object, SCRIPT)
            .and_then(|script| script::name_of(heap, script))
            == self.file
    }

    pub(super) fn code_at(&mut self, heap: &Heap, address: u64) -> Option<WasmCode> {
        let words = words_of(heap, self.native);
        if self.root_at.is_none() {
            let is_root = |&&(_, node): &&(u64, u64)| self.node(heap, node).is_some();
            self.root_at = words.iter().find(is_root).map(|&(place, _)| place);
        }
        self.search_map(heap, address).or_else(|| {
            let mut lists = words.windows(2);
            lists.find_map(|pair| self.search_list(heap, pair[0].1..pair[1].1, address))
        })
    }

    /// The children and the code of a node of the map.
    fn node(&self, heap: &Heap, node: u64) -> Option<([u64; 2], WasmCode)> {
        let [left, right, key, value]: [u64; 4] =
            heap.memory.get(node.checked_add(NODE_CHILDREN)?)?;
        let code = WasmCode::read(heap, value, self.native)?;
        (code.instructions.start == key).then_some(([left, right], code))
    }

    fn search_map(&self, heap: &Heap, address: u64) -> Option<WasmCode> {
        let mut next = heap.memory.pointer(self.root_at?)?;
        for _ in 0..MAX_TREE_HEIGHT {
            let (children, code) = self.node(heap, next)?;
            if code.instructions.contains(&address) {
                return Some(code);
            }
            next = children[usize::from(address > code.instructions.start)];
        }
        None
    }

    /// `list` may be the two ends of a `std::vector`.
    fn search_list(&mut self, heap: &Heap, list: Range<u64>, address: u64) -> Option<WasmCode> {
        let length = list
            .end
            .checked_sub(list.start)
            .filter(|&bytes| bytes <= 8 * MAX_UNSORTED)?;
        WasmCode::read(heap, heap.memory.pointer(list.start)?, self.native)?;
        if self.unsorted.len() as u64 > MAX_UNSORTED {
            self.unsorted.clear();
        }
        let bytes = heap.memory.up_to(list.start, length as usize)?;
        for pointer in bytemuck::pod_collect_to_vec::<u8, u64>(&bytes) {
            let known = self.unsorted.get(&pointer);
            if known.is_some_and(|instructions| !instructions.contains(&address)) {
                continue;
            }
            let code = WasmCode::read(heap, pointer, self.native)?;
            self.unsorted.insert(pointer, code.instructions.clone());
            if code.instructions.contains(&address) {
                return Some(code);
            }
        }
        None
    }

    /// The functions that `frame` is in, as V8's own stack traces name them. A stub is in none.
    pub(super) fn lines_of(&self, heap: &Heap, code: &WasmCode, frame: Frame) -> Vec<Line> {
        let mut functions = code.inlined_at(heap, frame).unwrap_or_default();
        functions.extend(u32::try_from(code.index));
        let line = |index| Line {
            function: match self.names.get(&index) {
                Some(name) => name.clone(),
                None => format!("wasm-function[{index}]"),
            },
            file: self.file.clone(),
            line: None,
        };
        functions.into_iter().map(line).collect()
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        self.names.values().map(|name| name.len() + 32).sum()
    }
}

/// The address and the value of the first words of a `NativeModule`.
fn words_of(heap: &Heap, native: u64) -> Vec<(u64, u64)> {
    let bytes = heap
        .memory
        .up_to(native, 8 * MODULE_WORDS)
        .unwrap_or_default();
    let words: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes);
    (native..).step_by(8).zip(words).collect()
}

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Takes a length, and then so many bytes.
fn take_sized<'a>(bytes: &mut Bytes<'a>) -> Option<Bytes<'a>> {
    let length = bytes.read_uleb128().ok()?;
    bytes.split(length as usize).ok()
}

/// The names in the custom section `name` of a module's binary form, by the index of their function.
fn read_names(heap: &Heap, module: Range<u64>) -> Option<FxHashMap<u32, String>> {
    // The magic number and the version come first. A section is an id and a size, and a custom
    // one goes on with its own name.
    let mut address = module.start.checked_add(8)?;
    for _ in 0..MAX_SECTIONS {
        let head = heap
            .memory
            .up_to(address, 16)
            .filter(|_| address < module.end)?;
        let mut rest = Bytes::new(&head, LittleEndian);
        let (id, size) = (rest.read_u8().ok()?, rest.read_uleb128().ok()?);
        let start = address.checked_add((head.len() - rest.len()) as u64)?;
        if id == 0 && rest.starts_with(b"\x04name") {
            let section = heap
                .memory
                .up_to(start, size.min(MAX_NAMES_BYTES) as usize)?;
            return function_names(Bytes::new(section.get(5..)?, LittleEndian));
        }
        address = start.checked_add(size)?;
    }
    None
}

fn function_names(mut section: Bytes<'_>) -> Option<FxHashMap<u32, String>> {
    let mut list = loop {
        let (id, part) = (section.read_u8().ok()?, take_sized(&mut section)?);
        if id == FUNCTION_NAMES {
            break part;
        }
    };
    let mut names = FxHashMap::default();
    for _ in 0..list.read_uleb128().ok()? {
        let index = list.read_uleb128_u32().ok()?;
        names.insert(index, take_sized(&mut list)?.to_string_lossy().into_owned());
    }
    Some(names)
}
