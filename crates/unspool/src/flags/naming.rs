//! The flag that says where debug files are, for every command that names frames.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use unspool_session::{Namer, SampledProfile, Scope, TalliedRecording, assemble, name_waits};
use unspool_symbols::Options;

use crate::output::progress::Progress;
use crate::output::terminal;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// A folder with separate debug files or binaries, searched before /usr/lib/debug [repeatable]
    #[arg(long = "debug-dir", value_name = "DIR")]
    pub(crate) debug_folders: Vec<PathBuf>,
}

impl Arguments {
    /// Makes the profile of a recording, and says what was missing for it.
    pub(crate) fn name_recording(&self, tallied: TalliedRecording, scope: Scope) -> SampledProfile {
        terminal::notes(&tallied.recording.notes);
        let mut sampled = assemble(tallied);
        terminal::notes(sampled.files.problems());
        let notes = self.namer_with_progress().name(&mut sampled, scope);
        terminal::notes(notes);
        name_waits(&mut sampled);
        sampled
    }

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

    /// A namer that shows its progress on the terminal, until it is dropped.
    pub(crate) fn namer_with_progress(&self) -> Namer {
        let progress = Progress::new();
        Namer::new(self.options()).with_progress(move |done, all| {
            progress.show(format_args!("naming, {done} of {all} files"));
        })
    }
}
