//! Decides when the store's new frames are named, and has that done at idle priority. Each file is
//! held open until its frames have their names.
//!
//! A query can name what is left as long as the file is at its path. So a file is read at once only
//! when it is first seen, and when it is deleted, replaced or no longer used. In between, each
//! reading is followed by a pause that keeps naming to a small share of the CPU time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use unspool_linux::this_process::trim_allocator;
use unspool_linux::this_thread::run_only_when_idle;
use unspool_profile::{Frame, MappingId, Profile};
use unspool_sampler::{FileId, SampledFile};
use unspool_session::{Namer, ProfileFiles, Source};
use unspool_store::FrameTable;
use unspool_symbols::{Options, Origin};

use crate::message::{Message, NamedFrames, Reply};
use crate::metrics::process_cpu_time;

/// The pause after reading a file again, as a multiple of the CPU time that took.
const PAUSE_IF_AT_ITS_PATH: u32 = 3000;
/// The same for a file that no query could read, whose names are more urgent.
const PAUSE_IF_OUT_OF_REACH: u32 = 300;
/// Past this many files that wait after the recording has let go of them, the oldest are given up
/// without their names.
const MAX_RETIRED_FILES: usize = 256;

pub(super) struct NamingQueue {
    options: Options,
    jobs: Sender<Job>,
    files: BTreeMap<FileId, PendingFile>,
    at_its_path: Pause,
    out_of_reach: Pause,
    abandoned_frames: u64,
}

/// The frames of one file that wait for their names.
#[derive(Default)]
struct PendingFile {
    /// Held for as long as it has frames here.
    file: Option<SampledFile>,
    table: FrameTable,
    is_under_way: bool,
    /// Some of its frames have been named before.
    was_named: bool,
    /// It was not at its path when its last job started.
    was_out_of_reach: bool,
    /// The recording has let go of it, so no more frames will come.
    is_retired: bool,
}

/// The time for which files of one kind are not read again.
struct Pause {
    cost_multiple: u32,
    until: Instant,
}

/// A file's frames, or with no file those that an earlier agent left.
struct Job {
    file: Option<(FileId, SampledFile)>,
    table: FrameTable,
}

impl NamingQueue {
    /// Each job that is done is sent to `replies`, and must come back to [`Self::finish_job`].
    pub(super) fn start(options: Options, replies: Sender<Message>) -> Result<Self> {
        let (jobs, receiver) = channel();
        let threads_options = options.clone();
        std::thread::Builder::new()
            .name("unspool-names".into())
            .spawn(move || run_jobs(&receiver, &threads_options, &replies))?;
        Ok(Self {
            options,
            jobs,
            files: BTreeMap::new(),
            at_its_path: Pause::new(PAUSE_IF_AT_ITS_PATH),
            out_of_reach: Pause::new(PAUSE_IF_OUT_OF_REACH),
            abandoned_frames: 0,
        })
    }

    /// Starts on the frames that an earlier agent left, whose files must be searched for.
    pub(super) fn search_for(&self, table: FrameTable) {
        if !table.frames.is_empty() {
            let _ = self.jobs.send(Job { file: None, table });
        }
    }

    /// The frames that wait for their names.
    pub(super) fn unnamed_frames(&self) -> u64 {
        self.files
            .values()
            .map(|pending| pending.table.frames.len() as u64)
            .sum()
    }

    /// The frames that were given up without names.
    pub(super) fn abandoned_frames(&self) -> u64 {
        self.abandoned_frames
    }

    /// Adds a frame of `profile`, if it is in a file.
    pub(super) fn add(&mut self, frame: &Frame, profile: &Profile, files: &ProfileFiles) {
        let Some((id, file)) = files.of_mapping(frame.mapping) else {
            return;
        };
        let pending = self.files.entry(id).or_default();
        pending.file.get_or_insert_with(|| file.clone());

        let FrameTable { mappings, frames } = &mut pending.table;
        let mapping = profile.mapping(frame.mapping);
        let index = match mappings.iter().position(|known| known == mapping) {
            Some(index) => index,
            None => {
                mappings.push(mapping.clone());
                mappings.len() - 1
            }
        };
        frames.push(Frame {
            mapping: MappingId(index as u32),
            ..frame.clone()
        });
    }

