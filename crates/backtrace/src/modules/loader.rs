//! Asks the dynamic linker which library has an address.

use std::arch::asm;
use std::ffi::{c_int, c_void};

use super::image::Image;
use crate::system::{PAGE, is_readable, load, peek};

/// Offsets in `<link.h>`'s `r_debug` and `link_map`, which musl has too.
const FIRST_LINK: u64 = 8;
const LINKER_BASE: u64 = 32;
const BIAS: u64 = 0;
const NAME: u64 = 8;
const NEXT: u64 = 24;
const DT_DEBUG: u64 = 21;
/// A list that is being changed could lead in a circle.
const MAX_LIBRARIES: usize = 1 << 14;

pub(super) struct Library {
    pub(super) image: Image,
    /// The address of its path, as it was given to the dynamic linker.
    pub(super) name: u64,
    pub(super) is_permanent: bool,
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
#[derive(Default)]
struct FoundObject {
    flags: u64,
    start: u64,
    end: u64,
    link: u64,
    rest: [u64; 12],
}

type FindObject = unsafe extern "C" fn(u64, *mut FoundObject) -> c_int;

/// `_dl_find_object`, which glibc has from 2.35 on, and made for unwinders in signal handlers.
fn find_object() -> Option<FindObject> {
    let address: *const c_void;
    // SAFETY: it loads an entry of the global offset table, which is that function or null.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            ".weak _dl_find_object",
            "mov {}, [rip + _dl_find_object@GOTPCREL]",
            out(reg) address,
            options(nostack, pure, readonly, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            ".weak _dl_find_object",
            "adrp {0}, :got:_dl_find_object",
            "ldr {0}, [{0}, :got_lo12:_dl_find_object]",
            out(reg) address,
            options(nostack, pure, readonly, preserves_flags),
        );
        std::mem::transmute::<*const c_void, Option<FindObject>>(address)
    }
}

/// The library that may hold `address`.
pub(super) fn library_at(address: u64, program: &Image) -> Option<Library> {
    let list = debugger_interface(program);
    let mut found = FoundObject::default();
    // SAFETY: it fills in that structure.
    let is_found = find_object().is_some_and(|find| unsafe { find(address, &mut found) } == 0);
    if !is_found {
        // glibc does not know of a library yet while it runs the resolvers of its indirect functions.
        return search_list(address, list?);
    }
    // SAFETY: the library is loaded, and starts with its header.
    unsafe {
        Some(Library {
            image: Image::at(found.start)?,
            name: load(found.link + NAME),
            is_permanent: list.is_some_and(|list| is_permanent(found.link, list)),
        })
    }
}

/// The address of `r_debug`.
fn debugger_interface(program: &Image) -> Option<u64> {
    let dynamic = program.addresses_of(program.header(libc::PT_DYNAMIC)?);
    // SAFETY: the program's dynamic section is mapped.
    let mut entries = dynamic
        .step_by(16)
        .map(|entry| unsafe { load::<[u64; 2]>(entry) });
    let [_, address] = entries.find(|&[tag, _]| tag == DT_DEBUG)?;
    (address != 0).then_some(address)
}

/// Whether the library with the entry `wanted` was loaded with the program. Those come first in the
/// list, with the dynamic linker among them. musl unloads nothing.
fn is_permanent(wanted: u64, list: u64) -> bool {
    if cfg!(target_env = "musl") {
        return true;
    }
    // SAFETY: the entries up to the dynamic linker's are never freed. A static program has none.
    unsafe {
        let linker: u64 = load(list + LINKER_BASE);
        let mut link: u64 = load(list + FIRST_LINK);
        while link != 0 && linker != 0 {
            if link == wanted {
                return true;
            }
            if load::<u64>(link + BIAS) == linker {
                break;
            }
            link = load(link + NEXT);
        }
    }
    false
}

/// Finds the library that starts last below `address`. Another thread may be freeing entries, so each
/// is read with care, and only a library's own header is believed.
fn search_list(address: u64, list: u64) -> Option<Library> {
    let mut nearest: Option<(u64, u64, u64)> = None;
    let mut link = peek(list + FIRST_LINK)?;
    for _ in 0..MAX_LIBRARIES {
        if !is_readable(link, NEXT + 8) {
            break;
        }
        // SAFETY: it has just been found readable.
        let [bias, name, _, next]: [u64; 4] = unsafe { load(link) };
        if bias <= address && nearest.is_none_or(|(start, ..)| start < bias) {
            nearest = Some((bias, name, link));
        }
        link = next;
    }
    let (start, name, link) =
        nearest.filter(|&(start, ..)| start % PAGE == 0 && is_readable(start, 1))?;
    Some(Library {
        // SAFETY: as has just been checked.
        image: unsafe { Image::at(start) }?,
        name,
        is_permanent: is_permanent(link, list),
    })
}
