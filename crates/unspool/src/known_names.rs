//! Names the frames of one part of a recording after another, looking each address up once.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unspool_profile::{Frame, Line, Profile};
use unspool_sampler::FileId;
use unspool_symbols::{KernelNames, Options, name_frames};

use crate::assemble::Assembly;

/// Past this many, all are forgotten.
const MAX_KNOWN: usize = 1 << 16;
/// Modules and BPF programs come and go, so an address outside the kernel's own code has the list
/// read this often.
const BETWEEN_KERNEL_READINGS: Duration = Duration::from_secs(600);

pub(crate) struct KnownNames {
    options: Options,
    in_files: FxHashMap<(FileId, u64), Frame>,
    kernel: Option<(Result<KernelNames, String>, Instant)>,
}

impl KnownNames {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            options,
            in_files: FxHashMap::default(),
            kernel: None,
        }
    }

    /// Names the kernel's frames. The error says why it cannot.
    pub(crate) fn name_kernel(&mut self, profile: &mut Profile) -> Result<(), String> {
        for frame in profile
            .frames
            .iter_mut()
            .filter(|frame| frame.code.is_kernel())
        {
            self.kernel.take_if(|(names, read_at)| {
                names
                    .as_ref()
                    .is_ok_and(|names| !names.is_core(frame.address))
                    && read_at.elapsed() > BETWEEN_KERNEL_READINGS
            });
            let (names, _) = self
                .kernel
                .get_or_insert_with(|| (KernelNames::read(), Instant::now()));
            frame
                .lines
                .extend(names.as_ref()?.name(frame.address).map(|function| Line {
                    function,
                    ..Line::default()
                }));
        }
        Ok(())
    }

    /// Names the frames in files, and gives notes on what was missing.
    pub(crate) fn name_files(&mut self, assembly: &mut Assembly) -> Vec<String> {
        if self.in_files.len() > MAX_KNOWN {
            self.in_files.clear();
        }
        let key = |frame: &Frame| Some((assembly.file_of(frame.mapping)?, frame.address));
        let is_new =
            |frame: &&Frame| key(frame).is_some_and(|key| !self.in_files.contains_key(&key));
        let Profile {
            frames, mappings, ..
        } = &assembly.profile;
        let mut new = Profile {
            frames: frames.iter().filter(is_new).cloned().collect(),
            mappings: mappings.clone(),
            ..Profile::default()
        };
        let notes = name_frames(
            &mut new,
            &self.options,
            |mapping| assembly.origin(mapping),
            |_, _| {},
        );
        self.in_files.extend(
            new.frames
                .into_iter()
                .filter_map(|frame| Some((key(&frame)?, frame))),
        );
        let found: Vec<_> = frames
            .iter()
            .map(|frame| self.in_files.get(&key(frame)?))
            .collect();
        for (frame, known) in assembly.profile.frames.iter_mut().zip(found) {
            if let Some(known) = known {
                frame.lines.clone_from(&known.lines);
                frame.function_offset = known.function_offset;
            }
        }
        notes
    }
}
