//! What a call goes to that reads its GOT slot itself, with no stub. Rust's calls do, and C's under `-fno-plt`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use unspool_elf::{Elf, VirtualAddress};

use super::code::Reference;
use super::relocations::{Relocations, relative_addends};
use crate::binary::Binary;
use crate::locate::Locator;
use crate::notes::Notes;
use crate::options::Options;
use crate::symtab::Symbols;

/// What a slot of the GOT holds once its file is loaded.
pub enum GotEntry {
    /// This address in the same file.
    Address(VirtualAddress),
    /// The function that the loader finds for this name.
    Symbol(String),
}

/// The entries of those `slots` that are in the GOT of `file`, which is at `path`. Any other pointer is left out,
/// since the program may have changed it.
pub fn got_entries(file: &Elf, path: &Path, slots: &BTreeSet<u64>) -> BTreeMap<u64, GotEntry> {
    let mut in_got = BTreeSet::new();
    for name in [".got", ".got.plt"] {
        if let Some(section) = file.section(name) {
            let addresses = section.addresses();
            in_got.extend(slots.iter().filter(|slot| addresses.contains(slot)));
        }
    }
    let mut entries = BTreeMap::new();
    if in_got.is_empty() {
        return entries;
    }

    let (options, notes) = (Options::default(), Notes::default());
    let files = Locator::new(&options, &notes).adopt(path, &Binary::from(file.clone()));
    let symbols = Symbols::read(&files, &notes);
    let mut relocations = Relocations::new(file);
    let addends = relative_addends(file, &in_got);
    for slot in in_got {
        let entry = match relocations.target(Reference::Slot(slot)) {
            Some(target) => target.name(&symbols).map(GotEntry::Symbol),
            // Without PIE, and where relocations are packed, the linker has left the address in the slot.
            None => {
                let address = addends.get(&slot).copied().or_else(|| word_at(file, slot));
                address.map(VirtualAddress).map(GotEntry::Address)
            }
        };
        if let Some(entry) = entry {
            entries.insert(slot, entry);
        }
    }
    entries
}

fn word_at(file: &Elf, address: u64) -> Option<u64> {
    let bytes = file.read_up_to(VirtualAddress(address), 8).ok()?;
    Some(u64::from_le_bytes(bytes.try_into().ok()?))
}
