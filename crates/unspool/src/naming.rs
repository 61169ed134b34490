//! The options and the step that `record` and `symbolize` share for naming frames.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use unspool_profile::{MappingId, Profile};
use unspool_symbols::{Options, Origin, name_frames};

use crate::terminal::{self, Progress};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// A folder with separate debug files or binaries, searched before /usr/lib/debug [repeatable]
    #[arg(long = "debug-dir", value_name = "DIR")]
    pub(crate) debug_folders: Vec<PathBuf>,
}

impl Arguments {
    pub(crate) fn check(&self) -> Result<()> {
        for folder in &self.debug_folders {
            ensure!(
                folder.is_dir(),
                "cannot search {} for debug files: no such folder",
                folder.display()
            );
        }
        Ok(())
    }

    pub(crate) fn options(&self) -> Options {
        Options {
            debug_folders: self.debug_folders.clone(),
            ..Options::from_env()
        }
    }

    /// Names the frames in files, and prints what was missing.
    pub(crate) fn name(&self, profile: &mut Profile, origin: impl Fn(MappingId) -> Origin + Sync) {
        let progress = Progress::new();
        let notes = name_frames(profile, &self.options(), origin, |done, all| {
            progress.show(format_args!("naming, {done} of {all} files"))
        });
        drop(progress);
        notes.into_iter().for_each(terminal::note);
    }
}
