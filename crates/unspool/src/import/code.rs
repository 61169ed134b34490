//! The files that a `perf.data` names.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_elf::{BuildId, Elf, FileOffset, SegmentKind};
use unspool_linux::vdso;
use unspool_profile::Mapping;
use unspool_unwind_build::{Table, compile};

use super::perf_map;
use super::ranges::Ranges;

const VDSO: &str = "[vdso]";
/// How the paths of memory that has no file start.
const ANONYMOUS: [&str; 4] = ["//anon", "/anon_hugepage", "/memfd:", "/dev/zero"];

/// A file as perf knew it, or all the generated code of one process. Each part is read when first needed.
#[derive(Default)]
pub(super) struct CodeFile {
    /// For generated code, that of its perf map.
    path: String,
    build_id: Option<BuildId>,
    is_generated: bool,
    elf: OnceCell<Option<Elf>>,
    table: OnceCell<Option<Table>>,
    code_hash: OnceCell<Option<u64>>,
    names: OnceCell<Ranges<Rc<str>>>,
}

impl CodeFile {
    pub(super) fn is_generated(&self) -> bool {
        self.is_generated
    }

    /// `None` unless this machine has the very file.
    pub(super) fn elf(&self) -> Option<&Elf> {
        if self.is_generated {
            return None;
        }
        self.elf.get_or_init(|| self.find()).as_ref()
    }

    pub(super) fn table(&self) -> Option<&Table> {
        let build = || Some(compile(self.elf()?, None).ok()?.table);
        self.table.get_or_init(build).as_ref()
    }

    /// What a perf map calls the generated code at `address`.
    pub(super) fn generated_name(&self, address: u64) -> Option<&str> {
        if !self.is_generated {
            return None;
        }
        let names = self
            .names
            .get_or_init(|| perf_map::read(Path::new(&self.path)));
        names.get(address).map(Rc::as_ref)
    }

    fn find(&self) -> Option<Elf> {
        let in_place = match self.path.as_str() {
            VDSO => Elf::parse(vdso::read()?).ok(),
            path => Elf::open(Path::new(path)).ok(),
        };
        let Some(wanted) = &self.build_id else {
            return in_place;
        };
        let is_the_build = |elf: &Elf| {
            // perf pads a short id with zeros.
            let padding = elf
                .build_id()
                .and_then(|own| wanted.0.strip_prefix(&own.0[..]));
            padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
        };
        in_place.filter(is_the_build).or_else(|| {
            // `perf record` keeps a copy of each file that has samples.
            let id = wanted.to_string();
            let (folder, rest) = id.split_at_checked(2)?;
            let name = if self.path == VDSO { "vdso" } else { "elf" };
            let copy = format!(".debug/.build-id/{folder}/{rest}/{name}");
            Elf::open(&std::env::home_dir()?.join(copy))
                .ok()
                .filter(is_the_build)
        })
    }

    /// The mapping in a profile of the byte at `offset`, and that byte's address in it.
    pub(super) fn place(&self, offset: FileOffset) -> (Mapping, u64) {
        if self.is_generated {
            return (Mapping::unbounded("[anon]"), offset.0);
        }
        let mut mapping = Mapping::unbounded(&self.path);
        mapping.build_id = self.build_id.as_ref().map(BuildId::to_string);
        let Some(elf) = self.elf() else {
            return (mapping, offset.0);
        };
        for segment in elf.segments(SegmentKind::Code) {
            if let Some(address) = segment.address_of(offset) {
                mapping.build_id = elf.build_id().map(BuildId::to_string);
                // Naming finds a file again by one or the other.
                if mapping.build_id.is_none() {
                    mapping.code_hash = *self.code_hash.get_or_init(|| elf.code_hash().ok());
                }
                mapping.start = segment.addresses().start;
                mapping.end = segment.addresses().end;
                mapping.file_offset = segment.offset.0;
                return (mapping, address.0);
            }
        }
        (mapping, offset.0)
    }
}

#[derive(Default)]
pub(super) struct CodeFiles(FxHashMap<(String, Option<BuildId>), Rc<CodeFile>>);

impl CodeFiles {
    /// What the process `pid` has mapped under `path`.
    pub(super) fn get(
        &mut self,
        pid: i32,
        path: String,
        build_id: Option<BuildId>,
    ) -> Rc<CodeFile> {
        let is_file = path.starts_with('/') || path == VDSO;
        let is_generated = !is_file || ANONYMOUS.iter().any(|start| path.starts_with(start));
        let key = if is_generated {
            (format!("/tmp/perf-{pid}.map"), None)
        } else {
            (path, build_id)
        };
        let file = self.0.entry(key).or_insert_with_key(|(path, build_id)| {
            Rc::new(CodeFile {
                path: path.clone(),
                build_id: build_id.clone(),
                is_generated,
                ..CodeFile::default()
            })
        });
        file.clone()
    }

    /// The paths of the files that were needed, and are not here or have changed.
    pub(super) fn missing(&self) -> BTreeSet<&str> {
        self.paths_where(|file| file.elf.get().is_some_and(Option::is_none))
    }

    /// The paths of the perf maps that were needed, and are not here.
    pub(super) fn missing_maps(&self) -> BTreeSet<&str> {
        self.paths_where(|file| file.names.get().is_some_and(|names| names.len() == 0))
    }

    fn paths_where(&self, is_wanted: impl Fn(&CodeFile) -> bool) -> BTreeSet<&str> {
        let wanted = self.0.values().filter(|file| is_wanted(file));
        wanted.map(|file| file.path.as_str()).collect()
    }
}
