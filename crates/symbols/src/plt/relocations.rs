//! What the loader puts in each GOT slot.

use object::LittleEndian as LE;
use object::elf::{self, Rela64};
use rustc_hash::FxHashMap;
use unspool_elf::{Arch, Dynamic, Elf, VirtualAddress};

use super::code::Reference;
use crate::symtab::Symbols;

const ENTRY_SIZE: usize = size_of::<Rela64<LE>>();
/// `object` asks this of each relocation, since MIPS lays their fields out differently.
const IS_MIPS64EL: bool = false;

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The dynamic symbol with this index.
    Symbol(u32),
    /// Whatever the resolver at this address returns.
    Resolver(VirtualAddress),
}

impl Target {
    pub(super) fn name(self, symbols: &Symbols) -> Option<String> {
        match self {
            Self::Symbol(index) => symbols.dynamic_symbol(index),
            Self::Resolver(address) => symbols.indirect_function(address),
        }
    }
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
        let slot = match reference {
            Reference::Index(index) => return *lazy.by_index.get(index as usize)?,
            Reference::Slot(slot) => slot,
        };
        if let Some(&target) = lazy.by_slot.get(&slot) {
            return Some(target);
        }
        let general = self
            .general
            .get_or_insert_with(|| decode(file, &general_entries(file)));
        general.by_slot.get(&slot).copied()
    }
}

fn lazy_entries(file: &Elf) -> Option<Vec<u8>> {
    // A static executable has no dynamic tags, and applies these relocations itself.
    lazy_entries_by_tags(file).or_else(|| file.section_data(".rela.plt").ok()?)
}

fn lazy_entries_by_tags(file: &Elf) -> Option<Vec<u8>> {
    let dynamic = Dynamic::read(file).ok()?;
    let start = VirtualAddress(dynamic.value(elf::DT_JMPREL)?);
    file.read_up_to(start, dynamic.value(elf::DT_PLTRELSZ)?)
        .ok()
}

/// These are not looked for by dynamic tags. Ordinary code jumps through their slots too, and in a
/// file without section headers it would be taken for stubs.
fn general_entries(file: &Elf) -> Vec<u8> {
    let mut entries = Vec::new();
    for name in [".rela.dyn", ".rela.iplt"] {
        if let Ok(Some(section)) = file.section_data(name) {
            entries.extend(section);
        }
    }
    entries
}

fn decode(file: &Elf, entries: &[u8]) -> Table {
    let count = entries.len() / ENTRY_SIZE;
    let (entries, _) = object::slice_from_bytes::<Rela64<LE>>(entries, count).unwrap_or_default();
    let mut table = Table::default();
    for entry in entries {
        let target = target_of(entry, file.arch());
        table.by_index.push(target);
        if let Some(target) = target {
            table.by_slot.insert(entry.r_offset.get(LE), target);
        }
    }
    table
}

fn target_of(entry: &Rela64<LE>, arch: Arch) -> Option<Target> {
    match (arch, entry.r_type(LE, IS_MIPS64EL)) {
        (Arch::Aarch64, elf::R_AARCH64_JUMP_SLOT | elf::R_AARCH64_GLOB_DAT)
        | (Arch::X86_64, elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT) => {
            Some(Target::Symbol(entry.r_sym(LE, IS_MIPS64EL)))
        }
        (Arch::Aarch64, elf::R_AARCH64_IRELATIVE) | (Arch::X86_64, elf::R_X86_64_IRELATIVE) => {
            let resolver = entry.r_addend.get(LE) as u64;
            Some(Target::Resolver(VirtualAddress(resolver)))
        }
        _ => None,
    }
}
