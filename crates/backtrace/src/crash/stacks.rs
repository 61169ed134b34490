//! The stacks that the handler runs on. It starts on a small one that each thread has, since the
//! thread's own may have overflowed, and goes on to a large one that they all share.

use std::arch::naked_asm;
use std::ffi::c_void;
use std::{io, ptr};

use crate::system::map_memory;

/// Room for the kernel's frame with the largest vector registers, and for a handler that we chain to.
const ALTERNATE_BYTES: usize = 256 << 10;
/// As large as the largest page.
const GUARD_BYTES: usize = 64 << 10;

/// A stack with an inaccessible part below it. It gives the lowest address that can be used.
pub(super) fn map_stack(size: usize) -> io::Result<*mut u8> {
    let start = map_memory(GUARD_BYTES + size)?;
    // SAFETY: all that is within the new mapping.
    unsafe {
        libc::mprotect(start.cast(), GUARD_BYTES, libc::PROT_NONE);
        Ok(start.add(GUARD_BYTES))
    }
}

/// The alternate signal stack of one thread, which must also be the one to drop it.
pub struct AlternateStack(*mut u8);

fn exchange(new: Option<&libc::stack_t>) -> io::Result<libc::stack_t> {
    let mut old = libc::stack_t {
        ss_sp: ptr::null_mut(),
        ss_flags: 0,
        ss_size: 0,
    };
    // SAFETY: callers give memory that stays mapped for as long as it is in use.
    match unsafe { libc::sigaltstack(new.map_or(ptr::null(), ptr::from_ref), &mut old) } {
        0 => Ok(old),
        _ => Err(io::Error::last_os_error()),
    }
}

impl AlternateStack {
    /// Gives the calling thread one, unless it has one.
    pub fn install() -> io::Result<Option<Self>> {
        if exchange(None)?.ss_flags & libc::SS_DISABLE == 0 {
            return Ok(None);
        }
        let stack = Self(map_stack(ALTERNATE_BYTES)?);
        exchange(Some(&libc::stack_t {
            ss_sp: stack.0.cast(),
            ss_flags: 0,
            ss_size: ALTERNATE_BYTES,
        }))?;
        Ok(Some(stack))
    }
}

impl Drop for AlternateStack {
    fn drop(&mut self) {
        let Ok(mut current) = exchange(None) else {
            return;
        };
        current.ss_flags = libc::SS_DISABLE;
        // That fails if the thread is exiting from a handler, and so still runs on it.
        if current.ss_sp != self.0.cast() || exchange(Some(&current)).is_ok() {
            // SAFETY: it is the mapping of `map_stack`, and is not in use.
            unsafe {
                libc::munmap(
                    self.0.sub(GUARD_BYTES).cast(),
                    GUARD_BYTES + ALTERNATE_BYTES,
                )
            };
        }
    }
}

/// Runs `work` on the stack that ends at `top`.
///
/// # Safety
///
/// Nothing else uses that stack meanwhile. Signals are blocked: the kernel would take the thread to have
/// left its alternate stack, and overwrite that.
pub(super) unsafe fn run_on(top: *mut u8, mut work: &mut dyn FnMut()) {
    unsafe extern "C" fn call(work: *mut c_void) {
        // SAFETY: it is the pointer that is passed below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    // SAFETY: the caller says so.
    unsafe { switch((&raw mut work).cast(), call, top) }
}

#[unsafe(naked)]
unsafe extern "C" fn switch(
    argument: *mut c_void,
    function: unsafe extern "C" fn(*mut c_void),
    top: *mut u8,
) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    );
}
