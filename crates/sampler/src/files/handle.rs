//! The one place that holds a file's descriptors. The sampler and whoever names frames share it, so
//! closing the file here closes it for all of them.
//!
//! The thread that drains the rings takes a handle's lock too. So nobody reads or closes a file
//! while holding it.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustc_hash::FxHashSet;
use unspool_elf::{Elf, FileOffset, Source};
use unspool_linux::file_status::FileStatus;
use unspool_symbols::{Binary, Origin, Remembered};

use super::content::{Content, Permit};

pub(super) struct Handle {
    /// The file's path as its process saw it.
    pub(super) path: PathBuf,
    state: Mutex<State>,
}

/// The kernel's number for a mount.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct MountId(pub(super) u64);

impl MountId {
    pub(super) fn of(file: &File) -> Option<Self> {
        Some(Self(FileStatus::of(file).ok()?.mount))
    }
}

/// What our hold on a file keeps from being unmounted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    /// Nothing, so the file is never closed early.
    Harmless,
    /// It is open through this mount.
    On(MountId),
    /// No process uses its mount any more, and it waits for the [closer](super::closer).
    Closing,
    Closed,
}

pub(super) struct State {
    pub(super) content: Content,
    pub(super) hold: Hold,
    /// Its process has another root directory than ours.
    pub(super) is_foreign: bool,
    pub(super) foreign: Option<(Arc<ForeignDebugInfo>, Permit)>,
    /// The frames that must be named before it is closed.
    pub(super) unnamed: FxHashSet<FileOffset>,
    /// The names of the frames that were in it when it was closed.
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
            hold: Hold::Harmless,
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

    pub(super) fn content(&self) -> Content {
        self.lock().content.clone()
    }

    pub(super) fn open(&self) -> io::Result<Source> {
        self.content().open()
    }

    /// The file, with the places where its debug information may be.
    pub(super) fn binary(&self) -> unspool_elf::Result<Binary> {
        let state = self.lock();
        let content = state.content.clone();
        let is_foreign = state.is_foreign;
        let foreign = state.foreign.as_ref().map(|(foreign, _)| foreign.clone());
        drop(state);

        let mut binary = Binary {
            elf: Elf::parse(content.open()?)?,
            debug: None,
            root: None,
            held_root: None,
        };
        if let Some(foreign) = foreign {
            binary.debug.clone_from(&foreign.debug);
            binary.held_root.clone_from(&foreign.root);
        }
        if is_foreign {
            binary.root = Some(foreign_root_path(binary.held_root.as_deref()));
        }
        Ok(binary)
    }

    /// Where the names of its frames are to come from.
    pub(super) fn origin(&self) -> Origin {
        // The closer remembers names before it closes a file. So if opening fails because of that,
        // the names are there by the time that the state is read.
        let binary = self.binary();
        let state = self.lock();
        let is_closed = state.hold == Hold::Closed;
        let is_foreign = state.is_foreign;
        let remembered = state.remembered.clone();
        drop(state);
        // A snapshot or a path may still give the bytes, but not the debug files that lay beside
        // them.
        let has_gone = is_closed && (is_foreign || !self.content().is_at_its_path());
        match (binary, remembered) {
            (Ok(_), Some(remembered)) if has_gone => Origin::Gone(remembered),
            (Ok(binary), _) => Origin::Open(binary),
            (Err(_), Some(remembered)) => Origin::Gone(remembered),
            (Err(_), None) => Origin::Skip,
        }
    }
}
