//! A profile named on the command line.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unspool_profile::Profile;

use crate::import;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// Which of a file's values to read, such as inuse_space, peak_space or one of perf's events [default: the file's own choice,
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

    /// The sum of several.
    pub(crate) fn read_all(&self, paths: &[PathBuf]) -> Result<Profile> {
        if let [only] = paths {
            return self.read(only);
        }
        let profiles = paths.iter().map(|path| self.read(path));
        let profiles = profiles.collect::<Result<Vec<_>>>()?;
        Profile::merge(&profiles).context("cannot add the profiles up")
    }

    fn read_as_it_is(&self, path: &Path) -> Result<Profile> {
        let sample_type = self.sample_type.as_deref();
        if !is_standard(path) {
            let file = File::open(path)?;
            let mut start = [0; import::MAGIC.len()];
            if file.read_exact_at(&mut start, 0).is_ok() && start == *import::MAGIC {
                return Ok(import::read(file)?.with_sample_type(sample_type)?);
            }
            return Ok(Profile::read(file, sample_type)?);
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
