//! The flag that says where debug files are, for every command that names frames.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use unspool_session::Namer;
use unspool_symbols::Options;

use crate::output::progress::Progress;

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

    /// A namer that shows its progress on the terminal, until it is dropped.
    pub(crate) fn namer_with_progress(&self) -> Namer {
        let progress = Progress::new();
        Namer::new(self.options()).with_progress(move |done, all| {
            progress.show(format_args!("naming, {done} of {all} files"));
        })
    }
}
