//! What to tell the user of a Go binary whose layout is not one that we know.

use super::bytes::u64_at;
use super::locate;
use super::table::FunctionTable;
use crate::{Elf, VirtualAddress};

const KNOWN_RELEASES: &str = "64-bit Go 1.18 to 1.27";

/// `.go.buildinfo` starts with a header of 32 bytes, as Go's `debug/buildinfo` package describes
/// it.
const MAGIC: &[u8] = b"\xff Go buildinf:";
const FLAGS: usize = 15;
const VERSION_POINTER: usize = 16;
const HEADER_BYTES: usize = 32;
const FLAG_VERSION_FOLLOWS: u8 = 2;
/// A length up to this is one byte long.
const MAX_VERSION_BYTES: u64 = 127;

/// If Go built `file` and its function table is not understood, or only in part, says what that
/// costs. `table` is what [`FunctionTable::read`] gave.
pub fn not_understood(file: &Elf, table: Option<&FunctionTable>) -> Option<String> {
    let cost = match table {
        Some(table) if table.has_inlining() => return None,
        Some(_) => "inlined functions are shown only if it has DWARF",
        None if locate::is_go(file) => {
            "stacks may be cut, and names come only from its symbols and DWARF"
        }
        None => return None,
    };
    let release = version(file).unwrap_or_else(|| "this Go release".into());
    Some(format!(
        "the function table of {release} is not understood, so {cost}; unspool knows {KNOWN_RELEASES}"
    ))
}

/// 27 for a file that Go 1.27.3 has built.
pub fn minor_release(file: &Elf) -> Option<u32> {
    let version = version(file)?;
    let (_, rest) = version.split_once("go1.")?;
    rest.split(|letter: char| !letter.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// Such as `go1.27.3`.
fn version(file: &Elf) -> Option<String> {
    let section = file.section(".go.buildinfo")?;
    let info = file
        .read_up_to(section.address, HEADER_BYTES as u64 + 1 + MAX_VERSION_BYTES)
        .ok()?;
    if !info.starts_with(MAGIC) {
        return None;
    }
    let text = if info.get(FLAGS)? & FLAG_VERSION_FOLLOWS != 0 {
        let (&length, rest) = info.get(HEADER_BYTES..)?.split_first()?;
        rest.get(..usize::from(length))?.to_vec()
    } else {
        // Before Go 1.18 the header points to a string: an address and a length.
        let pointer = VirtualAddress(u64_at(&info, VERSION_POINTER)?);
        let string = file.read_up_to(pointer, 16).ok()?;
        let address = VirtualAddress(u64_at(&string, 0)?);
        let length = u64_at(&string, 8)?.min(MAX_VERSION_BYTES);
        file.read_up_to(address, length).ok()?
    };
    String::from_utf8(text)
        .ok()
        .filter(|text| text.contains("go"))
}
