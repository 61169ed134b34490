//! Removes sections from the table of section headers.

use object::{LittleEndian as LE, elf};

use super::headers::{Headers, SectionHeader, is_loaded};
use crate::Elf;

const DEBUG_SECTIONS: [&str; 5] = [".debug", ".zdebug", ".gnu_debugdata", ".gdb_index", ".stab"];

/// For each section, whether it is debug information or symbols, or is of no use without those.
pub(super) fn find_strippable(file: &Elf, headers: &Headers) -> Vec<bool> {
    let mut is_strippable = vec![false; headers.sections.len()];
    for (index, (section, header)) in file.sections().iter().zip(&headers.sections).enumerate() {
        let link = section.link as usize;
        let is_of_symbols = file
            .sections()
            .get(link)
            .is_some_and(|linked| linked.kind == elf::SHT_SYMTAB);
        let is_debug = DEBUG_SECTIONS
            .iter()
            .any(|name| section.name.starts_with(name));
        if is_loaded(header) {
            continue;
        }
        is_strippable[index] |= is_debug || is_of_symbols || section.kind == elf::SHT_SYMTAB;
        if section.kind == elf::SHT_SYMTAB
            && headers
                .sections
                .get(link)
                .is_some_and(|strings| !is_loaded(strings))
        {
            is_strippable[link] = true;
        }
    }
    is_strippable[0] = false;
    // The names of the sections may share the strings of the symbols.
    if let Some(names) = is_strippable.get_mut(usize::from(headers.file.e_shstrndx.get(LE).0)) {
        *names = false;
    }
    is_strippable
}

/// Takes the sections that `is_removed` out of the table, and renumbers what points to the others.
pub(super) fn remove(headers: &mut Headers, is_removed: &[bool]) {
    // Dynamic symbols have the numbers of loaded sections, so those keep theirs.
    let last_loaded = headers.sections.iter().rposition(is_loaded).unwrap_or(0);
    let null = headers.sections[0];
    let mut kept: Vec<SectionHeader> = Vec::new();
    let mut numbers = vec![0; is_removed.len()];
    for (index, section) in headers.sections.iter().enumerate() {
        if !is_removed[index] {
            numbers[index] = kept.len() as u32;
            kept.push(*section);
        } else if index < last_loaded && has_dynamic_symbols_beyond(headers, index) {
            kept.push(null);
        }
    }
    let renumber = |number: u32| numbers.get(number as usize).copied().unwrap_or(0);
    for section in &mut kept {
        section.sh_link.set(LE, renumber(section.sh_link.get(LE)));
        if section.sh_flags.get(LE).0 & elf::SHF_INFO_LINK.0 != 0 {
            section.sh_info.set(LE, renumber(section.sh_info.get(LE)));
        }
    }
    let names = renumber(headers.file.e_shstrndx.get(LE).0.into());
    headers
        .file
        .e_shstrndx
        .set(LE, elf::SymbolSection(names as u16));
    headers.sections = kept;
}

/// Whether a section after the one with `index` is loaded, and is not the one that we add: that is
/// last, and read-only, and has no symbols.
fn has_dynamic_symbols_beyond(headers: &Headers, index: usize) -> bool {
    let before_last = headers.sections.len() - 1;
    headers.sections[index..before_last].iter().any(is_loaded)
}
