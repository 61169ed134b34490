//! The one place that holds a file's descriptors. The sampler and whoever names frames share it, so
//! closing the file here closes it for all of them.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustc_hash::FxHashSet;
use unspool_elf::{Elf, FileOffset, Source};
use unspool_symbols::{Binary, Origin, Remembered};

use super::content::Content;
use super::mounts::MountId;

pub(super) struct Handle {
    /// The file's path as its process saw it.
    pub(super) path: PathBuf,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Holding it keeps nobody from unmounting anything.
    Permanent,
    /// It is held through this mount.
    On(MountId),
    /// Its mount is idle, and it waits for the [closer](super::closer).
    Closing,
    Closed,
}

pub(super) struct State {
    pub(super) content: Content,
    pub(super) place: Place,
    /// Its process has another root directory than ours.
    pub(super) is_foreign: bool,
    pub(super) foreign: Option<(Arc<ForeignDebugInfo>, Arc<()>)>,
    /// The frames that must be named before it is closed.
    pub(super) unnamed: FxHashSet<FileOffset>,
    pub(super) remembered: Option<Arc<Remembered>>,
    /// Until then, reading its DWARF again would take too great a share of the time.
    pub(super) rests_until: Option<Instant>,
}

/// The debug information of a file in a container, held open because the process may be gone by the
/// time of naming.
pub(super) struct ForeignDebugInfo {
    pub(super) debug: Option<(PathBuf, Elf)>,
    /// The container's root directory, where split DWARF and dwz files are.
    pub(super) root: Option<Arc<File>>,
}

/// Where the paths that a foreign file states are looked up. If its root is gone, that is a folder
/// that holds nothing.
pub(super) fn foreign_root_path(held: Option<&File>) -> PathBuf {
    held.map_or("/proc/0/root".into(), unspool_elf::path_of)
}

impl Handle {
    pub(super) fn new(path: PathBuf, content: Content) -> Arc<Self> {
        let state = State {
            content,
            place: Place::Permanent,
            is_foreign: false,
            foreign: None,
            unnamed: FxHashSet::default(),
            remembered: None,
            rests_until: None,
        };
        Arc::new(Self {
            path,
            state: Mutex::new(state),
        })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn open(&self) -> io::Result<Source> {
        self.lock().content.open()
    }

    pub(super) fn is_at_its_path(&self) -> bool {
        let found = self.path.metadata();
        self.lock().content.matches(found)
    }

    /// The file, with the places where its debug information may be.
    pub(super) fn binary(&self) -> unspool_elf::Result<Binary> {
        let state = self.lock();
        let source = state.content.open()?;
        let foreign = state.foreign.as_ref().map(|(foreign, _)| foreign);
        let debug = foreign.and_then(|foreign| foreign.debug.clone());
        let held_root = foreign.and_then(|foreign| foreign.root.clone());
        let root = state
            .is_foreign
            .then(|| foreign_root_path(held_root.as_deref()));
        // The thread that drains the rings must not wait for a disk.
        drop(state);
        Ok(Binary {
            elf: Elf::parse(source)?,
            debug,
            root,
            held_root,
        })
    }

    /// Where the names of its frames are to come from.
    pub(super) fn origin(&self) -> Origin {
        // This comes first, so that whatever closes the file after it has left its names for the
        // look below.
        let binary = self.binary();
        let state = self.lock();
        let (place, is_foreign, remembered) =
            (state.place, state.is_foreign, state.remembered.clone());
        drop(state);
        // A snapshot or a path may still give the bytes, but not the debug files that lay beside
        // them.
        let has_gone = place == Place::Closed && (is_foreign || !self.is_at_its_path());
        match (binary, remembered) {
            (Ok(_), Some(remembered)) if has_gone => Origin::Gone(remembered),
            (Ok(binary), _) => Origin::Open(binary),
            (Err(_), Some(remembered)) => Origin::Gone(remembered),
            (Err(_), None) => Origin::Skip,
        }
    }
}
