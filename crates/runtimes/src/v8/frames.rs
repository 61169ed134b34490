//! Reads V8's frames in a copy of a stack. Twin of `bpf/runtimes/v8/v8.h`.
//!
//! The collector may have moved a frame's closure since the copy was made. So the function that is
//! found through that counts only if something else in the frame bears it out.

use unspool_unwind::{Frame, HOST, Memory, RuntimeAddress};

use super::cache::Cache;
use super::function::{FunctionKey, bytecode_of};
use super::heap::Object;
use super::layout::{
    Item, V8_AT_HAND, V8_BYTECODE_FROM_FP, V8_CONTEXT_FROM_FP, V8_FUNCTION_FROM_FP, V8_JAVASCRIPT,
    V8_MARKER_LIMIT, V8_OFFSET_FROM_FP, V8_REGEXP, V8_REGEXP_FROM_FP, V8_STUB, V8_UNREAD, V8_WASM,
};
use super::site::Hint;
use crate::native_code::{CodeKind, NativeCode};
use crate::readings::Items;
use crate::runtime::{WaitingStack, WalkedFrames};

/// No frame of V8's is larger.
const MAX_FRAME_BYTES: u64 = 1 << 20;

/// One frame of a stack copy.
struct Slots<'a> {
    frame: Frame,
    fp: u64,
    stack: &'a dyn Memory,
    time: u64,
    is_generated: bool,
}

impl Slots<'_> {
    fn word(&self, offset: i64) -> Option<u64> {
        let address = RuntimeAddress(self.fp.wrapping_add_signed(offset));
        self.stack.read(address).ok()
    }

    fn object(&self, offset: i64) -> Option<Object> {
        self.word(offset)
            .filter(|word| word % 8 == 1)
            .and_then(Object::of)
    }
}

pub(super) fn read_frames(cache: &mut Cache, walk: &WalkedFrames<'_>, items: &mut Items) {
    let frame_pointer = |index: usize| Some(walk.stack_pointers.get(index + 1)?.wrapping_sub(16));
    let has_record = |index: usize| {
        frame_pointer(index).is_some_and(|fp| {
            let callers = frame_pointer(index + 1);
            fp >= walk.stack_pointers[index] && (callers.is_none() || walk.word(fp) == callers)
        })
    };
    if walk.unread().contains(&0) {
        read_function_at_hand(cache, walk, items);
    }
    for index in walk.unread().filter(|&index| has_record(index)) {
        let frame = walk.frames[index];
        let slots = Slots {
            frame,
            fp: frame_pointer(index).unwrap_or(0),
            stack: walk.stack,
            time: walk.time,
            is_generated: walk.code.kind_of(frame) == Some(CodeKind::Generated),
        };
        let has_slot = |offset| slots.fp.wrapping_add_signed(offset) >= walk.stack_pointers[index];
        if !has_slot(V8_FUNCTION_FROM_FP) {
            continue;
        }
        let Some(mut item) = read_frame(cache, &slots) else {
            continue;
        };
        item.index = index as u16;
        if has_slot(V8_OFFSET_FROM_FP) {
            let is_running = walk.first == 0 && index <= usize::from(!has_record(0));
            let registers = is_running.then_some(walk.registers);
            item.offset = bytecode_offset(cache, &slots, registers).unwrap_or(0);
        }
        items.push(item);
    }
}

/// Twin of `v8_read_functions_at_hand`. A copy of a stack has nothing from below the stack pointer.
fn read_function_at_hand(cache: &Cache, walk: &WalkedFrames<'_>, items: &mut Items) {
    let register = cache.heap.release.config.function_register;
    if walk.code.kind_of(walk.frames[0]) == Some(CodeKind::Generated)
        && let Some(&word) = walk.registers.get(usize::from(register))
        && let Some(key) = Object::of(word).and_then(|closure| key_of(cache, closure))
    {
        items.push(item_of(V8_AT_HAND, key));
    }
}

/// The function of the closure that is at that address now.
fn key_of(cache: &Cache, closure: Object) -> Option<FunctionKey> {
    let heap = &cache.heap;
    let shared = heap.field(closure, heap.release.config.function_shared)?;
    Some(FunctionKey::read(heap, shared)?.0)
}

fn item_of(kind: u16, key: FunctionKey) -> Item {
    Item {
        kind,
        object: key.shared.0,
        script_id: key.script_id,
        function_id: key.function_id,
        ..Item::default()
    }
}

