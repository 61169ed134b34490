//! What a call goes to that reads its GOT slot itself, with no stub. Rust's calls do, and C's under `-fno-plt`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use unspool_elf::{Elf, VirtualAddress};

use super::code::Reference;
use super::relocations::Relocations;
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
    let words = words_in_got(file, slots);
    let mut entries = BTreeMap::new();
    if words.is_empty() {
        return entries;
    }

    let (options, notes) = (Options::default(), Notes::default());
    let files = Locator::new(&options, &notes).adopt(path, &Binary::from(file.clone()));
    let symbols = Symbols::read(&files, &notes);
    let mut relocations = Relocations::new(file);
    for (slot, word) in words {
        let entry = match relocations.target(Reference::Slot(slot)) {
            Some(target) => target.name(&symbols).map(GotEntry::Symbol),
            None => Some(GotEntry::Address(VirtualAddress(word))),
        };
        if let Some(entry) = entry {
            entries.insert(slot, entry);
        }
    }
    entries
}

/// What those `slots` that are in the GOT hold before any symbol is looked up.
fn words_in_got(file: &Elf, slots: &BTreeSet<u64>) -> BTreeMap<u64, u64> {
    let mut words = BTreeMap::new();
    for name in [".got", ".got.plt"] {
        let Some(section) = file.section(name) else {
            continue;
        };
        let addresses = section.addresses();
        let wanted = Vec::from_iter(slots.iter().filter(|slot| addresses.contains(slot)));
        if wanted.is_empty() {
            continue;
        }
        let mut data = file.read_section(section).unwrap_or_default();
        file.relocate(section.address, &mut data);
        for &slot in wanted {
            let rest = data.get((slot - addresses.start) as usize..);
            if let Some(word) = rest.and_then(<[u8]>::first_chunk) {
                words.insert(slot, u64::from_le_bytes(*word));
            }
        }
    }
    words
}
