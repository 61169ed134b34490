//! A profile named on the command line.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use unspool_profile::Profile;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// Which of a pprof file's values to read, such as inuse_space or peak_space [default: the file's own choice,
    /// or its last]
    #[arg(long, value_name = "NAME")]
    pub(crate) sample_type: Option<String>,
}

impl Arguments {
    /// A profile with no title takes its file's name for one.
    pub(crate) fn read(&self, path: &Path) -> Result<Profile> {
        let mut profile = self
            .read_as_it_is(path)
            .with_context(|| format!("cannot read {}", name(path)))?;
        if profile.title.is_empty() {
            profile.title = name(path.file_name().map_or(path, Path::new));
            profile.title_is_safe = true;
        }
        Ok(profile)
    }

    fn read_as_it_is(&self, path: &Path) -> Result<Profile> {
        let sample_type = self.sample_type.as_deref();
        if !is_standard(path) {
            return Ok(Profile::read(File::open(path)?, sample_type)?);
        }
        ensure!(
            !io::stdin().is_terminal(),
            "it is a terminal; pipe a profile in, or name a file"
        );
        Ok(Profile::read(io::stdin().lock(), sample_type)?)
    }
}

/// Whether it stands for standard input.
pub(crate) fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// What messages call it.
pub(crate) fn name(path: &Path) -> String {
    if is_standard(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}
