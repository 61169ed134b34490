//! Looks up the names of new frames at idle priority, holding each file open until that is done.
//!
//! A query can name what is left as long as the file is at its path. So a file is done at once only
//! when it is first seen, and when it goes out of reach; in between, reading it again may take only
//! a small share of the time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::time::ClockId;
use unspool_profile::{Frame, FrameId, MappingId, Profile};
use unspool_sampler::{FileId, SampledFile};
use unspool_symbols::{Options, Origin, name_frames};

use super::keeper::Message;
use crate::allocator;
use crate::assemble::{Assembly, origin_of};

/// The pause after reading a file again, as a multiple of the CPU time that took: for a file that a
/// query could read, and for one that it could not.
const PAUSES: [u32; 2] = [3000, 300];
/// Past this many files that wait, the oldest is let go without its names.
const MAX_FILES: usize = 256;

/// An interval, with the files that its frames are in.
pub(super) struct Sampled {
    pub(super) profile: Arc<Profile>,
    files: BTreeMap<FileId, SampledFile>,
    /// By mapping.
    file_ids: Vec<Option<FileId>>,
}

impl Sampled {
    /// `profile` is a copy of the assembly's, or is empty.
    pub(super) fn new(assembly: &Assembly, profile: Arc<Profile>) -> Self {
        let file_ids = (0..profile.mappings.len() as u32)
            .map(|id| assembly.file_of(MappingId(id)))
            .collect();
        Self {
            profile,
            files: assembly.files().clone(),
            file_ids,
        }
    }

    /// The file whose segment a mapping is.
    pub(super) fn file_of(&self, mapping: MappingId) -> Option<FileId> {
        self.file_ids[mapping.0 as usize]
    }
}

/// A file's frames, or with no file those that an earlier agent left.
struct Job {
    file: Option<(FileId, SampledFile)>,
    profile: Profile,
}

pub(super) struct Named {
    file: Option<FileId>,
    /// How many frames were asked about.
    asked: usize,
    pub(super) profile: Profile,
    pub(super) notes: Vec<String>,
    cost: Duration,
}

#[derive(Default)]
struct Pending {
    /// Held for as long as it has frames here.
    file: Option<SampledFile>,
    frames: Profile,
    is_under_way: bool,
    was_named: bool,
    was_out_of_reach: bool,
    /// The recording has let go of it.
    is_retired: bool,
}

pub(super) struct Namer {
    options: Options,
    jobs: Sender<Job>,
    files: BTreeMap<FileId, Pending>,
    /// For each kind of pause, when the last such job ended and what it cost.
    last: [Option<(Instant, Duration)>; 2],
    given_up: u64,
}

impl Namer {
    pub(super) fn start(options: Options, results: Sender<Message>) -> Result<Self> {
        let ((jobs, queue), own) = (channel::<Job>(), options.clone());
        std::thread::Builder::new()
            .name("unspool-names".into())
            .spawn(move || {
                super::idle::demote_this_thread();
                queue
                    .into_iter()
                    .try_for_each(|job| results.send(Message::Named(job.run(&own).into())).ok())
            })?;
        Ok(Self {
            options,
            jobs,
            files: BTreeMap::new(),
            last: [None; 2],
            given_up: 0,
        })
    }

    /// Starts on the frames that an earlier agent left, whose files must be searched for.
    pub(super) fn search_for(&self, left: Profile) {
        if !left.frames.is_empty() {
            let _ = self.jobs.send(Job {
                file: None,
                profile: left,
            });
        }
    }

    /// The frames that wait for their names, and those that were let go without.
    pub(super) fn counts(&self) -> (u64, u64) {
        (
            self.files
                .values()
                .map(|pending| pending.frames.frames.len() as u64)
                .sum(),
            self.given_up,
        )
    }

