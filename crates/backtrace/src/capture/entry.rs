//! Where a capture begins: with the registers of the function that has asked for it.

use std::arch::naked_asm;
use std::ffi::c_int;

use unspool_unwind::{Frame, HOST, RuntimeAddress, ShadowStack};

use super::careful::{Start, go_on};
use super::quick::{Position, Unloadable, run};
use super::shadow;
use super::stack::Stack;

/// Stores the return addresses of the calling thread, innermost first, and says how many. The first
/// is in the caller. One that follows a signal's trampoline is that of the interrupted instruction.
///
/// It takes no lock and allocates nothing, so it is safe in a signal handler and in an allocator. A
/// trace ends early where the stack is damaged, or where code has no unwind information, unless the
/// thread has a shadow stack.
#[inline(always)]
pub fn capture_into(addresses: &mut [usize]) -> usize {
    let size = addresses.len().min(c_int::MAX as usize) as c_int;
    // SAFETY: the slice has room for so many.
    let count = unsafe { capture(addresses.as_mut_ptr(), size) };
    // A tail call would take the caller's frame away.
    std::hint::black_box(count) as usize
}

/// As `backtrace(3)`.
///
/// # Safety
///
/// `addresses` has room for `size` of them.
#[unsafe(naked)]
pub unsafe extern "C" fn capture(addresses: *mut usize, size: c_int) -> c_int {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "mov rdx, [rsp]",
        "lea rcx, [rsp + 8]",
        "mov r8, rbp",
        "mov r9, rbx",
        "jmp {}",
        ".cfi_endproc",
        sym capture_from,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "hint #34",
        "mov x2, x30",
        "mov x3, sp",
        "mov x4, x29",
        "mov x5, xzr",
        "b {}",
        ".cfi_endproc",
        sym capture_from,
    );
}

unsafe extern "C" fn capture_from(
    addresses: *mut usize,
    size: c_int,
    pc: u64,
    sp: u64,
    fp: u64,
    extra: u64,
) -> c_int {
    if size <= 0 {
        return 0;
    }
    // SAFETY: the caller of `capture` says so.
    let out = unsafe { std::slice::from_raw_parts_mut(addresses, size as usize) };
    // `capture` has jumped here, so the innermost entry is `pc`.
    let shadow = shadow::current();
    if let Some(count) = shadow.and_then(|list| shadow::copy(list, out)) {
        return count as c_int;
    }
    let first = Position { pc, sp, fp };
    let mut position = first;
    let mut stack = Stack::around(sp);
    let (count, has_ended) = run(&mut position, &mut stack, &Unloadable::NONE, out);
    if has_ended {
        return count as c_int;
    }
    finish(first, extra, shadow, position, out, count) as c_int
}

/// It is apart, so that a capture with every rule in the cache needs little stack.
#[cold]
#[inline(never)]
fn finish(
    first: Position,
    extra: u64,
    shadow: Option<ShadowStack>,
    reached: Position,
    out: &mut [usize],
    count: usize,
) -> usize {
    let mut registers = first.registers();
    if !HOST.has_link_register {
        registers.values[usize::from(HOST.extra.0)] = extra;
        registers.known |= 1 << HOST.extra.0;
    }
    let start = Start {
        frame: Frame::returning_to(RuntimeAddress(first.pc)),
        registers,
        is_failed_jump: false,
        shadow,
    };
    go_on(&start, reached, out, count).count
}
