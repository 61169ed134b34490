//! Changes the user and groups of one thread. This module has `unsafe` code: `nix` goes through
//! the C library, which changes those of every thread.
#![allow(unsafe_code)]

use std::io;

use nix::errno::Errno;
use nix::libc;

/// Gives the calling thread this user, group and supplementary groups, for good. After an error
/// it may have some of them, and should end.
pub fn set_credentials(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    // The user comes last, since the right to change groups goes with root.
    // SAFETY: the call only reads, and no more ids than `groups` holds.
    Errno::result(unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) })?;
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_setresgid, gid, gid, gid) })?;
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_setresuid, uid, uid, uid) })?;
    Ok(())
}
