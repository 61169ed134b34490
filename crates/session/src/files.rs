//! Which of the sampler's files each mapping of a profile is in.

use std::collections::BTreeMap;

use unspool_elf::{Elf, FileOffset};
use unspool_profile::MappingId;
use unspool_sampler::{FileId, SampledFile};
use unspool_symbols::Origin;

/// A flood of unreadable files must not bury the summary.
const MAX_PROBLEMS_SHOWN: usize = 5;

/// What a mapping of the profile stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Region {
    /// The segment of a file that starts at this offset.
    Segment(FileId, FileOffset),
    /// A file whose segments are not known, or the parts of it outside them.
    Bytes(FileId),
    /// Code that no file backs and no runtime has named.
    Anonymous,
    Kernel,
    /// The frames that were named while sampling, under a mapping with this name.
    Named(&'static str),
}

/// The files that a profile's frames are in. Through it they can be read even if they have been
/// deleted, or were in a container that has gone.
#[derive(Clone)]
pub struct ProfileFiles {
    pub(crate) files: BTreeMap<FileId, SampledFile>,
    /// By mapping.
    pub(crate) regions: Vec<Region>,
}

impl ProfileFiles {
    /// A file that the recording still knew when the profile ended. It may have no frame there.
    pub fn get(&self, id: FileId) -> Option<&SampledFile> {
        self.files.get(&id)
    }

    /// The file whose segment a mapping is.
    pub fn of_mapping(&self, mapping: MappingId) -> Option<(FileId, &SampledFile)> {
        match self.regions[mapping.index()] {
            Region::Segment(id, _) => Some((id, &self.files[&id])),
            _ => None,
        }
    }

    /// Whether some frames are in a file that has been closed and is out of reach.
    pub fn has_gone_files(&self) -> bool {
        for region in &self.regions {
            if let Region::Segment(id, _) | Region::Bytes(id) = region
                && let Some(file) = self.files.get(id)
                // This test is the cheap one, since `origin` opens the file.
                && file.remembered().is_some()
                && matches!(file.origin(), Origin::Gone(_))
            {
                return true;
            }
        }
        false
    }

    /// Notes for the user on the files that could not be read.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for file in self.files.values() {
            if let Some(problem) = &file.problem {
                problems.push((&file.path, problem));
            }
        }
        problems.sort();
        problems.dedup();

        let mut notes = Vec::new();
        for (path, problem) in problems.iter().take(MAX_PROBLEMS_SHOWN) {
            notes.push(format!("cannot read all of {}: {problem}", path.display()));
        }
        if problems.len() > MAX_PROBLEMS_SHOWN {
            let more = problems.len() - MAX_PROBLEMS_SHOWN;
            notes.push(format!("{more} more files could not be read"));
        }
        notes
    }
}

/// The hash of a file's code, by which it can be recognised when it is named later.
pub fn code_hash(file: &SampledFile) -> Option<u64> {
    match parse(file) {
        Ok(elf) => elf.code_hash().ok(),
        Err(_) => file.remembered()?.code_hash,
    }
}

pub(crate) fn parse(file: &SampledFile) -> unspool_elf::Result<Elf> {
    Elf::parse(file.open()?)
}
