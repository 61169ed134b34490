//! What the loader puts in each GOT slot.

use object::LittleEndian as LE;
use object::elf::{self, Rela64};
use rustc_hash::FxHashMap;
use unspool_elf::{Arch, Dynamic, Elf, VirtualAddress};

use super::Reference;

const ENTRY_SIZE: usize = size_of::<Rela64<LE>>();

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The dynamic symbol with this index.
    Symbol(u32),
    /// Whatever the resolver at this address returns.
    Resolver(VirtualAddress),
}

#[derive(Default)]
struct Table {
    by_index: Vec<Option<Target>>,
    by_slot: FxHashMap<u64, Target>,
}

/// Each table is read when it is first needed: the general one of a large library has megabytes.
pub(super) struct Relocations<'a> {
    file: &'a Elf,
    lazy: Option<Table>,
    general: Option<Table>,
}

impl<'a> Relocations<'a> {
    pub(super) fn new(file: &'a Elf) -> Self {
        Self {
            file,
            lazy: None,
            general: None,
        }
    }

    pub(super) fn target(&mut self, reference: Reference) -> Option<Target> {
        let file = self.file;
        let lazy = self
            .lazy
            .get_or_insert_with(|| decode(file, &lazy_entries(file).unwrap_or_default()));
        match reference {
            Reference::Index(index) => *lazy.by_index.get(index as usize)?,
            Reference::Slot(slot) => lazy.by_slot.get(&slot).copied().or_else(|| {
                let general = self
                    .general
                    .get_or_insert_with(|| decode(file, &general_entries(file)));
                general.by_slot.get(&slot).copied()
            }),
        }
    }
}

fn lazy_entries(file: &Elf) -> Option<Vec<u8>> {
    let by_tags = Dynamic::read(file).ok().and_then(|dynamic| {
        file.read_up_to(
            VirtualAddress(dynamic.value(elf::DT_JMPREL)?),
            dynamic.value(elf::DT_PLTRELSZ)?,
        )
        .ok()
    });
    // A static executable has no tags, and applies these relocations itself.
    by_tags.or_else(|| file.section_data(".rela.plt").ok()?)
}

/// Found by section on purpose. Ordinary code jumps through these slots too, and only sections tell
/// it from stubs.
fn general_entries(file: &Elf) -> Vec<u8> {
    [".rela.dyn", ".rela.iplt"]
        .iter()
        .filter_map(|name| file.section_data(name).ok()?)
        .collect::<Vec<_>>()
        .concat()
}

fn decode(file: &Elf, entries: &[u8]) -> Table {
    let (by_symbol, indirect) = match file.arch() {
        Arch::Aarch64 => (
            [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT],
            elf::R_AARCH64_IRELATIVE,
        ),
        _ => (
            [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT],
            elf::R_X86_64_IRELATIVE,
        ),
    };
    let entries = object::slice_from_bytes::<Rela64<LE>>(entries, entries.len() / ENTRY_SIZE)
        .unwrap_or_default()
        .0;
    let mut table = Table::default();
    for entry in entries {
        let target = match entry.r_type(LE, false) {
            kind if by_symbol.contains(&kind) => Some(Target::Symbol(entry.r_sym(LE, false))),
            kind if kind == indirect => Some(Target::Resolver(VirtualAddress(
                entry.r_addend.get(LE) as u64,
            ))),
            _ => None,
        };
        table.by_index.push(target);
        table
            .by_slot
            .extend(target.map(|target| (entry.r_offset.get(LE), target)));
    }
    table
}
