//! A `.unspool` section: its table and its names, searched in place, and its table read whole.
#![no_main]

use unspool_elf::VirtualAddress;
use unspool_elf::embedded::{Embedded, NAME};
use unspool_symbols::EmbeddedNames;
use unspool_unwind_build::EmbeddedTable;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(section) = Embedded::parse(data) else {
        return;
    };
    let table = EmbeddedTable::of(&section);
    let names = EmbeddedNames(section);
    for address in (0..unspool_fuzz::DATA).step_by(61).chain([u64::MAX]) {
        let _ = names.lines_at(VirtualAddress(address));
        if let Some(table) = table {
            table.rule_at(VirtualAddress(address));
        }
    }
    let file = unspool_fuzz::file(section.arch, &[], &[(NAME, data)]);
    unspool_fuzz::check_table(&file);
});