    /// `current` has the files that the recording knew at the end of its latest interval.
    pub(super) fn start_due_jobs(&mut self, current: &ProfileFiles) {
        // After a pause, one file of that kind is read again: the one with the most frames.
        let mut may_repeat_at_its_path = self.at_its_path.is_over();
        let mut may_repeat_out_of_reach = self.out_of_reach.is_over();
        let mut waiting: Vec<_> = self.files.iter_mut().collect();
        waiting.sort_by_key(|(_, pending)| Reverse(pending.table.frames.len()));

        for (&id, pending) in waiting {
            pending.is_retired = current.get(id).is_none();
            let Some(file) = &pending.file else {
                continue;
            };
            if pending.is_under_way {
                continue;
            }
            let is_out_of_reach = !file.is_at_its_path();
            let is_mapped = current.get(id).is_some_and(|file| file.is_mapped);
            // A deleted file that is still in use is urgent only the first time.
            let has_gone = is_out_of_reach && !(pending.was_out_of_reach && is_mapped);
            let is_urgent = !pending.was_named || pending.is_retired || has_gone;
            if !is_urgent {
                let may_repeat = if is_out_of_reach {
                    &mut may_repeat_out_of_reach
                } else {
                    &mut may_repeat_at_its_path
                };
                if !*may_repeat {
                    continue;
                }
                *may_repeat = false;
            }

            pending.is_under_way = true;
            pending.was_out_of_reach = is_out_of_reach;
            let _ = self.jobs.send(Job {
                file: Some((id, file.clone())),
                table: pending.table.clone(),
            });
        }
        self.forget_retired_files();
    }

    fn forget_retired_files(&mut self) {
        self.files
            .retain(|_, pending| pending.file.is_some() || !pending.is_retired);
        let mut retired = Vec::new();
        for (&id, pending) in &self.files {
            if pending.is_retired {
                retired.push(id);
            }
        }
        // Ids rise with time, so the first are the oldest.
        let excess = retired.len().saturating_sub(MAX_RETIRED_FILES);
        for id in &retired[..excess] {
            if let Some(pending) = self.files.remove(id) {
                self.abandoned_frames += pending.table.frames.len() as u64;
            }
        }
    }

    /// Takes the frames of a job that is done off their file's list.
    pub(super) fn finish_job(&mut self, named: &NamedFrames) {
        let Some(pending) = named.file.and_then(|id| self.files.get_mut(&id)) else {
            return;
        };
        let was_repeat = pending.was_named && !pending.is_retired;
        if was_repeat && pending.was_out_of_reach {
            self.out_of_reach.start(named.cost);
        } else if was_repeat {
            self.at_its_path.start(named.cost);
        }
        pending.is_under_way = false;
        pending.was_named = true;
        pending.table.frames.drain(..named.asked);
        if pending.table.frames.is_empty() {
            pending.file = None;
        }
    }

    /// Does one more file on the caller's thread, at its priority. Those that a query could not
    /// read come first.
    pub(super) fn name_one_now(&mut self) -> Option<NamedFrames> {
        let mut first_at_its_path = None;
        let mut first_out_of_reach = None;
        for (&id, pending) in &self.files {
            let Some(file) = &pending.file else {
                continue;
            };
            if !file.is_at_its_path() {
                first_out_of_reach = Some(id);
                break;
            }
            first_at_its_path.get_or_insert(id);
        }
        let id = first_out_of_reach.or(first_at_its_path)?;
        let pending = self.files.remove(&id)?;
        let job = Job {
            file: Some((id, pending.file?)),
            table: pending.table,
        };
        Some(job.run(&self.options))
    }
}

impl Pause {
    fn new(cost_multiple: u32) -> Self {
        Self {
            cost_multiple,
            until: Instant::now(),
        }
    }

    fn start(&mut self, cost: Duration) {
        self.until = Instant::now() + cost * self.cost_multiple;
    }

    fn is_over(&self) -> bool {
        Instant::now() >= self.until
    }
}

fn run_jobs(jobs: &Receiver<Job>, options: &Options, replies: &Sender<Message>) {
    run_only_when_idle();
    for job in jobs {
        let reply = Reply::Named(job.run(options));
        if replies.send(Message::Reply(reply)).is_err() {
            return;
        }
    }
}

impl Job {
    fn run(self, options: &Options) -> NamedFrames {
        let Self { file, mut table } = self;
        let started = process_cpu_time();
        let asked = table.frames.len();
        let origin = match &file {
            Some((_, file)) => file.origin(),
            None => Origin::Search,
        };
        // The store remembers what has been named, so this namer needs no cache.
        let source = |_| Source::Other(&origin);
        let notes =
            Namer::new(options.clone()).name_frames(&mut table.frames, &table.mappings, source);

        // The store is not told that a frame has no name unless its file was read. A file that was
        // not found may yet turn up, as in a query's --debug-dir.
        if matches!(origin, Origin::Search | Origin::Skip) {
            table
                .frames
                .retain(|frame| !frame.lines.is_empty() || frame.function_offset > 0);
        }
        trim_allocator();
        NamedFrames {
            file: file.map(|(id, _)| id),
            asked,
            frames: table,
            notes,
            cost: process_cpu_time().saturating_sub(started),
        }
    }
}
