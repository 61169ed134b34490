//! A worker's job of opening the file of a mapping, and seeing what it is.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use unspool_elf::{Elf, Reach, find_member};
use unspool_linux::perf::Mapped;
use unspool_linux::procfs;
use unspool_runtimes::{RuntimeFile, recognise_early};

use super::content::{Content, Descriptors};
use super::handle::MountId;
use super::locate;
use super::members::offsets_of;

pub(super) struct OpenJob {
    /// This thread had the mapping at this time.
    pub(super) tid: u32,
    pub(super) time: u64,
    pub(super) mapped: Mapped,
    /// The version of the same inode that we know already.
    pub(super) known: Option<Content>,
    /// It is known that the mapping is in no member of that version.
    pub(super) is_whole: bool,
    pub(super) descriptors: Arc<Descriptors>,
}

pub(super) struct OpenedFile {
    pub(super) content: Content,
    pub(super) route: Route,
    /// The root directory of the process, if that is not ours.
    pub(super) foreign_root: Option<Arc<File>>,
    pub(super) is_foreign: bool,
    /// It was out of reach, or is a library that has just been written. More like it may follow, and
    /// be deleted as soon as they have run.
    pub(super) is_fleeting: bool,
    /// Where in the file the member is that the mapping has code of.
    pub(super) member: Option<Range<u64>>,
    pub(super) runtime: Option<Arc<RuntimeFile>>,
}

/// How a file was reached.
#[derive(Clone, Copy)]
pub(super) enum Route {
    /// It was opened through this mount.
    Mount(MountId),
    /// It is on no mount that could be unmounted, or could not be opened.
    NoMount,
    /// It could not be opened, but the version that we know is current. The descriptor that we have
    /// may be the last way to a deleted file.
    Known,
}

impl OpenJob {
    /// `None` if the file is only memory that a JIT compiler writes to.
    pub(super) fn run(self) -> Option<OpenedFile> {
        let root = procfs::foreign_root(self.tid);
        let mut route = Route::NoMount;
        let kept = match locate::mapped_file(self.tid, &self.mapped, self.time) {
            Ok(file) if locate::is_jit_memory(&self.mapped, &file) => return None,
            Ok(file) => {
                if !locate::is_memfd(&self.mapped)
                    && let Some(mount) = MountId::of(&file)
                {
                    route = Route::Mount(mount);
                }
                self.descriptors.keep(file, &self.mapped.path)
            }
            Err(error) => Err(error),
        };
        let mut opened = match (kept, &self.known) {
            (Ok(content), _) => OpenedFile::new(content, route),
            (Err(_), Some(known)) if known.is_current() => {
                OpenedFile::new(known.clone(), Route::Known)
            }
            (Err(error), _) => return Some(OpenedFile::lost(&error.to_string())),
        };
        opened.is_foreign = root.is_some();
        opened.is_fleeting = opened.content.size_for_snapshot().is_some()
            && !locate::is_executable_of(self.tid, &self.mapped);

        let is_known = self
            .known
            .is_some_and(|known| known.version() == opened.content.version());
        if is_known {
            // If its mount has changed, its debug files are now to be found from here.
            opened.foreign_root = root.and_then(|root| File::open(root).ok()).map(Arc::new);
        }
        let Ok(source) = opened.content.open() else {
            return Some(opened);
        };
        if !(is_known && self.is_whole) {
            opened.member = find_member(&source, offsets_of(&self.mapped), Reach::Far);
        }
        // The file is looked at again when its table is built. That would be too late for the first
        // samples, since the kernel walker reads for a runtime only once it has been told to.
        if !is_known && let Ok(file) = Elf::parse(source) {
            opened.runtime = recognise_early(&file, &self.mapped.path);
        }
        Some(opened)
    }
}

impl OpenedFile {
    fn new(content: Content, route: Route) -> Self {
        Self {
            content,
            route,
            foreign_root: None,
            is_foreign: false,
            is_fleeting: false,
            member: None,
            runtime: None,
        }
    }

    pub(super) fn lost(cause: &str) -> Self {
        Self {
            is_fleeting: true,
            ..Self::new(Content::Lost(cause.into()), Route::NoMount)
        }
    }
}
