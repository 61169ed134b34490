//! A file whose code a recorded process runs: its unwind table, and the names of its functions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol};
use unspool_elf::{Elf, VirtualAddress};
use unspool_unwind_build::{Table, compile};

/// A file with code.
pub struct CodeFile {
    /// Its name, without the folder.
    pub name: String,
    /// What the profiler compiles from it.
    pub table: Table,
    /// For messages, and for tests to pick snapshots by. No walk depends on them.
    pub functions: Vec<Function>,
}

/// A function of a [`CodeFile`].
pub struct Function {
    /// The name of its symbol.
    pub name: String,
    /// Where its code is in the file.
    pub offsets: Range<u64>,
}

impl CodeFile {
    /// Reads each file once, because every program that is recorded has the same C library.
    pub(crate) fn open(path: &Path) -> Arc<Self> {
        static OPENED: Mutex<BTreeMap<PathBuf, Arc<CodeFile>>> = Mutex::new(BTreeMap::new());
        let mut opened = OPENED.lock().unwrap();
        let file = opened.entry(path.into());
        file.or_insert_with(|| Arc::new(Self::read(path))).clone()
    }

    fn read(path: &Path) -> Self {
        let elf = Elf::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let bytes = std::fs::read(path).unwrap();
        let symbols = ElfFile64::<LittleEndian>::parse(&bytes[..]).unwrap();
        let mut functions = Vec::new();
        for symbol in symbols.symbols().chain(symbols.dynamic_symbols()) {
            if let Some(start) = elf.offset_of(VirtualAddress(symbol.address()))
                && symbol.size() > 0
            {
                functions.push(Function {
                    name: symbol.name().unwrap().into(),
                    offsets: start.0..start.0 + symbol.size(),
                });
            }
        }
        Self {
            name: path.file_name().unwrap().display().to_string(),
            table: compile(&elf, None).unwrap().table,
            functions,
        }
    }
}
