//! The vDSO has no file, but the kernel maps one image into every 64-bit process, ours included.
#![allow(unsafe_code)]

use std::path::Path;

use unspool_elf::Source;

use crate::procfs;

pub const NAME: &str = "[vdso]";

pub fn read() -> Option<Source> {
    let ours = procfs::mappings(Path::new("/proc/self")).ok()?;
    let addresses = ours
        .into_iter()
        .find(|(mapped, _)| mapped.path == Path::new(NAME))?
        .0
        .addresses;
    // SAFETY: the kernel keeps these pages mapped, readable and unchanged for as long as we run.
    // `/proc/self/mem` would need no `unsafe`, but a process with file capabilities cannot open it.
    let image = unsafe {
        std::slice::from_raw_parts(
            addresses.start as *const u8,
            (addresses.end - addresses.start) as usize,
        )
    };
    Some(Source::from_bytes(image))
}
