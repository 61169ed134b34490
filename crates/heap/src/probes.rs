//! The two USDT probes. Each is a `nop`, and a note that says where that and its arguments are.

use std::arch::asm;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// The kernel raises this while a probe is attached.
#[used]
#[unsafe(link_section = ".probes")]
static SEMAPHORE: AtomicU16 = AtomicU16::new(0);

#[inline]
pub(crate) fn are_attached() -> bool {
    SEMAPHORE.load(Relaxed) != 0
}

macro_rules! probe {
    ($name:literal, $arguments:literal, $($rest:tt)*) => {
        asm!(
            "2: nop",
            ".pushsection .note.stapsdt, \"\", %note",
            ".balign 4",
            ".4byte 8, 4f - 3f, 3",
            ".asciz \"stapsdt\"",
            "3: .8byte 2b, 0, {semaphore}",
            concat!(".asciz \"otel_memory\", \"", $name, "\", \"", $arguments, "\""),
            "4: .balign 4",
            ".popsection",
            semaphore = sym SEMAPHORE,
            options(nostack, preserves_flags),
            $($rest)*
        )
    };
}

/// The arguments are in the registers of a C call, since some profilers look nowhere else.
#[inline(never)]
pub(crate) fn alloc(address: usize, size: usize, weight: u64) {
    // SAFETY: the one instruction does nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        probe!("alloc", "8@%rdi 8@%rsi 8@%rdx", in("rdi") address, in("rsi") size, in("rdx") weight);
        #[cfg(target_arch = "aarch64")]
        probe!("alloc", "8@x0 8@x1 8@x2", in("x0") address, in("x1") size, in("x2") weight);
    }
}

#[inline(never)]
pub(crate) fn free(address: usize) {
    // SAFETY: the one instruction does nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        probe!("free", "8@%rdi", in("rdi") address);
        #[cfg(target_arch = "aarch64")]
        probe!("free", "8@x0", in("x0") address);
    }
}
