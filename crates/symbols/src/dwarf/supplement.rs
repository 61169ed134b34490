//! The file in which dwz keeps what several debug files share, most names among it.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{EndianSlice, LittleEndian, Reader};
use unspool_elf::{BuildId, Elf};

use crate::locate::{Files, Locator};

/// A debug file's reference to its supplement.
struct Link {
    path: PathBuf,
    /// The supplement's build id, or the checksum that stands for one.
    id: BuildId,
}

/// The `is_supplementary` field of `.debug_sup`.
#[derive(Clone, Copy)]
enum Role {
    Referrer = 0,
    Supplement = 1,
}

/// The supplement that `file`, found at `path`, refers to. One that is missing or does not match is
/// noted.
pub(super) fn find(path: &Path, file: &Elf, files: &Files, locator: &Locator) -> Option<Elf> {
    let link = gnu_link(file).or_else(|| standard_link(file, Role::Referrer))?;
    let mut mismatched = None;
    for candidate in locator.supplement_paths(files, path, &link.path, &link.id) {
        let Ok(supplement) = Elf::open(&candidate) else {
            continue;
        };
        let checksum = standard_link(&supplement, Role::Supplement).map(|own| own.id);
        if checksum.as_ref().or(supplement.build_id()) == Some(&link.id) {
            return Some(supplement);
        }
        if candidate.file_name() == link.path.file_name() {
            mismatched.get_or_insert(candidate);
        }
    }
    if let Some((_, supplement)) = locator.download_debug_file(&link.id) {
        return Some(supplement);
    }

    let problem = match mismatched {
        Some(candidate) => format!("{} does not match", candidate.display()),
        None => format!("{} is missing", link.path.display()),
    };
    locator.notes.add(
        files.path.display(),
        format_args!("its dwz file {problem}, so some inlined functions are not shown"),
    );
    None
}

/// `.gnu_debugaltlink`: a path, and the supplement's build id.
fn gnu_link(file: &Elf) -> Option<Link> {
    let data = file.section_data(".gnu_debugaltlink").ok()??;
    let (path, id) = split_path(&data)?;
    Some(Link {
        path,
        id: BuildId(id.to_vec()),
    })
}

/// `.debug_sup` (DWARF 5, 7.3.6): a version of two bytes, the file's role, a path, and a checksum
/// that both files state.
fn standard_link(file: &Elf, role: Role) -> Option<Link> {
    let data = file.section_data(".debug_sup").ok()??;
    let after_role = data.get(2..)?.strip_prefix(&[role as u8])?;
    let (path, rest) = split_path(after_role)?;
    let mut rest = EndianSlice::new(rest, LittleEndian);
    let length = rest.read_uleb128().ok()?;
    let checksum = rest.get(..length as usize)?;
    Some(Link {
        path,
        id: BuildId(checksum.to_vec()),
    })
}

/// The NUL-terminated path at the start of `data`, and what follows it.
fn split_path(data: &[u8]) -> Option<(PathBuf, &[u8])> {
    let path = CStr::from_bytes_until_nul(data).ok()?.to_bytes();
    Some((OsStr::from_bytes(path).into(), &data[path.len() + 1..]))
}
