//! Finds a file's separate debug file on this machine, in the places that GDB's manual gives under
//! "Debugging Information in Separate Files".

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::{BuildId, Elf, FileOffset};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// Where to look for separate debug files.
#[derive(Clone, Debug, Default)]
pub struct DebugSearch {
    /// Folders laid out like `/usr/lib/debug`, searched before it.
    pub folders: Vec<PathBuf>,
    /// The root directory of the process that mapped the file, such as `/proc/PID/root`. It takes
    /// the place of ours, except for debug folders.
    pub root: Option<PathBuf>,
}

impl DebugSearch {
    /// The debug file of `file`, which its process knows as `path`, proven by
    /// [`Elf::is_described_by`].
    pub fn find(&self, file: &Elf, path: &Path) -> Option<(PathBuf, Elf)> {
        for candidate in self.candidates(file, path) {
            if let Ok(debug) = Elf::open(&candidate)
                && debug.adds_to(file)
                && file.is_described_by(&debug)
            {
                return Some((candidate, debug));
            }
        }
        None
    }

    /// Every path where the debug file of `file` may be, in the order of search.
    pub fn candidates(&self, file: &Elf, path: &Path) -> Vec<PathBuf> {
        let mut candidates = Vec::new();
        // A link says more than a build id, which two files may share.
        if let (Some((name, _)), Some(parent)) = (file.debug_link(), path.parent()) {
            let parent = parent.strip_prefix("/").unwrap_or(parent);
            let beside = self.reach(parent);
            candidates.push(beside.join(&name));
            candidates.push(beside.join(".debug").join(&name));
            for folder in self.debug_folders() {
                candidates.push(folder.join(parent).join(&name));
                candidates.push(folder.join(&name));
            }
        }
        if let Some(id) = file.build_id() {
            candidates.extend(self.build_id_paths(id, ".debug"));
        }
        candidates
    }

    /// Every `.build-id/xx/yyyy` path, with `suffix` appended, where a file with this id may be.
    pub fn build_id_paths(&self, id: &BuildId, suffix: &str) -> Vec<PathBuf> {
        let id = id.to_string();
        let Some((head, tail)) = id.split_at_checked(2) else {
            return Vec::new();
        };
        self.debug_folders()
            .iter()
            .map(|folder| folder.join(format!(".build-id/{head}/{tail}{suffix}")))
            .collect()
    }

    /// `path`, as the file's process knows it, in the form that leads us there.
    pub fn reach(&self, path: &Path) -> PathBuf {
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Whether a path that was taken from the file may be read. The file of a process with a root
    /// directory of its own must not lead us to any of ours but debug files.
    pub fn allows(&self, path: &Path) -> bool {
        if self.root.as_ref().is_none_or(|root| path.starts_with(root)) {
            return true;
        }
        let is_downward = path.components().all(|part| part != Component::ParentDir);
        is_downward
            && self
                .debug_folders()
                .iter()
                .any(|folder| path.starts_with(folder))
    }

    /// The user's folders, then the process's system folder, then ours.
    fn debug_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.folders.clone();
        if self.root.is_some() {
            folders.push(self.reach(Path::new(SYSTEM_FOLDER)));
        }
        folders.push(SYSTEM_FOLDER.into());
        folders
    }
}

impl Elf {
    /// The file name and CRC-32 in `.gnu_debuglink`. Directories in the name are dropped.
    pub fn debug_link(&self) -> Option<(PathBuf, u32)> {
        let data = self.section_data(".gnu_debuglink").ok()??;
        let length = data.iter().position(|&byte| byte == 0)?;
        let name = Path::new(OsStr::from_bytes(&data[..length])).file_name()?;
        let crc = data
            .get((length + 1).next_multiple_of(4)..)?
            .first_chunk()?;
        Some((name.into(), u32::from_le_bytes(*crc)))
    }

    /// Whether the instructions are here. A separate debug file has only their section headers.
    pub fn has_code(&self) -> bool {
        self.sections().is_empty()
            || self
                .sections()
                .iter()
                .any(|section| section.is_code() && section.has_contents())
    }

    /// Whether this has symbols or debug information that `file` lacks. A link may carry the file's
    /// own name, and so find the file itself.
    pub fn adds_to(&self, file: &Elf) -> bool {
        let adds = |name: &&str| self.section(name).is_some() && file.section(name).is_none();
        [".debug_info", ".debug_frame", ".symtab"].iter().any(adds)
    }

    /// Whether `debug` is this file's debug file or its unstripped twin. Two builds may share a
    /// build id, so the code decides where both have it, and its place and size must agree where
    /// they do not.
    pub fn is_described_by(&self, debug: &Elf) -> bool {
        if let (Some(ours), Some(theirs)) = (text_addresses(self), text_addresses(debug))
            && ours != theirs
        {
            return false;
        }
        let build_ids = self.build_id().zip(debug.build_id());
        if build_ids.is_some_and(|(ours, theirs)| ours != theirs) {
            return false;
        }
        if debug.has_code() {
            let hashes = self.code_hash().ok().zip(debug.code_hash().ok());
            return hashes.is_some_and(|(ours, theirs)| ours == theirs);
        }
        build_ids.is_some() || self.links_to(debug)
    }

    /// Whether `debug` has the checksum that this file's debug link states. This reads all of
    /// `debug`.
    pub fn links_to(&self, debug: &Elf) -> bool {
        self.debug_link()
            .is_some_and(|(_, crc)| checksum(debug) == Some(crc))
    }
}

/// A separate debug file has the header of `.text` without its contents.
fn text_addresses(file: &Elf) -> Option<Range<u64>> {
    let text = file
        .sections()
        .iter()
        .find(|section| section.name == ".text")?;
    Some(text.addresses())
}

fn checksum(file: &Elf) -> Option<u32> {
    let source = file.source();
    let mut hasher = crc32fast::Hasher::new();
    source
        .stream(FileOffset(0), source.size(), |bytes| hasher.update(bytes))
        .ok()?;
    Some(hasher.finalize())
}
