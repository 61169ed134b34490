//! Names addresses from what compilers and linkers leave in a file: PLT stubs, symbols and DWARF.

use unspool_unwind_build::function_ranges;

use crate::bounds::Bounds;
use crate::demangle::Spelling;
use crate::dwarf::{Lookup, Storage, UnitPlace};
use crate::locate::{Files, Locator};
use crate::plt::Stubs;
use crate::request::{Line, Location};
use crate::symtab::Symbols;

/// It keeps what it has read, so later addresses are cheap.
pub(crate) struct NativeNames<'a> {
    files: &'a Files,
    pub(crate) functions: Bounds<'a>,
    symbols: Symbols,
    stubs: Option<Stubs<'a>>,
    dwarf: Option<Lookup<'a>>,
}

impl<'a> NativeNames<'a> {
    pub(crate) fn new(
        files: &'a Files,
        storage: &'a Storage,
        locator: &'a Locator<'a>,
        spelling: Spelling,
    ) -> Self {
        let mut symbols = Symbols::read(files, locator.notes);
        symbols.spelling = spelling;
        let mut dwarf = None;
        if !locator.options.skips_dwarf {
            dwarf = Lookup::open(files, storage, locator, spelling);
        }
        let debug = files.debug.as_ref().map(|(_, debug)| debug);
        Self {
            files,
            functions: Bounds::new(files.binary.as_ref(), debug),
            symbols,
            stubs: files.binary.as_ref().map(Stubs::new),
            dwarf,
        }
    }

    /// Fills in the lines of each location that can be named.
    pub(crate) fn name(&mut self, locations: &mut [&mut Location]) {
        let mut outside_stubs = Vec::with_capacity(locations.len());
        for location in locations {
            if let Some(stubs) = &mut self.stubs
                && let Some(stub) = stubs.name(location.address, &self.symbols)
            {
                location.lines.push(Line::without_source(stub));
                continue;
            }
            if let Some(function) = self.symbols.name(location, &mut self.functions) {
                location.lines.push(Line::without_source(function));
            }
            outside_stubs.push(&mut **location);
        }
        if let Some(dwarf) = &mut self.dwarf {
            dwarf.add_lines(&mut outside_stubs);
        }
    }

    /// Notes the files of split DWARF that were looked for in vain.
    pub(crate) fn note_missing(&self) {
        if let Some(dwarf) = &self.dwarf {
            dwarf.note_missing();
        }
    }

    /// Every address whose lines may differ from those of the byte before, and some more.
    pub(crate) fn bounds(&mut self) -> Vec<u64> {
        let mut bounds: Vec<u64> = self.symbols.bounds().collect();
        if let Some(binary) = &self.files.binary {
            let debug = self.files.debug.as_ref().map(|(_, debug)| debug);
            for function in function_ranges(binary, debug) {
                bounds.extend([function.start, function.end]);
            }
        }
        if let Some(stubs) = &self.stubs {
            bounds.extend(stubs.addresses());
        }
        if let Some(dwarf) = &mut self.dwarf {
            dwarf.add_bounds(&mut bounds);
        }
        bounds
    }

    /// The unit that has `main`, or else the first with an absolute folder among those at `addresses`.
    pub(crate) fn unit_of_main(&mut self, addresses: &[u64]) -> Option<UnitPlace> {
        let main = self.symbols.address_of("main");
        let dwarf = self.dwarf.as_mut()?;
        // Rust's `main` is in the program's own unit, but has no entry there.
        let near_main = main
            .into_iter()
            .flat_map(|main| (0..64).map(move |back| main.saturating_sub(back)));
        let mut units = near_main
            .chain(addresses.iter().copied())
            .filter_map(|address| dwarf.unit_at(address));
        units.find(UnitPlace::is_of_project)
    }
}
