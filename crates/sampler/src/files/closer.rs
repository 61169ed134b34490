//! The thread that closes the files of idle mounts. It names their frames first, since after an
//! unmount nobody can.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Weak};
use std::time::Instant;

use unspool_elf::{Error, FileOffset};
use unspool_symbols::{Detail, Remembered};

use super::handle::{Handle, Place};
use crate::Options;

/// A program that is run again and again is closed again and again. After reading its DWARF, that
/// is left alone for this many times as long as it took.
const REST: u32 = 100;

pub(super) struct Closer(Sender<Weak<Handle>>);

struct Settings {
    debug_folders: Vec<PathBuf>,
    names_files: bool,
}

impl Closer {
    pub(super) fn start(options: &Options) -> io::Result<Self> {
        let settings = Settings {
            debug_folders: options.debug_folders.clone(),
            names_files: options.names_files,
        };
        let (sender, queue) = channel::<Weak<Handle>>();
        std::thread::Builder::new()
            .name("unspool-closer".into())
            .spawn(move || {
                for handle in queue.iter().filter_map(|handle| handle.upgrade()) {
                    close(&handle, &settings);
                }
            })?;
        Ok(Self(sender))
    }

    pub(super) fn close(&self, handle: &Arc<Handle>) {
        handle.lock().place = Place::Closing;
        let _ = self.0.send(Arc::downgrade(handle));
    }
}

fn close(handle: &Handle, settings: &Settings) {
    loop {
        let mut state = handle.lock();
        // A process may have mapped it again.
        if state.place != Place::Closing {
            return;
        }
        if state.unnamed.is_empty() {
            state.content.close();
            state.foreign = None;
            state.place = Place::Closed;
            return;
        }
        let offsets = Vec::from_iter(std::mem::take(&mut state.unnamed));
        drop(state);
        // A file that trips a parser costs only its own names.
        let _ = catch_unwind(AssertUnwindSafe(|| remember(handle, &offsets, settings)));
    }
}

fn remember(handle: &Handle, offsets: &[FileOffset], settings: &Settings) {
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
    let (earlier, is_resting) = (
        state.remembered.clone(),
        state.rests_until.is_some_and(|until| started < until),
    );
    drop(state);

    // While the file is at its path, these names serve only if it is then unmounted.
    let detail = if !settings.names_files {
        Detail::Starts
    } else if is_resting && binary.root.is_none() && handle.is_at_its_path() {
        Detail::Functions
    } else {
        Detail::Lines
    };
    let mut remembered = earlier.map_or_else(|| Remembered::new(&binary.elf), Arc::unwrap_or_clone);
    remembered.learn(
        binary,
        &handle.path,
        offsets,
        detail,
        &settings.debug_folders,
    );

    let mut state = handle.lock();
    state.remembered = Some(Arc::new(remembered));
    if detail == Detail::Lines {
        state.rests_until = Some(Instant::now() + started.elapsed() * REST);
    }
}
