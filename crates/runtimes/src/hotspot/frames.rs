//! Reads what HotSpot keeps in the frames of a stack copy.
//! Twin of `bpf/runtimes/hotspot/hotspot.h`.

use unspool_unwind::HOST;

use super::layout::{
    FrameItem, HOTSPOT_BYTECODE_FROM_FP, HOTSPOT_EXCEPTION_PC, HOTSPOT_FRAME, HOTSPOT_IN_REGISTER,
    HOTSPOT_METHOD_FROM_FP, HOTSPOT_RETURN, HOTSPOT_RETURN_WORDS, ReturnItem,
};
use super::vm::Vm;
use crate::readings::Items;
use crate::runtime::WalkedFrames;

pub(super) fn read_frames(vm: &Vm, walk: &WalkedFrames<'_>, items: &mut Items) {
    for index in walk.unread() {
        let address = walk.address(index);
        let is_in_code_cache = vm.code.contains(&address);
        // A leaf can have its caller's frame pointer, and so can a stub that has called the JVM's
        // own C++.
        let may_have_callers_pointer =
            index == 0 || (is_in_code_cache && !vm.code.contains(&walk.address(index - 1)));
        if may_have_callers_pointer && is_in_code_cache {
            read_returns(vm, walk, index, items);
        }
        if (may_have_callers_pointer || vm.interpreter.contains(&address))
            && let Some(item) = read_frame(walk, index)
        {
            items.push(item);
        }
    }
}

fn read_frame(walk: &WalkedFrames<'_>, index: usize) -> Option<FrameItem> {
    Some(FrameItem {
        kind: HOTSPOT_FRAME,
        index: index as u16,
        bytecode: walk.word_from_frame_pointer(index, HOTSPOT_BYTECODE_FROM_FP)? as u32,
        method: walk.word_from_frame_pointer(index, HOTSPOT_METHOD_FROM_FP)?,
    })
}

/// Adds what may be the return address of the frame with `index`.
fn read_returns(vm: &Vm, walk: &WalkedFrames<'_>, index: usize, items: &mut Items) {
    let stack_pointer = walk.stack_pointers[index];
    let mut note = |place: u16, word: u64| {
        let address = word & (HOST.code_mask)();
        if vm.code.contains(&address) {
            items.push(ReturnItem {
                kind: HOTSPOT_RETURN,
                place,
                stack_pointer: stack_pointer as u32,
                address,
            });
        }
    };
    for place in 0..HOTSPOT_RETURN_WORDS {
        if let Some(word) = walk.word(stack_pointer.wrapping_add(8 * u64::from(place))) {
            note(place, word);
        }
    }
    if index == 0 {
        note(HOTSPOT_IN_REGISTER, walk.registers[HOTSPOT_EXCEPTION_PC]);
    }
}
