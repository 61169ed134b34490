//! The vDSO: a small library that the kernel maps into every process. It has no file, but every
//! 64-bit process gets the same image, so we read our own. This module has `unsafe` code.
#![allow(unsafe_code)]

use std::path::Path;

use nix::libc;
use unspool_elf::Source;

use crate::procfs;

/// The path that mappings of the vDSO have.
pub const NAME: &str = "[vdso]";

/// A copy of the vDSO's image, if this kernel has one.
pub fn read() -> Option<Source> {
    // SAFETY: the call takes no pointer.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
    let ours = procfs::mappings(Path::new("/proc/self")).ok()?;
    let (mapped, _) = ours
        .iter()
        .find(|(mapped, _)| mapped.addresses.start == start && mapped.path == Path::new(NAME))?;
    let length = mapped.addresses.end.checked_sub(start)? as usize;
    // SAFETY: the kernel keeps these pages mapped, readable and unchanged for as long as we run.
    // `/proc/self/mem` would need no `unsafe`, but a process with file capabilities cannot open it.
    let image = unsafe { std::slice::from_raw_parts(start as *const u8, length) };
    Some(Source::from_bytes(image))
}
