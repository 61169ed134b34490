//! What is needed of the kernel and the processor. All of it is safe in a signal handler.

use std::arch::asm;
use std::ffi::c_int;
use std::{io, ptr};

/// No page is smaller, so what holds for one byte holds for its aligned range of this size.
pub(crate) const PAGE: u64 = 4096;

/// Puts `errno` back when it is dropped. The code that a signal interrupts may be about to read it.
pub(crate) struct SavedErrno(c_int);

impl SavedErrno {
    pub(crate) fn new() -> Self {
        // SAFETY: it points to this thread's `errno`.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for SavedErrno {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

/// Whether all of `start..start + length` can be read. It costs a system call for each page.
pub(crate) fn is_readable(start: u64, length: u64) -> bool {
    const NO_SUCH_REQUEST: c_int = -1;
    const MASK_BYTES: usize = 8;
    let _errno = SavedErrno::new();
    let Some(end) = start.checked_add(length).filter(|_| start >= PAGE) else {
        return false;
    };
    // The kernel copies the mask before it looks at the request, and changes nothing. Unlike a call
    // that is meant for reading memory, this one is allowed in every sandbox.
    (start / PAGE..end.div_ceil(PAGE)).all(|page| {
        // SAFETY: the kernel checks the pointer, and writes nothing.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                NO_SUCH_REQUEST,
                page * PAGE,
                0usize,
                MASK_BYTES,
            )
        };
        io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
    })
}

/// The value at `address`.
///
/// # Safety
///
/// Its bytes can be read, and any bytes make a `T`.
#[inline(always)]
pub(crate) unsafe fn load<T: Copy>(address: u64) -> T {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned<T>(T);
    // It is volatile because a damaged stack can point anywhere, to our own variables too.
    // SAFETY: the caller says so.
    unsafe {
        ptr::with_exposed_provenance::<Unaligned<T>>(address as usize)
            .read_volatile()
            .0
    }
}

/// The word at `address`, if that can be read.
pub(crate) fn peek(address: u64) -> Option<u64> {
    // SAFETY: it has just been found readable.
    is_readable(address, 8).then(|| unsafe { load(address) })
}

/// An entry of the auxiliary vector, or 0.
pub(crate) fn auxiliary(kind: libc::c_ulong) -> u64 {
    let _errno = SavedErrno::new();
    // SAFETY: it only reads what the kernel has passed.
    unsafe { libc::getauxval(kind) }
}

/// The address of the calling thread's control block.
#[inline(always)]
pub(crate) fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: both ABIs give it this way.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}

pub(crate) fn thread_id() -> c_int {
    // SAFETY: it takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as c_int }
}

/// New zeroed memory, which takes no room until it is written.
pub fn map_memory(size: usize) -> io::Result<*mut u8> {
    map(size, libc::MAP_PRIVATE)
}

/// The same, but a child that is forked later shares it.
pub(crate) fn map_shared_memory(size: usize) -> io::Result<*mut u8> {
    map(size, libc::MAP_SHARED)
}

fn map(size: usize, sharing: c_int) -> io::Result<*mut u8> {
    let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: it replaces no mapping.
    match unsafe { libc::mmap(ptr::null_mut(), size, rights, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start.cast()),
    }
}
