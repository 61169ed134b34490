//! What has been found for one recorded file.

use std::path::{Path, PathBuf};

use unspool_elf::{DebugSearch, Elf};

/// The binary, its debug file, or both.
pub(crate) struct Files {
    /// The path that its process knew.
    pub(crate) path: PathBuf,
    pub(crate) binary: Option<Elf>,
    pub(crate) debug: Option<(PathBuf, Elf)>,
    /// Where the binary was found, if that is elsewhere.
    pub(super) copy: Option<PathBuf>,
    pub(super) search: DebugSearch,
}

impl Files {
    /// The file that has DWARF.
    pub(crate) fn with_dwarf(&self) -> Option<(&Path, &Elf)> {
        if let Some(binary) = &self.binary
            && has_dwarf(binary)
        {
            return Some((self.copy.as_deref().unwrap_or(&self.path), binary));
        }
        match &self.debug {
            Some((path, debug)) if has_dwarf(debug) => Some((path, debug)),
            _ => None,
        }
    }
}

pub(super) fn has_dwarf(file: &Elf) -> bool {
    file.section(".debug_info").is_some()
}
