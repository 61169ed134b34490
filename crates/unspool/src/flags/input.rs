//! A profile named on the command line.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unspool_profile::Profile;

use crate::import;
use crate::output::terminal;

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

    /// Chooses the measure of `model` if the file has it: the same events may have been recorded in another order.
    pub(crate) fn read_like(&self, path: &Path, model: &Profile) -> Result<Profile> {
        let profile = self.read(path)?;
        let wanted = model.measure();
        let name = profile
            .measures
            .contains(wanted)
            .then_some(wanted.name.as_str());
        Ok(profile.with_sample_type(name)?)
    }

    /// The sum of several.
    pub(crate) fn read_all(&self, paths: &[PathBuf]) -> Result<Profile> {
        if let [only] = paths {
            return self.read(only);
        }
        let mut profiles = Vec::new();
        for path in paths {
            profiles.push(match profiles.first() {
                Some(first) => self.read_like(path, first)?,
                None => self.read(path)?,
            });
        }
        let names = Vec::from_iter(paths.iter().map(|path| name(path)));
        Profile::merge(&profiles, &names).context("cannot add the profiles up")
    }

    fn read_as_it_is(&self, path: &Path) -> Result<Profile> {
        let sample_type = self.sample_type.as_deref();
        let file = open(path)?;
        let mut start = Vec::new();
        (&file)
            .take(import::MAGIC.len() as u64)
            .read_to_end(&mut start)?;
        let mut whole = start.as_slice().chain(&file);
        if start != import::MAGIC {
            return Ok(Profile::read(whole, sample_type)?);
        }

        let metadata = file.metadata()?;
        let mut profile = if metadata.is_file() {
            import::read(&file)?
        } else {
            // It is not read in order, and may be too large for memory.
            let mut copy = tempfile::tempfile().context("cannot create a temporary file")?;
            io::copy(&mut whole, &mut copy).context("cannot copy it to a temporary file")?;
            import::read(&copy)?
        };
        // perf's times count from the boot, so only the file's own time tells when it was recorded.
        if metadata.is_file() {
            profile.start = metadata.modified()?.checked_sub(profile.duration);
        }
        if sample_type.is_none() && profile.measures.len() > 1 {
            let names = Vec::from_iter(profile.measures.iter().map(|each| each.name.as_str()));
            terminal::note(format_args!(
                "{} has the events {}; --sample-type picks one",
                name(path),
                names.join(", ")
            ));
        }
        Ok(profile.with_sample_type(sample_type)?)
    }
}

fn open(path: &Path) -> Result<File> {
    if is_standard(path) {
        ensure!(
            !io::stdin().is_terminal(),
            "it is a terminal; pipe a profile in, or name a file"
        );
        return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    ensure!(
        !path.join("data.0").is_file(),
        "it is a folder that `perf record --threads` wrote; give the text of `perf script`"
    );
    Ok(File::open(path)?)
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
