//! The functions and lines at an address of this process.

use crate::modules::Module;

/// A function and a place in its source.
pub(crate) struct Line {
    pub(crate) function: String,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
}

/// It keeps the files that it has read.
pub(crate) struct Namer {
    /// By what tells their modules from any other. `None` if one cannot be opened.
    #[cfg(feature = "symbols")]
    files: Vec<(Key, Option<unspool_symbols::OpenFile>)>,
}

/// A module's build id, or else its address and its path.
#[cfg(feature = "symbols")]
#[derive(PartialEq, Eq)]
enum Key {
    BuildId(Vec<u8>),
    Place(std::ops::Range<u64>, std::path::PathBuf),
}

// SAFETY: what an open file shares without a lock, it shares only with its own parts.
unsafe impl Send for Namer {}

impl Namer {
    pub(crate) const fn new() -> Self {
        Self {
            #[cfg(feature = "symbols")]
            files: Vec::new(),
        }
    }

    #[cfg(not(feature = "symbols"))]
    pub(crate) fn lines_at(&mut self, _: &Module, _: u64) -> Vec<Line> {
        Vec::new()
    }

    /// Innermost first. `address` is as the linker gave it.
    #[cfg(feature = "symbols")]
    pub(crate) fn lines_at(&mut self, module: &Module, address: u64) -> Vec<Line> {
        use unspool_symbols::{EmbeddedNames, Location};

        let mut location = Location::new(unspool_elf::VirtualAddress(address));
        let embedded = module.embedded().map(EmbeddedNames);
        match embedded.map(|names| names.lines_at(location.address)) {
            Some(Ok(lines)) => location.lines = lines,
            _ => {
                if let Some(file) = self.file_of(module) {
                    file.name(&mut location);
                }
            }
        }
        let convert = |unspool_symbols::Line {
                           function,
                           file,
                           line,
                       }| Line {
            function,
            file,
            line,
        };
        location.lines.into_iter().map(convert).collect()
    }

    #[cfg(feature = "symbols")]
    fn file_of(&mut self, module: &Module) -> Option<&mut unspool_symbols::OpenFile> {
        use crate::files::ModuleFile;

        let key = match module.build_id() {
            Some(id) => Key::BuildId(id.into()),
            None => Key::Place(module.addresses(), ModuleFile::of(module).path),
        };
        let index = self.files.iter().position(|(known, _)| *known == key);
        let index = index.unwrap_or_else(|| {
            let place = ModuleFile::of(module);
            let open = |file| unspool_symbols::OpenFile::new(file, &place.path);
            self.files.push((key, place.open().ok().map(open)));
            self.files.len() - 1
        });
        self.files[index].1.as_mut()
    }
}
