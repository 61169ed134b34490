//! From a function's name to its address.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use unspool_elf::go::FunctionTable;
use unspool_elf::{Elf, VirtualAddress};
use unspool_profile::Mapping;

use crate::locate::Locator;
use crate::notes::{Notes, first_few};
use crate::symtab::{Candidate, Symbols};
use crate::{Binary, Options};

/// The address of the one function in `file`, which is at `path`, that is called `name`: by its
/// symbol, or as a profile shows it, where C++'s parameters may be left out. `NAME@0xADDRESS` picks
/// one of several. The error says why there is none.
pub fn find_function(
    file: &Elf,
    path: &Path,
    name: &str,
    options: &Options,
) -> Result<VirtualAddress, String> {
    let picked = name
        .rsplit_once("@0x")
        .and_then(|(name, hex)| Some((name, Some(u64::from_str_radix(hex, 16).ok()?))));
    let (name, picked) = picked.unwrap_or((name, None));
    let notes = Notes::default();
    let locator = Locator::new(options, &notes);
    let mapping = Mapping {
        path: path.display().to_string(),
        ..Mapping::default()
    };
    let mut files = locator.adopt(&mapping, Binary::from(file.clone()));
    let mut symbols = Symbols::read(&files, &notes);
    let mut found = symbols.called(name);
    if found.is_empty() {
        locator.find_debug_file(&mut files);
        symbols = Symbols::read(&files, &notes);
        found = symbols.called(name);
    }
    if found.is_empty() {
        let table = FunctionTable::read(file);
        let of_go = || table.iter().flat_map(FunctionTable::functions);
        let is_indirect = false;
        let called = of_go().filter(|each| each.name() == name);
        found.extend(called.take(1).map(|each| {
            (
                each.addresses().start,
                Candidate {
                    name: name.into(),
                    is_indirect,
                },
            )
        }));
        if found.is_empty() {
            let near = symbols
                .shown_like(name, |shown| is_near(shown, name))
                .into_values()
                .map(|each| each.name);
            let near_in_go = of_go()
                .map(|each| each.name().to_string())
                .filter(|shown| is_near(shown, name));
            return Err(absent(&near.chain(near_in_go).collect()));
        }
    }
    choose(&found, picked)
}

/// Whether `shown` is `name` in a package or namespace, or a copy that the compiler has made of it.
fn is_near(shown: &str, name: &str) -> bool {
    let fits = |(at, _)| {
        let (before, after): (&str, &str) = (&shown[..at], &shown[at + name.len()..]);
        (before.is_empty() || before.ends_with(['.', ':']))
            && (after.is_empty() || after.starts_with(['.', '(', '<']))
    };
    !shown.contains(".cold") && shown.match_indices(name).any(fits)
}

fn absent(near: &BTreeSet<String>) -> String {
    if near.is_empty() {
        "it has no such function; one that is only imported, or always inlined, cannot be probed"
            .into()
    } else {
        format!("it has no such function, but has {}", first_few(near))
    }
}

fn choose(found: &BTreeMap<u64, Candidate>, picked: Option<u64>) -> Result<VirtualAddress, String> {
    let only = match picked {
        Some(address) => found.get_key_value(&address),
        None => found.first_key_value().filter(|_| found.len() == 1),
    };
    match only {
        Some((_, only)) if only.is_indirect => {
            Err("that only picks a variant for this processor; probe the variant that a CPU profile shows".into())
        }
        Some((&address, _)) => Ok(VirtualAddress(address)),
        None => {
            let mut names: BTreeSet<_> = found.values().map(|each| each.name.clone()).collect();
            if picked.is_some() || names.len() < found.len() {
                names = found.iter().map(|(address, each)| format!("{}@{address:#x}", each.name)).collect();
            }
            let problem = picked.map_or(format!("that fits {} functions", found.len()), |_| "none starts there".into());
            Err(format!("{problem}; write one of {}", first_few(&names)))
        }
    }
}
