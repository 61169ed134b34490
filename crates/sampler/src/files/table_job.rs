//! A worker's job of building a file's table.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use unspool_elf::{DebugSearch, Elf, FileOffset, Source};
use unspool_linux::bpf::{Arena, PlacedTable};
use unspool_linux::procfs;
use unspool_runtimes::{RuntimeFile, recognise};
use unspool_unwind::{Abi, HOST};
use unspool_unwind_build::{Table, compile};

use super::content::Content;
use super::handle::{ForeignDebugInfo, foreign_root_path};

pub(super) struct TableJob {
    pub(super) content: Content,
    pub(super) path: PathBuf,
    /// The file is to be copied to memory first.
    pub(super) takes_snapshot: bool,
    /// If the file came from under another root directory than ours, a thread that has that root.
    pub(super) foreign_thread: Option<u32>,
    pub(super) debug_folders: Vec<PathBuf>,
    /// The kernel walker's memory, where the table is placed too.
    pub(super) arena: Option<Arc<Arena>>,
}

#[derive(Default)]
pub(super) struct BuiltTable {
    /// `None` if the file cannot be read.
    pub(super) table: Option<Table>,
    pub(super) placed: Option<PlacedTable>,
    /// Why there is no table, or only part of one.
    pub(super) problem: Option<String>,
    pub(super) snapshot: Option<Source>,
    pub(super) foreign: Option<ForeignDebugInfo>,
    pub(super) runtime: Option<Arc<RuntimeFile>>,
}

impl TableJob {
    pub(super) fn run(self) -> BuiltTable {
        let mut built = BuiltTable::default();
        // A file that trips a parser costs only its own stacks.
        match catch_unwind(AssertUnwindSafe(|| self.build(&mut built))) {
            Ok(Ok(table)) => {
                if let Some(arena) = &self.arena {
                    // Without room there, the file's frames stay with the user walker.
                    built.placed = PlacedTable::place(&table, arena).ok();
                }
                built.table = Some(table);
            }
            Ok(Err(error)) => built.problem = Some(error.to_string()),
            Err(_) => built.problem = Some("reading it failed unexpectedly".into()),
        }
        built
    }

    /// Gives the table, and puts what else it learns of the file in `built`.
    fn build(&self, built: &mut BuiltTable) -> unspool_elf::Result<Table> {
        let mut source = self.content.open()?;
        if self.takes_snapshot {
            source = Source::from_bytes(source.read(FileOffset(0), source.size())?);
            built.snapshot = Some(source.clone());
        }
        let file = match Elf::parse(source) {
            // Some JIT compilers map their code from a file.
            Err(unspool_elf::Error::NotElf) => return Ok(Table::default()),
            other => other?,
        };
        // An emulator's files describe no stack that we could walk.
        if Abi::of(file.arch()).is_some_and(|abi| abi.sp != HOST.sp) {
            return Ok(Table::default());
        }

        let mut search = DebugSearch {
            folders: self.debug_folders.clone(),
            root: None,
        };
        let mut root = None;
        if let Some(tid) = self.foreign_thread {
            root = procfs::foreign_root(tid).and_then(|root| File::open(root).ok());
            search.root = Some(foreign_root_path(root.as_ref()));
        }
        let debug = search.find(&file, &self.path);
        let compiled = compile(&file, debug.as_ref().map(|(_, debug)| debug))?;
        for source in &compiled.sources {
            if let Some(error) = &source.error {
                built.problem = Some(format!("{}: {error}", source.name));
                break;
            }
        }
        built.runtime = recognise(&file);
        let has_debug_info = debug.is_some() || file.section(".debug_info").is_some();
        if self.foreign_thread.is_some() && has_debug_info {
            built.foreign = Some(ForeignDebugInfo {
                debug,
                root: root.map(Arc::new),
            });
        }
        Ok(compiled.table)
    }
}
