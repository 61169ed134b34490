//! The one address in another thread's control block that the kernel gives without stopping it. This
//! module has `unsafe` code, since `nix` lacks the system call.
#![allow(unsafe_code)]

use nix::libc;

/// The head of the list of robust mutexes that thread `tid` has registered. It needs the right to
/// read the thread's memory.
pub fn robust_list(tid: u32) -> Option<u64> {
    let (mut head, mut size) = (0u64, 0usize);
    // SAFETY: the kernel writes one word through each of the two pointers.
    let result =
        unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut size) };
    (result == 0).then_some(head)
}