/// Reads the function and the code of whatever looks like a frame in `stack`.
pub(super) fn read_ahead(cache: &mut Cache, stack: &WaitingStack<'_>, code: &dyn NativeCode) {
    let mut read = |frame: Frame, fp: u64| {
        let slots = Slots {
            frame,
            fp,
            stack: stack.stack,
            time: stack.time,
            is_generated: code.kind_of(frame) == Some(CodeKind::Generated),
        };
        if let Some(item) = read_frame(cache, &slots)
            && slots.is_generated
        {
            cache.site(frame, stack.time, Hint::of(&item));
        }
    };
    read(stack.frame, stack.frame_pointer);
    // A record has the frame pointer of a caller, which is a little further up, and then its pc.
    for (slot, fp) in stack.words() {
        if fp % 8 == 0 && (16..MAX_FRAME_BYTES).contains(&fp.wrapping_sub(slot)) {
            let pc = stack.word(slot + 8).unwrap_or(0) & (HOST.code_mask)();
            read(Frame::returning_to(RuntimeAddress(pc)), fp);
        }
    }
    // A builtin that has made no frame has its return address on top of the stack.
    for (_, word) in stack.words().take(32) {
        let frame = Frame::returning_to(RuntimeAddress(word & (HOST.code_mask)()));
        if code.kind_of(frame) == Some(CodeKind::Generated) {
            read(frame, stack.frame_pointer);
        }
    }
}

fn read_frame(cache: &mut Cache, slots: &Slots<'_>) -> Option<Item> {
    let config = cache.heap.release.config;
    let other = |kind, offset| {
        Some(Item {
            kind,
            object: slots.word(offset)?,
            ..Item::default()
        })
    };
    match slots.word(V8_CONTEXT_FROM_FP)? {
        marker if marker == u64::from(config.wasm_marker) => other(V8_WASM, V8_FUNCTION_FROM_FP),
        marker if marker == u64::from(config.regexp_marker) => other(V8_REGEXP, V8_REGEXP_FROM_FP),
        marker @ 1..=V8_MARKER_LIMIT if marker % 2 == 0 => other(V8_STUB, V8_FUNCTION_FROM_FP),
        _ => {
            let context = slots.object(V8_CONTEXT_FROM_FP)?;
            let closure = slots.object(V8_FUNCTION_FROM_FP)?;
            Some(match function_of(cache, slots, context, closure) {
                Some(key) => item_of(V8_JAVASCRIPT, key),
                None => Item {
                    kind: V8_UNREAD,
                    ..Item::default()
                },
            })
        }
    }
}

fn function_of(
    cache: &mut Cache,
    slots: &Slots<'_>,
    context: Object,
    closure: Object,
) -> Option<FunctionKey> {
    // Code that has made a call has its own frame, unless the callee is to make that.
    if slots.is_generated
        && !slots.frame.is_interrupted()
        && let Some(site) = cache.site(slots.frame, slots.time, Hint::None)
        && !site.is_before_frame
        && let Some(key) = site.function()
    {
        return Some(key);
    }
    // Optimised code keeps other things in this slot.
    let bytecode = slots.object(V8_BYTECODE_FROM_FP);
    if let Some(known) =
        bytecode.and_then(|bytecode| cache.functions.owner_of(bytecode, slots.time))
    {
        return Some(known.key);
    }
    let key = key_of(cache, closure)?;
    let Some(function) = cache.functions.with_key(key)? else {
        // A builtin is named by its address.
        return Some(key);
    };
    let heap = cache.heap.clone();
    if let Some(bytecode) = bytecode
        && bytecode_of(&heap, key.shared) == Some(bytecode)
    {
        cache
            .functions
            .note_bytecode(bytecode, &function, slots.time);
        return Some(key);
    }
    let has_its_code = slots.is_generated
        && cache
            .site(slots.frame, slots.time, Hint::Function(key))
            .is_some_and(|site| site.function() == Some(key));
    let has_its_context =
        !slots.is_generated && heap.field(closure, heap.release.function_context) == Some(context);
    (has_its_code || has_its_context).then_some(key)
}

/// Twin of `v8_bytecode_offset`. The `registers` are given if the interpreter may be running the frame.
fn bytecode_offset(cache: &Cache, slots: &Slots<'_>, registers: Option<&[u64]>) -> Option<u32> {
    let config = cache.heap.release.config;
    let bytecode = slots.object(V8_BYTECODE_FROM_FP)?;
    let saved = slots
        .word(V8_OFFSET_FROM_FP)
        .filter(|&word| word as u32 == 0)?;
    let register = |number: u16| registers?.get(usize::from(number)).copied();
    if register(config.bytecode_register) == Some(bytecode.0) {
        return Some(register(config.offset_register)? as u32);
    }
    Some((saved >> 32) as u32)
}
