//! The thread pointer. This module has `unsafe` code.
#![allow(unsafe_code)]

use std::arch::asm;

/// The register that points to the calling thread's thread-local storage.
pub(crate) fn pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI has the first word that the register points to hold its own address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly));
    }
    // SAFETY: any program may read that register.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem));
    }
    pointer
}
