//! The file in which dwz keeps what several debug files share, most names among it.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{EndianSlice, LittleEndian, Reader};
use unspool_elf::{BuildId, Elf};

use crate::locate::{Files, Locator};

/// The supplement that `file`, found at `path`, refers to. One that is missing or does not match is
/// noted.
pub(super) fn find(path: &Path, file: &Elf, files: &Files, locator: &Locator) -> Option<Elf> {
    let (stated, id) = gnu_link(file).or_else(|| standard_link(file, false))?;
    let mut wrong = None;
    let found = locator
        .supplement_paths(files, path, &stated, &id)
        .find_map(|candidate| {
            let supplement = Elf::open(&candidate).ok()?;
            let own_id = standard_link(&supplement, true).map(|(_, checksum)| checksum);
            let matches = own_id.as_ref().or(supplement.build_id()) == Some(&id);
            if !matches && candidate.file_name() == stated.file_name() {
                wrong.get_or_insert(candidate);
            }
            matches.then_some(supplement)
        });
    let found = found.or_else(|| Some(locator.download_debug_file(&id)?.1));
    if found.is_none() {
        let (name, state) = wrong.map_or((stated, "is missing"), |wrong| (wrong, "does not match"));
        let problem = format!(
            "its dwz file {} {state}, so some inlined functions are not shown",
            name.display()
        );
        locator.notes.add(files.path.display(), problem);
    }
    found
}

/// `.gnu_debugaltlink`: a path, and the supplement's build id.
fn gnu_link(file: &Elf) -> Option<(PathBuf, BuildId)> {
    let data = file.section_data(".gnu_debugaltlink").ok()??;
    let (path, id) = split_path(&data)?;
    Some((path, BuildId(id.to_vec())))
}

/// `.debug_sup` (DWARF 5, 7.3.6): a version, which side this is, a path, and a checksum that both
/// sides state.
fn standard_link(file: &Elf, is_supplement: bool) -> Option<(PathBuf, BuildId)> {
    let data = file.section_data(".debug_sup").ok()??;
    let (path, rest) = split_path(data.get(2..)?.strip_prefix(&[u8::from(is_supplement)])?)?;
    let mut rest = EndianSlice::new(rest, LittleEndian);
    let length = rest.read_uleb128().ok()?;
    Some((path, BuildId(rest.get(..length as usize)?.to_vec())))
}

fn split_path(data: &[u8]) -> Option<(PathBuf, &[u8])> {
    let path = CStr::from_bytes_until_nul(data).ok()?.to_bytes();
    Some((OsStr::from_bytes(path).into(), &data[path.len() + 1..]))
}
