//! The thread that closes the files of unused mounts. It names their frames first, since after an
//! unmount nobody can.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Weak};
use std::time::Instant;

use unspool_elf::{Error, FileOffset};
use unspool_symbols::{Detail, Remembered};

use super::handle::{Handle, Hold};
use crate::options::Options;

/// A program that is run again and again is closed again and again. After reading its DWARF, that
/// is left alone for this many times as long as it took.
const REST: u32 = 100;

pub(crate) struct Closer(Sender<Weak<Handle>>);

/// How the frames of a closing file are named.
struct Naming {
    debug_folders: Vec<PathBuf>,
    names_files: bool,
}

impl Closer {
    pub(crate) fn start(options: &Options) -> io::Result<Self> {
        let naming = Naming {
            debug_folders: options.debug_folders.clone(),
            names_files: options.names_files,
        };
        let (sender, queue) = channel::<Weak<Handle>>();
        std::thread::Builder::new()
            .name("unspool-closer".into())
            .spawn(move || {
                for handle in queue.iter().filter_map(|handle| handle.upgrade()) {
                    close(&handle, &naming);
                }
            })?;
        Ok(Self(sender))
    }

    pub(super) fn close(&self, handle: &Arc<Handle>) {
        handle.lock().hold = Hold::Closing;
        let _ = self.0.send(Arc::downgrade(handle));
    }
}

fn close(handle: &Handle, naming: &Naming) {
    loop {
        let mut state = handle.lock();
        // A process may have mapped it again.
        if state.hold != Hold::Closing {
            return;
        }
        if state.unnamed.is_empty() {
            let by_path = state.content.closed();
            let content = std::mem::replace(&mut state.content, by_path);
            let debug_info = state.foreign.take();
            state.hold = Hold::Closed;
            // The lock goes first, since closing can wait for the file system.
            drop(state);
            drop((content, debug_info));
            return;
        }
        let offsets = Vec::from_iter(std::mem::take(&mut state.unnamed));
        drop(state);
        // A file that trips a parser costs only its own names.
        let _ = catch_unwind(AssertUnwindSafe(|| remember(handle, &offsets, naming)));
    }
}

fn remember(handle: &Handle, offsets: &[FileOffset], naming: &Naming) {
    let binary = match handle.binary() {
        Ok(binary) => binary,
        Err(Error::NotElf) => {
            handle.lock().remembered = Some(Arc::default());
            return;
        }
        // Whoever makes the profile meets the same error, and reports it.
        Err(_) => return,
    };
    let started = Instant::now();
    let state = handle.lock();
    let earlier = state.remembered.clone();
    let is_resting = state.rests_until.is_some_and(|until| started < until);
    drop(state);

    // While the file is at its path, these names serve only if it is then unmounted.
    let detail = if !naming.names_files {
        Detail::Starts
    } else if is_resting && binary.root.is_none() && handle.content().is_at_its_path() {
        Detail::Functions
    } else {
        Detail::Lines
    };
    let mut remembered = earlier.map_or_else(|| Remembered::new(&binary.elf), Arc::unwrap_or_clone);
    remembered.learn(binary, &handle.path, offsets, detail, &naming.debug_folders);

    let mut state = handle.lock();
    state.remembered = Some(Arc::new(remembered));
    if detail == Detail::Lines {
        state.rests_until = Some(Instant::now() + started.elapsed() * REST);
    }
}
