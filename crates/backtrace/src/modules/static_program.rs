//! Finds the `.eh_frame` of a program that has no `.eh_frame_hdr`, as `gcc -static` leaves it. Only the
//! section headers in its file say where that is.

use std::fs::File;
use std::ops::Range;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use object::elf::{FileHeader64, SectionHeader64};
use object::{LittleEndian as LE, Pod};

const NAME: &[u8; 10] = b".eh_frame\0";

/// The answer. Threads that look at the same time store the same.
static START: AtomicU64 = AtomicU64::new(0);
static END: AtomicU64 = AtomicU64::new(0);

/// The addresses that the linker gave it.
pub(super) fn eh_frame() -> Option<Range<u64>> {
    if END.load(Acquire) == 0 {
        let found = search()?;
        START.store(found.start, Relaxed);
        END.store(found.end, Release);
    }
    Some(START.load(Relaxed)..END.load(Relaxed))
}

fn read<T: Pod>(file: &File, offset: u64) -> Option<T> {
    let mut buffer = [0; 64];
    let bytes = buffer.get_mut(..size_of::<T>())?;
    file.read_exact_at(bytes, offset).ok()?;
    Some(*object::from_bytes(bytes).ok()?.0)
}

fn search() -> Option<Range<u64>> {
    // SAFETY: the path ends with a null byte, and the new descriptor is ours.
    let file = unsafe {
        match libc::open(c"/proc/self/exe".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC) {
            -1 => return None,
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    let header: FileHeader64<LE> = read(&file, 0)?;
    let section = |index: u16| {
        let offset = u64::from(index) * size_of::<SectionHeader64<LE>>() as u64;
        read::<SectionHeader64<LE>>(&file, header.e_shoff.get(LE).checked_add(offset)?)
    };
    let names = section(header.e_shstrndx.get(LE).0)?.sh_offset.get(LE);
    for index in 0..header.e_shnum.get(LE) {
        let section = section(index)?;
        let name = names.checked_add(section.sh_name.get(LE).into())?;
        if read::<[u8; 10]>(&file, name).as_ref() == Some(NAME) {
            let start = section.sh_addr.get(LE);
            return Some(start..start.checked_add(section.sh_size.get(LE))?);
        }
    }
    None
}
