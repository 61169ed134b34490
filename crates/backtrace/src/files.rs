//! Finds and maps the file of a module. This allocates.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{io, ptr};

use unspool_elf::{Elf, Source};

use crate::modules::{Module, Origin};

/// All that is needed to open the file of a module, which may be unloaded meanwhile.
pub(crate) struct ModuleFile {
    /// Where it is, or was when it was loaded.
    pub(crate) path: PathBuf,
    is_program: bool,
    /// Its contents, if it is the vDSO.
    in_memory: Option<&'static [u8]>,
    build_id: Option<Vec<u8>>,
    /// The address and the size of each loaded segment.
    loads: Vec<(u64, u64)>,
}

impl ModuleFile {
    pub(crate) fn of(module: &Module) -> Self {
        let start = module.addresses().start;
        let (path, in_memory) = match module.origin {
            Origin::Vdso => ("[vdso]".into(), module.split_at(start).map(|(_, all)| all)),
            Origin::Library(name) if name.to_bytes().starts_with(b"/") => {
                (OsStr::from_bytes(name.to_bytes()).into(), None)
            }
            // A relative path is of no use once the program has changed its folder.
            Origin::Library(_) | Origin::Program => (mapped_path(start).unwrap_or_default(), None),
        };
        let is_load = |header: &&libc::Elf64_Phdr| header.p_type == libc::PT_LOAD;
        let loads = module.headers.iter().filter(is_load);
        Self {
            path,
            is_program: module.origin == Origin::Program,
            in_memory,
            build_id: module.build_id().map(Vec::from),
            loads: loads.map(|load| (load.p_vaddr, load.p_filesz)).collect(),
        }
    }

    /// Fails if the file at the path is no longer the one that was loaded. A mapping is made of it,
    /// and is kept until the process exits.
    pub(crate) fn open(&self) -> io::Result<Elf> {
        if let Some(bytes) = self.in_memory {
            return Elf::parse(Source::from_static(bytes)).map_err(io::Error::other);
        }
        // This leads to the program even after that has been replaced.
        if self.is_program
            && let Ok(file) = self.open_at(Path::new("/proc/self/exe"))
        {
            return Ok(file);
        }
        self.open_at(&self.path)
    }

    fn open_at(&self, path: &Path) -> io::Result<Elf> {
        let file = std::sync::Arc::new(Source::open_regular(path)?);
        let source = Source::from_file(file.clone())?;
        let size = source.size() as usize;
        let found = Elf::parse(source).map_err(io::Error::other)?;
        let is_loaded = |(address, size): &(u64, u64)| {
            found
                .loads()
                .any(|load| (load.address.0, load.size) == (*address, *size))
        };
        if found.build_id().map(|id| &id.0) != self.build_id.as_ref()
            || !self.loads.iter().all(is_loaded)
        {
            return Err(io::Error::from_raw_os_error(libc::ESTALE));
        }
        // SAFETY: the mapping replaces none, and is never removed. The program runs from this file, so
        // it would not survive a change to that in any case.
        let bytes = unsafe {
            let descriptor = file.as_raw_fd();
            match libc::mmap(
                ptr::null_mut(),
                size,
                libc::PROT_READ,
                libc::MAP_PRIVATE,
                descriptor,
                0,
            ) {
                libc::MAP_FAILED => return Err(io::Error::last_os_error()),
                start => std::slice::from_raw_parts(start.cast(), size),
            }
        };
        Elf::parse(Source::from_static(bytes)).map_err(io::Error::other)
    }
}

/// The path of the file whose mapping starts in the page of `address`.
fn mapped_path(address: u64) -> Option<PathBuf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let start = format!("{:08x}-", address / 4096 * 4096);
    let mut lines = maps.split(|&byte| byte == b'\n');
    let line = lines.find(|line| line.starts_with(start.as_bytes()))?;
    let path = &line[line.iter().position(|&byte| byte == b'/')?..];
    Some(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into())
}