    /// Takes the `new` frames of an interval, and starts on what is due.
    pub(super) fn add(&mut self, interval: &Sampled, new: &[FrameId]) {
        for frame in new.iter().map(|id| &interval.profile.frames[id.0 as usize]) {
            let Some(id) = interval.file_of(frame.mapping) else {
                continue;
            };
            let Pending {
                file,
                frames: Profile {
                    mappings, frames, ..
                },
                ..
            } = self.files.entry(id).or_default();
            let own = &interval.profile.mappings[frame.mapping.0 as usize];
            let index = mappings
                .iter()
                .position(|mapping| mapping == own)
                .unwrap_or(mappings.len());
            mappings.extend((index == mappings.len()).then(|| own.clone()));
            frames.push(Frame {
                mapping: MappingId(index as u32),
                ..frame.clone()
            });
            file.get_or_insert_with(|| interval.files[&id].clone());
        }
        let mut may_repeat = [0, 1].map(|kind| {
            self.last[kind].is_none_or(|(time, cost)| time.elapsed() >= cost * PAUSES[kind])
        });
        let mut waiting: Vec<_> = self.files.iter_mut().collect();
        waiting.sort_by_key(|(_, pending)| std::cmp::Reverse(pending.frames.frames.len()));
        for (&id, pending) in waiting {
            let current = interval.files.get(&id);
            pending.is_retired = current.is_none();
            let Some(file) = pending.file.as_ref().filter(|_| !pending.is_under_way) else {
                continue;
            };
            let is_out_of_reach = !file.is_at_its_path();
            let has_gone = is_out_of_reach
                && (!pending.was_out_of_reach || current.is_none_or(|file| !file.is_mapped));
            if !pending.was_named
                || pending.is_retired
                || has_gone
                || std::mem::take(&mut may_repeat[usize::from(is_out_of_reach)])
            {
                (pending.is_under_way, pending.was_out_of_reach) = (true, is_out_of_reach);
                let _ = self.jobs.send(Job {
                    file: Some((id, file.clone())),
                    profile: pending.frames.clone(),
                });
            }
        }
        self.files
            .retain(|_, pending| pending.file.is_some() || !pending.is_retired);
        let retired = self
            .files
            .iter()
            .filter(|(_, pending)| pending.is_retired)
            .map(|(&id, _)| id);
        for id in retired.rev().skip(MAX_FILES).collect::<Vec<_>>() {
            self.given_up += self
                .files
                .remove(&id)
                .map_or(0, |pending| pending.frames.frames.len() as u64);
        }
    }

    /// Notes that a job is done.
    pub(super) fn settle(&mut self, named: &Named) {
        let Some(pending) = named.file.and_then(|id| self.files.get_mut(&id)) else {
            return;
        };
        if pending.was_named && !pending.is_retired {
            self.last[usize::from(pending.was_out_of_reach)] = Some((Instant::now(), named.cost));
        }
        (pending.is_under_way, pending.was_named) = (false, true);
        pending.frames.frames.drain(..named.asked);
        pending.file.take_if(|_| pending.frames.frames.is_empty());
    }

    /// Does one more file here, at our own priority. Those that a query could not read come first.
    pub(super) fn name_one_now(&mut self) -> Option<Named> {
        let waiting = self
            .files
            .iter()
            .filter_map(|(&id, pending)| Some((pending.file.as_ref()?.is_at_its_path(), id)));
        let (_, id) = waiting.min()?;
        let Pending { file, frames, .. } = self.files.remove(&id)?;
        Some(
            Job {
                file: Some((id, file?)),
                profile: frames,
            }
            .run(&self.options),
        )
    }
}

impl Job {
    fn run(self, options: &Options) -> Named {
        let Self { file, mut profile } = self;
        let spent = || {
            ClockId::CLOCK_PROCESS_CPUTIME_ID
                .now()
                .map(Duration::from)
                .unwrap_or_default()
        };
        let (before, origin) = (
            spent(),
            file.as_ref()
                .map_or(Origin::Search, |(_, file)| origin_of(file)),
        );
        let (asked, is_open) = (
            profile.frames.len(),
            !matches!(origin, Origin::Search | Origin::Skip),
        );
        let notes = name_frames(&mut profile, options, |_| origin.clone(), |_, _| {});
        // A file that is not found may turn up, as on a query's --debug-dir.
        profile
            .frames
            .retain(|frame| is_open || !frame.lines.is_empty() || frame.function_offset > 0);
        allocator::trim();
        Named {
            file: file.map(|(id, _)| id),
            asked,
            profile,
            notes,
            cost: spent().saturating_sub(before),
        }
    }
}
