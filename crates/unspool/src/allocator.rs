//! Has glibc's allocator give large buffers back. Left alone, it keeps as much as the largest table
//! took to build, once for each thread.
#![allow(unsafe_code)]

pub(crate) fn configure() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a parameter, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10)
    };
}

/// Gives back what has been freed among what has not.
pub(crate) fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: any thread may call it at any time.
    unsafe {
        libc::malloc_trim(0)
    };
}
