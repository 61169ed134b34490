//! The files that a `perf.data` names, and where each process had them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_elf::{BuildId, Elf, FileOffset, SegmentKind};
use unspool_linux::vdso;
use unspool_profile::Mapping;
use unspool_unwind_build::{Table, compile};

/// A file as perf knew it.
pub(super) struct CodeFile {
    path: String,
    build_id: Option<String>,
    opened: OnceCell<Option<Opened>>,
}

pub(super) struct Opened {
    pub(super) elf: Elf,
    pub(super) table: Table,
    code_hash: Option<u64>,
}

impl CodeFile {
    pub(super) fn is_anonymous(&self) -> bool {
        !self.path.starts_with('/') && self.path != "[vdso]"
            || self.path.starts_with("//anon")
            || self.path.starts_with("/memfd:")
            || self.path.starts_with("/dev/zero")
    }

    /// `None` unless this machine has the very file.
    pub(super) fn open(&self) -> Option<&Opened> {
        let open = || {
            let elf = self.find()?;
            Some(Opened {
                table: compile(&elf, None).ok()?.table,
                code_hash: elf.code_hash().ok().filter(|_| self.build_id.is_none()),
                elf,
            })
        };
        self.opened.get_or_init(open).as_ref()
    }

    fn find(&self) -> Option<Elf> {
        let is_the_build = |elf: &Elf| {
            let own = elf.build_id().map(BuildId::to_string).unwrap_or_default();
            // perf pads a short id with zeros.
            let wanted = self.build_id.as_deref().unwrap_or(&own);
            wanted
                .strip_prefix(&own)
                .is_some_and(|rest| rest.bytes().all(|digit| digit == b'0'))
        };
        let in_place = match self.path.as_str() {
            "[vdso]" => Elf::parse(vdso::read()?).ok(),
            path => Elf::open(Path::new(path)).ok(),
        };
        in_place.filter(is_the_build).or_else(|| {
            // `perf record` keeps a copy of each file that has samples.
            let (folder, rest) = self.build_id.as_ref()?.split_at_checked(2)?;
            let copy = std::env::home_dir()?.join(format!(".debug/.build-id/{folder}/{rest}/elf"));
            Elf::open(&copy).ok().filter(is_the_build)
        })
    }

    /// The mapping in a profile of the byte at `offset`, and that byte's address in it.
    pub(super) fn place(&self, offset: FileOffset) -> (Mapping, u64) {
        let mut mapping = Mapping {
            build_id: self.build_id.clone(),
            ..Mapping::unbounded(if self.is_anonymous() {
                "[anon]"
            } else {
                &self.path
            })
        };
        if let Some(Opened { elf, code_hash, .. }) = self.open() {
            for segment in elf.segments(SegmentKind::Code) {
                if let Some(address) = segment.address_of(offset) {
                    mapping.build_id = elf.build_id().map(BuildId::to_string);
                    mapping.code_hash = *code_hash;
                    (mapping.start, mapping.end) =
                        (segment.addresses().start, segment.addresses().end);
                    mapping.file_offset = segment.offset.0;
                    return (mapping, address.0);
                }
            }
        }
        (mapping, offset.0)
    }
}

#[derive(Clone)]
struct Mapped {
    end: u64,
    /// What to add to an address for its offset in the file.
    shift: u64,
    file: Rc<CodeFile>,
}

/// The code of one process, by where each mapping starts.
#[derive(Clone, Default)]
pub(super) struct Space(BTreeMap<u64, Mapped>);

impl Space {
    /// A new mapping hides what it overlaps.
    pub(super) fn map(&mut self, addresses: Range<u64>, offset: u64, file: Rc<CodeFile>) {
        if addresses.is_empty() {
            return;
        }
        while let Some((&start, old)) = self.0.range(..addresses.end).next_back()
            && old.end > addresses.start
        {
            let old = old.clone();
            self.0.remove(&start);
            if old.end > addresses.end {
                self.0.insert(addresses.end, old.clone());
            }
            if start < addresses.start {
                self.0.insert(
                    start,
                    Mapped {
                        end: addresses.start,
                        ..old
                    },
                );
            }
        }
        let shift = if file.is_anonymous() {
            0
        } else {
            offset.wrapping_sub(addresses.start)
        };
        let end = addresses.end;
        self.0.insert(addresses.start, Mapped { end, shift, file });
    }

    pub(super) fn find(&self, address: u64) -> Option<(&Rc<CodeFile>, FileOffset)> {
        let (_, mapped) = self.0.range(..=address).next_back()?;
        (address < mapped.end)
            .then(|| (&mapped.file, FileOffset(address.wrapping_add(mapped.shift))))
    }
}

#[derive(Default)]
pub(super) struct CodeFiles(FxHashMap<(String, Option<String>), Rc<CodeFile>>);

impl CodeFiles {
    pub(super) fn get(&mut self, path: String, build_id: Option<String>) -> Rc<CodeFile> {
        let file = self
            .0
            .entry((path, build_id))
            .or_insert_with_key(|(path, build_id)| {
                Rc::new(CodeFile {
                    path: path.clone(),
                    build_id: build_id.clone(),
                    opened: OnceCell::new(),
                })
            });
        file.clone()
    }

    /// The paths of those that were needed, and are not here or have changed.
    pub(super) fn missing(&self) -> BTreeSet<&str> {
        let is_missing = |file: &&Rc<CodeFile>| {
            !file.is_anonymous() && file.opened.get().is_some_and(Option::is_none)
        };
        self.0
            .values()
            .filter(is_missing)
            .map(|file| file.path.as_str())
            .collect()
    }
}
