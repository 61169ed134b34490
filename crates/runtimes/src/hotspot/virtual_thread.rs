//! Virtual threads. `bpf/runtimes/hotspot/virtual_thread.h` reads the frames that they have on the
//! heap.

use unspool_unwind::{Cut, HOST, RuntimeAddress, Step};

use super::layout::{Chunks, HOTSPOT_ENTRY_FLAGS, HOTSPOT_ENTRY_FRAME, HOTSPOT_ENTRY_PARENT};
use super::objects::Objects;
use super::rules;
use super::vm::Vm;
use crate::runtime::CurrentFrame;

/// The method that starts and resumes a virtual thread, and the one with which it stops.
pub(super) const ENTER: &str = "jdk.internal.vm.Continuation.enterSpecial";
pub(super) const YIELD: &str = "jdk.internal.vm.Continuation.doYield";

/// While frames are being brought back, the room for them lies below the entry.
const SEARCHED_BYTES: u64 = 16 << 10;

/// Whether the blob with this name has the stubs that bring frames back to the stack.
pub(super) fn is_thawing(name: &str) -> bool {
    name.starts_with("StubRoutines (continuation")
}

/// The rule of a frame in those stubs, together with the frame of [`ENTER`] beyond it.
pub(super) fn step_to_entry(vm: &Vm, current: &CurrentFrame<'_>) -> Result<Step, Cut> {
    let sp = current.register(HOST.sp)?;
    let entry = find_entry(vm, current, sp).ok_or(Cut::HalfBuiltFrame)?;
    let bytes = entry + HOTSPOT_ENTRY_FRAME - sp;
    Ok(rules::with_record(HOST.sp, bytes as i32))
}

/// Twin of `find_continuation_entry`.
fn find_entry(vm: &Vm, current: &CurrentFrame<'_>, sp: u64) -> Option<u64> {
    let word = |address| current.stack.read(RuntimeAddress(address)).ok();
    let end = sp.checked_add(SEARCHED_BYTES + HOTSPOT_ENTRY_FRAME)? - HOTSPOT_ENTRY_FRAME;
    for entry in (sp.next_multiple_of(16)..end).step_by(16) {
        let caller = word(entry + HOTSPOT_ENTRY_FRAME - 8)? & (HOST.code_mask)();
        if vm.code.contains(&caller)
            && word(entry + HOTSPOT_ENTRY_PARENT)? == 0
            && word(entry + HOTSPOT_ENTRY_FLAGS)? as u32 == 1
        {
            return Some(entry);
        }
    }
    None
}

/// What the kernel walker must know to read frames on the heap.
pub(super) fn chunks(vm: &Vm) -> Option<Chunks> {
    let objects = Objects::read(vm)?;
    let continuation = objects.class("jdk/internal/vm/Continuation")?;
    let chunk = objects.class("jdk/internal/vm/StackChunk")?;
    let offset = |class, name| u16::try_from(objects.field_offset(class, name)?).ok();
    // The lowest bits of a class's size are flags, and the stack follows the fields.
    let size: u32 = vm.layout.get(chunk, "Klass._layout_helper")?;
    Some(Chunks {
        oop_base: objects.base,
        oop_style: objects.style,
        oop_shift: objects.shift as u16,
        tail: offset(continuation, "tail")?,
        parent: offset(chunk, "parent")?,
        sp: offset(chunk, "sp")?,
        bottom: offset(chunk, "bottom")?,
        stack: u16::try_from(size & !7).ok()?,
        unused: 0,
    })
}
