//! From a function's name to its address.

use std::collections::BTreeSet;
use std::path::Path;

use unspool_elf::go::FunctionTable;
use unspool_elf::{Elf, VirtualAddress};
use unspool_profile::Mapping;

use crate::locate::Locator;
use crate::notes::{Notes, first_few};
use crate::symtab::Symbols;
use crate::{Binary, Options};

/// The address of the one function in `file`, which is at `path`, that is called `name`: by its symbol, or as a profile
/// shows it, where C++'s parameters may be left out. The error says why there is none.
pub fn find_function(file: &Elf, path: &Path, name: &str, options: &Options) -> Result<VirtualAddress, String> {
    let notes = Notes::default();
    let locator = Locator::new(options, &notes);
    let mapping = Mapping { path: path.display().to_string(), ..Mapping::default() };
    let mut files = locator.adopt(&mapping, Binary { elf: file.clone(), debug: None, root: None });
    let mut found = Symbols::read(&files, &notes).called(name);
    if found.is_empty() {
        locator.find_debug_file(&mut files);
        found = Symbols::read(&files, &notes).called(name);
    }
    let table = found.is_empty().then(|| FunctionTable::read(file)).flatten();
    if let Some(function) = table.as_ref().and_then(|table| table.functions().find(|each| each.name() == name)) {
        return Ok(VirtualAddress(function.addresses().start));
    }
    let names: BTreeSet<_> = found.values().map(|candidate| candidate.name.clone()).collect();
    match found.first_key_value() {
        None => Err("it has no such function; one that is only imported, or always inlined, cannot be probed".into()),
        Some(_) if found.len() > 1 => Err(format!("that fits {} functions: {}", found.len(), first_few(&names))),
        Some((_, only)) if only.is_indirect => {
            Err("that only picks a variant for this processor; probe the variant that a CPU profile shows".into())
        }
        Some((&address, _)) => Ok(VirtualAddress(address)),
    }
}
