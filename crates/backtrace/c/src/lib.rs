//! The functions of `include/unspool.h`, which documents them.
#![allow(unsafe_code, reason = "this is an interface for C")]

mod allocator;
mod threads;

use std::arch::naked_asm;
use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;

use unspool_backtrace::{Backtrace, internal};

fn status_of(outcome: io::Result<()>) -> c_int {
    let Err(error) = outcome else { return 0 };
    // SAFETY: it points to this thread's `errno`.
    unsafe { *libc::__errno_location() = error.raw_os_error().unwrap_or(libc::ENOEXEC) };
    -1
}

/// See `unspool.h`.
#[unsafe(no_mangle)]
pub extern "C" fn unspool_install_crash_handler() -> c_int {
    threads::give_alternate_stacks();
    status_of(internal::install_signal_handlers())
}

/// See `unspool.h`.
#[unsafe(no_mangle)]
pub extern "C" fn unspool_prepare() -> c_int {
    status_of(unspool_backtrace::prepare())
}

/// See `unspool.h`. It jumps, so that it is no frame of the trace.
///
/// # Safety
///
/// `addresses` has room for `size` of them.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn unspool_backtrace(addresses: *mut usize, size: c_int) -> c_int {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(".cfi_startproc", "endbr64", "jmp {}", ".cfi_endproc", sym internal::capture);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(".cfi_startproc", "hint #34", "b {}", ".cfi_endproc", sym internal::capture);
}

/// See `unspool.h`.
///
/// # Safety
///
/// `addresses` points to `count` of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unspool_print(addresses: *const usize, count: c_int, fd: c_int) {
    if count <= 0 || fd < 0 {
        return;
    }
    // SAFETY: the caller says so.
    let addresses = unsafe { std::slice::from_raw_parts(addresses, count as usize) };
    let text = Backtrace::from_addresses(addresses).to_string();
    // SAFETY: the descriptor stays the caller's, since this is never dropped.
    let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
    let _ = file.write_all(text.as_bytes());
}

/// The dynamic linker calls this when it has loaded the library.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // SAFETY: the name ends with a null byte, and so does a value that is not null.
    let is_wanted = unsafe {
        let value = libc::getenv(c"UNSPOOL_CRASH_HANDLER".as_ptr());
        !value.is_null() && CStr::from_ptr(value) == c"1"
    };
    if is_wanted {
        unspool_install_crash_handler();
    }
}
