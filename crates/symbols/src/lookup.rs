//! From a function's name to its address, for placing a uprobe.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use unspool_elf::go::FunctionTable;
use unspool_elf::{Elf, VirtualAddress};

use crate::binary::Binary;
use crate::locate::Locator;
use crate::notes::{Notes, first_few};
use crate::options::Options;
use crate::symtab::{Candidate, Symbols};

/// The address of the one function in `file`, which is at `path`, that is called `name`: by its
/// symbol, or as a profile shows it, where C++'s parameters may be left out. `NAME@0xADDRESS` picks
/// one of several. The error says why there is none.
pub fn find_function(
    file: &Elf,
    path: &Path,
    name: &str,
    options: &Options,
) -> Result<VirtualAddress, String> {
    let (name, picked) = split_address(name);
    let notes = Notes::default();
    let locator = Locator::new(options, &notes);
    let mut files = locator.adopt(path, &Binary::from(file.clone()));
    let mut symbols = Symbols::read(&files, &notes);
    let mut candidates = symbols.called(name);
    if candidates.is_empty() {
        locator.find_debug_file(&mut files);
        symbols = Symbols::read(&files, &notes);
        candidates = symbols.called(name);
    }
    if !candidates.is_empty() {
        return choose(&candidates, picked);
    }

    // A stripped Go program has no symbols, but still has its own table of functions.
    let go_table = FunctionTable::read(file);
    let mut similar = BTreeSet::new();
    for function in go_table.iter().flat_map(FunctionTable::functions) {
        if function.name() == name {
            let candidate = Candidate {
                name: name.into(),
                is_indirect: false,
            };
            candidates.insert(function.addresses().start, candidate);
            return choose(&candidates, picked);
        }
        if is_similar(function.name(), name) {
            similar.insert(function.name().to_string());
        }
    }
    let alike = symbols.shown_like(name, |shown| is_similar(shown, name));
    for candidate in alike.into_values() {
        similar.insert(candidate.name);
    }
    Err(explain_absence(&similar))
}

/// Splits `NAME@0xADDRESS`. Any other text is all name.
fn split_address(text: &str) -> (&str, Option<u64>) {
    if let Some((name, hex)) = text.rsplit_once("@0x")
        && let Ok(address) = u64::from_str_radix(hex, 16)
    {
        return (name, Some(address));
    }
    (text, None)
}

/// Whether `shown` is `name` in a package or namespace, or a copy that the compiler has made of it.
fn is_similar(shown: &str, name: &str) -> bool {
    if shown.contains(".cold") {
        return false;
    }
    shown.match_indices(name).any(|(start, _)| {
        let before = &shown[..start];
        let after = &shown[start + name.len()..];
        (before.is_empty() || before.ends_with(['.', ':']))
            && (after.is_empty() || after.starts_with(['.', '(', '<']))
    })
}

fn explain_absence(similar: &BTreeSet<String>) -> String {
    if similar.is_empty() {
        "it has no such function; one that is only imported, or always inlined, cannot be probed"
            .into()
    } else {
        format!("it has no such function, but has {}", first_few(similar))
    }
}

/// The only candidate, or the one at the address that the user `picked`.
fn choose(
    candidates: &BTreeMap<u64, Candidate>,
    picked: Option<u64>,
) -> Result<VirtualAddress, String> {
    let chosen = match picked {
        Some(address) => candidates.get_key_value(&address),
        None if candidates.len() == 1 => candidates.first_key_value(),
        None => None,
    };
    let Some((&address, candidate)) = chosen else {
        return Err(explain_choices(candidates, picked));
    };
    if candidate.is_indirect {
        let advice = "probe the variant that a CPU profile shows";
        return Err(format!(
            "that only picks a variant for this processor; {advice}"
        ));
    }
    Ok(VirtualAddress(address))
}

fn explain_choices(candidates: &BTreeMap<u64, Candidate>, picked: Option<u64>) -> String {
    let mut names: BTreeSet<_> = candidates.values().map(|each| each.name.clone()).collect();
    let are_names_distinct = names.len() == candidates.len();
    if picked.is_some() || !are_names_distinct {
        names = candidates
            .iter()
            .map(|(address, each)| format!("{}@{address:#x}", each.name))
            .collect();
    }
    let problem = match picked {
        Some(_) => "none starts there".into(),
        None => format!("that fits {} functions", candidates.len()),
    };
    format!("{problem}; write one of {}", first_few(&names))
}
