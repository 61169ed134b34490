//! Reads the memory and the mappings of an emulated program, through the emulator's `/proc` files.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::code_file::CodeFile;
use crate::pages::{PAGE_BYTES, Pages};
use crate::snapshot::Mapping;

pub(super) struct LiveMemory {
    pid: u32,
    file: File,
    areas: Vec<Area>,
    /// The latest copy of each page, which the next one shares if the page has not changed.
    copied: Pages,
}

/// A line of `/proc/PID/maps`. QEMU never runs the program's code itself, so the line's permissions
/// do not say whether it is code.
struct Area {
    addresses: Range<u64>,
    file_offset: u64,
    path: Option<PathBuf>,
}

impl LiveMemory {
    pub(super) fn open(pid: u32) -> Self {
        let mut memory = Self {
            pid,
            file: File::open(format!("/proc/{pid}/mem")).expect("a child's memory can be read"),
            areas: Vec::new(),
            copied: Pages::default(),
        };
        memory.reread_areas();
        memory
    }

    /// To be called after the program has made a system call.
    pub(super) fn reread_areas(&mut self) {
        let listing = std::fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap();
        self.areas = listing.lines().map(Area::parse).collect();
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, address).unwrap();
        bytes
    }

    pub(super) fn word(&self, address: u64) -> u64 {
        u64::from_le_bytes(self.bytes(address, 8).try_into().unwrap())
    }

    /// The mapping of the code at `pc`.
    pub(super) fn mapping_at(&self, pc: u64) -> Mapping {
        let area = self.area_at(pc);
        Mapping {
            addresses: area.addresses.clone(),
            file: area.path.as_deref().map(CodeFile::open),
            file_offset: area.file_offset,
        }
    }

    /// The addresses from `address` to the end of its mapping.
    pub(super) fn rest_of_area(&self, address: u64) -> Range<u64> {
        address..self.area_at(address).addresses.end
    }

    /// Adds the pages that hold `addresses`. A blank page is left out, to stand for one that was
    /// never touched, which the kernel walker cannot read.
    pub(super) fn copy(&mut self, addresses: Range<u64>, to: &mut Pages) {
        let start = addresses.start - addresses.start % PAGE_BYTES;
        let end = addresses.end.next_multiple_of(PAGE_BYTES);
        let bytes = self.bytes(start, (end - start) as usize);
        let blank = [0; PAGE_BYTES as usize];
        for (index, page) in bytes.as_chunks().0.iter().enumerate() {
            if *page == blank {
                continue;
            }
            let address = start + index as u64 * PAGE_BYTES;
            let copied = &mut self.copied.0;
            if copied.get(&address).is_none_or(|last| **last != *page) {
                copied.insert(address, Arc::new(*page));
            }
            to.0.insert(address, copied[&address].clone());
        }
    }

    fn area_at(&self, address: u64) -> &Area {
        let mut areas = self.areas.iter();
        let area = areas.find(|area| area.addresses.contains(&address));
        area.unwrap_or_else(|| panic!("nothing is mapped at {address:#x}"))
    }
}

impl Area {
    fn parse(line: &str) -> Self {
        let hex = |digits| u64::from_str_radix(digits, 16).unwrap();
        let fields: Vec<_> = line.splitn(4, ' ').collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        Self {
            addresses: hex(start)..hex(end),
            file_offset: hex(fields[2]),
            path: line.find('/').map(|start| line[start..].into()),
        }
    }
}
