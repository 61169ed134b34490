//! Has glibc's allocator give memory back to the kernel. Left alone, it keeps as much as the
//! largest table took to build, once for each thread. This module has `unsafe` code.
#![allow(unsafe_code)]

/// Gives each large buffer a mapping of its own, which goes back to the kernel when it is freed.
/// Call it first in `main`: it does nothing once a second thread runs.
pub fn configure_allocator() {
    #[cfg(target_env = "gnu")]
    if std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1) {
        // SAFETY: glibc asks only that no other thread allocates meanwhile, and there is none.
        unsafe { nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 512 << 10) };
    }
}

/// Gives back the free pages that lie between those still in use.
pub fn trim_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: any thread may call it at any time.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
