//! Wraps `pthread_create`. A thread whose stack has overflowed can run a signal handler only on
//! another stack, and only the thread itself can set that up.

use std::arch::{asm, naked_asm};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use libc::{pthread_attr_t, pthread_key_t, pthread_t};
use unspool_backtrace::internal::AlternateStack;

/// A thread's function. Its type is all one to us, since we only jump to it.
type Routine = *const c_void;
type Create =
    unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int;

/// It is returned in two registers.
#[repr(C)]
struct Start {
    routine: Routine,
    argument: *mut c_void,
}

/// The key whose destructor frees a thread's alternate stack, from when the handler is installed.
static KEY: OnceLock<pthread_key_t> = OnceLock::new();

/// Has every thread that starts from now on set up an alternate stack.
pub(crate) fn give_alternate_stacks() {
    unsafe extern "C" fn free(stack: *mut c_void) {
        // SAFETY: `prepare_thread` has made it so, on this thread.
        drop(unsafe { Box::from_raw(stack.cast::<AlternateStack>()) });
    }
    let mut key = 0;
    // SAFETY: both pointers are valid.
    if KEY.get().is_none() && unsafe { libc::pthread_key_create(&mut key, Some(free)) } == 0 {
        let _ = KEY.set(key);
    }
}

/// The C library's, with an alternate stack for the thread once the crash handler is installed.
///
/// # Safety
///
/// As for that.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    let Some(create) = real_create() else {
        return libc::ENOSYS;
    };
    // SAFETY: the caller's arguments are passed on. `begin` takes the box, unless no thread starts.
    unsafe {
        if KEY.get().is_none() {
            return create(thread, attributes, routine, argument);
        }
        let start = Box::into_raw(Box::new(Start { routine, argument }));
        let error = create(thread, attributes, begin as Routine, start.cast());
        if error != 0 {
            drop(Box::from_raw(start));
        }
        error
    }
}

fn real_create() -> Option<Create> {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let mut found = statically_linked_create();
    if found.is_null() {
        found = NEXT.load(Relaxed);
    }
    if found.is_null() {
        // SAFETY: the name ends with a null byte.
        found = unsafe { libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr()) };
        NEXT.store(found, Relaxed);
    }
    // SAFETY: it is null, or a function of that type.
    unsafe { std::mem::transmute::<*mut c_void, Option<Create>>(found) }
}

/// In a static program our function has displaced the C library's, which glibc and musl also call
/// `__pthread_create`. Mentioning `thrd_create` has the linker include it. Elsewhere this is null.
fn statically_linked_create() -> *mut c_void {
    let address;
    // SAFETY: it only loads two entries of the global offset table.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            ".weak __pthread_create",
            "mov {0}, [rip + thrd_create@GOTPCREL]",
            "mov {0}, [rip + __pthread_create@GOTPCREL]",
            out(reg) address,
            options(nostack, pure, readonly),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            ".weak __pthread_create",
            "adrp {0}, :got:thrd_create",
            "adrp {0}, :got:__pthread_create",
            "ldr {0}, [{0}, :got_lo12:__pthread_create]",
            out(reg) address,
            options(nostack, pure, readonly),
        );
    }
    address
}

unsafe extern "C" fn prepare_thread(start: *mut Start) -> Start {
    if let (Some(&key), Ok(Some(stack))) = (KEY.get(), AlternateStack::install()) {
        // SAFETY: the key exists. If this fails, the stack is only never freed.
        unsafe { libc::pthread_setspecific(key, Box::into_raw(Box::new(stack)).cast()) };
    }
    // SAFETY: `pthread_create` has made it so, for this thread.
    *unsafe { Box::from_raw(start) }
}

/// Jumps to the thread's function, so that its stack has no frame of ours to be shown or unwound.
#[unsafe(naked)]
unsafe extern "C" fn begin(start: *mut Start) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {}",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "mov rdi, rdx",
        "jmp rax",
        ".cfi_endproc",
        sym prepare_thread,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "hint #34",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_adjust_cfa_offset 16",
        ".cfi_offset x30, -8",
        "bl {}",
        "ldp x29, x30, [sp], #16",
        ".cfi_adjust_cfa_offset -16",
        ".cfi_restore x30",
        "mov x16, x0",
        "mov x0, x1",
        "br x16",
        ".cfi_endproc",
        sym prepare_thread,
    );
}
