//! Writes a profile to the files that `-o` names, each in the format of its extension.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use unspool_profile::{Format, Profile};

use super::destination::{Destination, give_to_invoker};
use super::{privacy, sources, terminal};

const STDOUT: &str = "/dev/stdout";

/// The files that a profile is to be written to.
pub(crate) struct Outputs {
    files: Vec<Output>,
    privacy: privacy::Arguments,
}

struct Output {
    destination: Destination,
    format: Format,
}

impl Output {
    fn check(path: &Path) -> Result<Self> {
        if matches!(path.to_str(), Some("-" | STDOUT)) {
            return Ok(Self {
                format: Format::Folded,
                destination: Destination::standard_output(STDOUT)?,
            });
        }
        Ok(Self {
            format: Format::from_path(path)?,
            destination: Destination::check(path)?,
        })
    }
}

impl Outputs {
    /// Fails if one of them could not be written, so that no work is done in vain.
    pub(crate) fn check(paths: &[PathBuf], privacy: privacy::Arguments) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            files.push(Output::check(path)?);
        }
        // A pipe can block, and must not hold up the files.
        files.sort_by_key(|file| file.destination.is_stream());
        Ok(Self { files, privacy })
    }

    pub(crate) fn would_replace(&self, other: &Destination) -> bool {
        self.files
            .iter()
            .any(|file| file.destination.collides_with(other))
    }

    pub(crate) fn has_stream(&self) -> bool {
        self.files.iter().any(|file| file.destination.is_stream())
    }

    pub(crate) fn has(&self, format: Format) -> bool {
        self.files.iter().any(|file| file.format == format)
    }

    /// Says which files will lack some of the profile's measures. Only pprof has room for more than one.
    pub(crate) fn note_other_measures(&self, profile: &Profile) {
        let shown = profile.measure();
        let others = profile.measures.iter().filter(|&measure| measure != shown);
        let others = Vec::from_iter(others.map(|measure| measure.name.as_str()));
        let files = self
            .files
            .iter()
            .filter(|file| file.format != Format::Pprof);
        let files = Vec::from_iter(files.map(|file| file.destination.path.display().to_string()));
        if others.is_empty() || files.is_empty() {
            return;
        }
        let emptiness = if profile.total() == 0 {
            ", which has no samples"
        } else {
            ""
        };
        terminal::note(format_args!(
            "{} can hold only one measure: {}{emptiness}. From a .pb.gz, `unspool report --sample-type` can pick {}",
            files.join(" and "),
            shown.name,
            others.join(", ")
        ));
    }

    /// Writes every file that it can, and says which. If none can be written, the profile is saved
    /// elsewhere.
    pub(crate) fn write(&self, profile: &mut Profile) -> Result<()> {
        if !self.privacy.with_source {
            privacy::withhold(profile);
        } else if self.has(Format::Html) {
            sources::fill_hottest(profile);
        }
        let mut written = Vec::new();
        let mut failures = Vec::new();
        for file in &self.files {
            let destination = &file.destination;
            match destination.write(|out| file.format.write(profile, out)) {
                Ok(()) => written.push(destination.path.display().to_string()),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        if !written.is_empty() {
            terminal::note(format_args!("wrote {}", written.join(", ")));
        } else if let Some(path) = rescue(profile) {
            terminal::note(format_args!(
                "wrote {} instead; `unspool report` converts it",
                path.display()
            ));
        }
        if failures.is_empty() {
            Ok(())
        } else {
            Err(anyhow!(failures.join("; ")))
        }
    }
}

/// Saves the profile in the temporary folder.
fn rescue(profile: &Profile) -> Option<PathBuf> {
    let mut file = tempfile::Builder::new()
        .prefix("unspool-")
        .suffix(".pb.gz")
        .tempfile()
        .ok()?;
    Format::Pprof.write(profile, file.as_file_mut()).ok()?;
    give_to_invoker(file.as_file());
    let (_, path) = file.keep().ok()?;
    Some(path)
}
