//! The memory and mappings of a stopped thread, and the walk of its stack.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::unistd::Pid;
use unspool_elf::{Elf, FileOffset, Source};
use unspool_unwind::{Cut, End, Frame, Memory, Registers, RuntimeAddress};
use unspool_unwind_build::{Site, Walk, vet};

use crate::support::{Binary, hex};

const BLOCK: u64 = 1024;

/// The files that a traced program has run, each copied to memory once.
pub(crate) type Files = Rc<RefCell<BTreeMap<PathBuf, Rc<Binary>>>>;

pub(crate) struct Mapping {
    pub(crate) addresses: Range<u64>,
    pub(crate) permissions: String,
    pub(crate) path: PathBuf,
    offset: u64,
}

pub(crate) struct Process {
    pub(crate) thread: Pid,
    memory: File,
    files: Files,
    code: RefCell<Vec<(Mapping, Rc<Binary>)>>,
    /// What has been read since the thread last ran.
    blocks: RefCell<Vec<(u64, [u8; BLOCK as usize])>>,
}

impl Process {
    pub(crate) fn new(thread: Pid, files: Files) -> Self {
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{thread}/mem"))
            .unwrap();
        Self {
            thread,
            memory,
            files,
            code: RefCell::default(),
            blocks: RefCell::default(),
        }
    }

    pub(crate) fn forget_memory(&self) {
        self.blocks.borrow_mut().clear();
    }

    pub(crate) fn forget_mappings(&self) {
        self.code.borrow_mut().clear();
    }

    pub(crate) fn mappings(&self) -> Vec<Mapping> {
        let mapping = |line: &str| {
            let fields: Vec<_> = line.splitn(6, ' ').collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            let path = fields.get(5).unwrap_or(&"").trim().into();
            Mapping {
                addresses: hex(start)..hex(end),
                permissions: fields[1].into(),
                offset: hex(fields[2]),
                path,
            }
        };
        let listing = std::fs::read_to_string(format!("/proc/{}/maps", self.thread));
        listing.unwrap_or_default().lines().map(mapping).collect()
    }

    pub(crate) fn bytes(&self, addresses: &Range<u64>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
        self.memory
            .read_exact_at(&mut bytes, addresses.start)
            .ok()
            .map(|()| bytes)
    }

    #[cfg(target_arch = "aarch64")]
    pub(crate) fn write(&self, address: u64, bytes: &[u8]) {
        self.memory.write_all_at(bytes, address).unwrap();
    }

    /// The file that holds the code at `address`, and where.
    pub(crate) fn locate(&self, address: u64) -> Option<(Rc<Binary>, FileOffset)> {
        let find = || {
            let code = self.code.borrow();
            let (mapping, file) = code
                .iter()
                .find(|(mapping, _)| mapping.addresses.contains(&address))?;
            Some((
                file.clone(),
                FileOffset(address - mapping.addresses.start + mapping.offset),
            ))
        };
        find().or_else(|| {
            let code = self
                .mappings()
                .into_iter()
                .filter(|mapping| mapping.permissions.contains('x'));
            self.code.replace(
                code.filter_map(|mapping| self.file(&mapping).map(|file| (mapping, file)))
                    .collect(),
            );
            find()
        })
    }

    fn file(&self, mapping: &Mapping) -> Option<Rc<Binary>> {
        let mut files = self.files.borrow_mut();
        if !files.contains_key(&mapping.path) {
            let is_vdso = mapping.path == Path::new("[vdso]");
            let bytes = if is_vdso {
                self.bytes(&mapping.addresses)
            } else {
                std::fs::read(&mapping.path).ok()
            };
            let elf = Elf::parse(Source::from_bytes(bytes?)).unwrap();
            files.insert(mapping.path.clone(), Binary::of(&mapping.path, elf).into());
        }
        files.get(&mapping.path).cloned()
    }

    /// Enough bytes from `address` on for any one instruction.
    pub(crate) fn code_at(&self, address: u64) -> Vec<u8> {
        let (file, offset) = self
            .locate(address)
            .unwrap_or_else(|| panic!("no file holds the code at {address:#x}"));
        let source = file.elf.source();
        source
            .read(offset, 15.min(source.size() - offset.0))
            .unwrap()
    }

    /// The stack that the profiler would report for a sample with these registers.
    pub(crate) fn walk(&self, pc: u64, registers: Registers) -> (Vec<Frame>, End) {
        let locate = |address: RuntimeAddress| self.locate(address.0).ok_or(Cut::UnknownMapping);
        let mut walk = Walk::new(RuntimeAddress(pc), registers);
        let Ok(end) = walk.run::<Infallible>(self, |address| {
            Ok(locate(address).map(|(file, offset)| *file.compiled.table.rule_at(offset)))
        });
        let verdict = vet(walk.frames.iter().copied(), end, |frame| {
            let (file, offset) = locate(frame.lookup_address())?;
            Ok(Site::of(
                frame,
                offset,
                &file.compiled.table,
                Some(file.elf.source()),
            ))
        });
        walk.frames.truncate(verdict.frames);
        (walk.frames, verdict.end)
    }
}

impl Memory for Process {
    fn read(&self, RuntimeAddress(address): RuntimeAddress) -> Result<u64, Cut> {
        let start = address / BLOCK * BLOCK;
        let within = (address % BLOCK) as usize;
        let mut blocks = self.blocks.borrow_mut();
        if !blocks.iter().any(|block| block.0 == start) {
            let mut block = [0; BLOCK as usize];
            self.memory
                .read_exact_at(&mut block, start)
                .map_err(|_| Cut::UnreadableStack)?;
            blocks.push((start, block));
        }
        let (_, block) = blocks.iter().find(|block| block.0 == start).unwrap();
        let mut word = block[within..].first_chunk().copied();
        if word.is_none() {
            word = self
                .bytes(&(address..address + 8))
                .and_then(|bytes| bytes.first_chunk().copied());
        }
        word.map(u64::from_le_bytes).ok_or(Cut::UnreadableStack)
    }
}
