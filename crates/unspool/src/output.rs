//! The outputs of a profile.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use unspool_profile::{Format, Profile};

use crate::destination::{Destination, give_to_invoker};
use crate::{privacy, sources, terminal};

const STDOUT: &str = "/dev/stdout";

/// The files that a profile is to be written to.
pub(crate) struct Outputs {
    files: Vec<(Destination, Format)>,
    privacy: privacy::Arguments,
}

impl Outputs {
    pub(crate) fn check(paths: &[PathBuf]) -> Result<Self> {
        let check = |path: &PathBuf| {
            let (path, format) = match path.to_str() {
                Some("-" | STDOUT) => (Path::new(STDOUT), Format::Folded),
                _ => (path.as_path(), Format::from_path(path)?),
            };
            Ok((Destination::check(path)?, format))
        };
        let mut files: Vec<_> = paths.iter().map(check).collect::<Result<_>>()?;
        // A pipe can block, and must not hold up the files.
        files.sort_by_key(|(destination, _)| destination.is_stream());
        Ok(Self {
            files,
            privacy: privacy::Arguments::default(),
        })
    }

    pub(crate) fn with_privacy(self, privacy: privacy::Arguments) -> Self {
        Self { privacy, ..self }
    }

    pub(crate) fn would_replace(&self, other: &Destination) -> bool {
        self.files
            .iter()
            .any(|(destination, _)| destination.collides_with(other))
    }

    pub(crate) fn has_stream(&self) -> bool {
        self.files
            .iter()
            .any(|(destination, _)| destination.is_stream())
    }

    pub(crate) fn has(&self, format: Format) -> bool {
        self.files.iter().any(|output| output.1 == format)
    }

    /// Writes every file that it can, and says which. If none can be written, the profile is saved
    /// elsewhere.
    pub(crate) fn write(&self, profile: &mut Profile) -> Result<()> {
        if !self.privacy.with_source {
            privacy::withhold(profile);
        } else if self.has(Format::Html) {
            sources::fill_hottest(profile);
        }
        let (mut written, mut failures) = (Vec::new(), Vec::new());
        for (destination, format) in &self.files {
            match destination.write(|out| format.write(profile, out)) {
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

fn rescue(profile: &Profile) -> Option<PathBuf> {
    let mut file = tempfile::Builder::new()
        .prefix("unspool-")
        .suffix(".pb.gz")
        .tempfile()
        .ok()?;
    Format::Pprof.write(profile, file.as_file_mut()).ok()?;
    give_to_invoker(file.as_file());
    Some(file.keep().ok()?.1)
}
