//! An index of the ELF files in the user's debug folders, whatever their names.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use unspool_elf::{BuildId, Elf, SegmentKind, VirtualAddress};

use crate::notes::Notes;

/// For each folder. The walk is breadth first, so the limit costs the deepest files.
const MAX_ENTRIES: usize = 100_000;

pub(super) struct Index {
    entries: Vec<Entry>,
}

struct Entry {
    path: PathBuf,
    build_id: Option<BuildId>,
    entry_point: VirtualAddress,
    code: Vec<Range<u64>>,
    is_package: bool,
    is_supplement: bool,
}

impl Entry {
    fn read(path: PathBuf) -> Option<Self> {
        let file = Elf::open(&path).ok()?;
        Some(Self {
            path,
            build_id: file.build_id().cloned(),
            entry_point: file.entry(),
            code: file
                .segments(SegmentKind::Code)
                .map(|segment| segment.addresses())
                .collect(),
            is_package: file.section(".debug_cu_index").is_some(),
            is_supplement: file.section(".debug_sup").is_some() && file.loads().next().is_none(),
        })
    }
}

impl Index {
    pub(super) fn scan(folders: &[PathBuf], notes: &Notes) -> Self {
        let mut index = Self {
            entries: Vec::new(),
        };
        for folder in folders {
            index.add_tree(folder, notes);
        }
        index
    }

    fn add_tree(&mut self, top: &Path, notes: &Notes) {
        let mut queue = VecDeque::from([top.to_owned()]);
        let mut entries_left = MAX_ENTRIES;
        while entries_left > 0
            && let Some(folder) = queue.pop_front()
        {
            let mut children: Vec<_> = match folder.read_dir() {
                Ok(children) => children.take(entries_left).flatten().collect(),
                Err(error) if folder == top => {
                    let problem = format!("cannot read this debug folder: {error}");
                    notes.add(top.display(), problem);
                    return;
                }
                Err(_) => continue,
            };
            entries_left -= children.len();
            children.sort_by_cached_key(|child| child.file_name());
            for child in children {
                // The files in there are found by their paths, with no index.
                if child.file_name() == ".build-id" {
                    continue;
                }
                // A link to a folder is not followed, since it may lead in a circle.
                if child.file_type().is_ok_and(|kind| kind.is_dir()) {
                    queue.push_back(child.path());
                } else if let Some(entry) = Entry::read(child.path()) {
                    self.entries.push(entry);
                }
            }
        }
        if entries_left == 0 {
            let problem = format!("only its first {MAX_ENTRIES} files were searched");
            notes.add(top.display(), problem);
        }
    }

    pub(super) fn with_build_id(&self, id: &BuildId) -> Vec<PathBuf> {
        self.paths(|entry| entry.build_id.as_ref() == Some(id))
    }

    pub(super) fn with_name(&self, name: &OsStr) -> Vec<PathBuf> {
        self.paths(|entry| entry.path.file_name() == Some(name))
    }

    /// Files without a build id that have this segment of code.
    pub(super) fn with_segment(&self, addresses: &Range<u64>) -> Vec<PathBuf> {
        self.paths(|entry| entry.build_id.is_none() && entry.code.contains(addresses))
    }

    /// Files without a build id that start here, as a binary and its debug file both do.
    pub(super) fn with_entry_point(&self, address: VirtualAddress) -> Vec<PathBuf> {
        self.paths(|entry| {
            entry.build_id.is_none() && !entry.code.is_empty() && entry.entry_point == address
        })
    }

    pub(super) fn packages(&self) -> Vec<PathBuf> {
        self.paths(|entry| entry.is_package)
    }

    /// dwz files of the DWARF 5 kind, which have no build id.
    pub(super) fn supplements(&self) -> Vec<PathBuf> {
        self.paths(|entry| entry.is_supplement)
    }

    fn paths(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<PathBuf> {
        self.entries
            .iter()
            .filter(|entry| wanted(entry))
            .map(|entry| entry.path.clone())
            .collect()
    }
}
