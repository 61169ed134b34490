//! Builds the tables of modules, from their files.

use std::ffi::{c_int, c_void};
use std::io;

use unspool_elf::DebugSearch;
use unspool_unwind_build::compile;

use crate::files::ModuleFile;
use crate::modules::{Image, Module, has_table, keep_table};

/// A module that would gain from a table.
pub(crate) struct Unprepared {
    identity: u64,
    file: ModuleFile,
}

impl Unprepared {
    pub(crate) fn of(module: &Module) -> Option<Self> {
        let identity = module.identity()?;
        (module.embedded().is_none() && !has_table(identity)).then(|| Self {
            identity,
            file: ModuleFile::of(module),
        })
    }

    pub(crate) fn build(&self) -> io::Result<()> {
        let file = self.file.open()?;
        let debug = DebugSearch::default().find(&file, &self.file.path);
        let compiled = compile(&file, debug.as_ref().map(|(_, debug)| debug));
        keep_table(self.identity, compiled.map_err(io::Error::other)?.table);
        Ok(())
    }
}

/// Builds the unwind tables of all that is loaded. Call it again after loading more.
///
/// This is optional. Without a table, a capture follows the unwind information that compilers write,
/// and ends in code that has none, such as musl's. A table also has the rules of such code, and
/// corrects those of `longjmp` and the like. A file that `unspool embed` has been run on needs none.
///
/// # Errors
///
/// The first error in reading a file. The other files get their tables all the same.
pub fn prepare() -> io::Result<()> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the dynamic linker describes a file that stays loaded during this call, and passes on
        // our pointer.
        let (image, all) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let image = Image {
                bias: (*info).dlpi_addr,
                headers,
            };
            (image, &mut *all.cast::<Vec<Unprepared>>())
        };
        let module = image.first_code().and_then(Module::with_code_at);
        all.extend(module.as_ref().and_then(Unprepared::of));
        0
    }
    let mut all: Vec<Unprepared> = Vec::new();
    // SAFETY: `visit` takes that list.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut all).cast()) };
    let mut outcome = Ok(());
    for module in all {
        outcome = outcome.and(module.build());
    }
    outcome
}
