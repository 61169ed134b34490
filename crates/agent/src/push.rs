//! The way to a backend: a thread that names frames where the backend needs that, and hands each
//! profile to the pusher.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use unspool_elf::{DebugSearch, Source};
use unspool_linux::this_process::trim_allocator;
use unspool_profile::{MappingId, counted, grouped};
use unspool_push::{Opener, Pusher, Settings};
use unspool_sampler::SampledFile;
use unspool_session::{Namer, ProfileFiles, SampledProfile, Scope};
use unspool_symbols::{Options, Origin};

use crate::report::Reporter;
use crate::wait::wait_until;

/// With this many intervals waiting for their names, the next is dropped.
const MAX_WAITING: usize = 32;
/// At the end, the last profiles have this long to be named, and as long again to be sent.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

/// Where and how to push.
pub struct PushConfig {
    /// The backend.
    pub settings: Settings,
    /// The folder where profiles wait for it. With none, they wait in memory.
    pub spool: Option<PathBuf>,
    /// Past this many bytes, the oldest that wait are dropped.
    pub spool_size: u64,
    /// Whether native frames go with their source lines and inlined functions.
    pub sends_lines: bool,
}

pub(crate) struct Push {
    queue: PushQueue,
    thread: JoinHandle<()>,
    reporter: Reporter,
}

/// The keeper's end of the queue of intervals that are to be pushed.
#[derive(Clone)]
pub(crate) struct PushQueue {
    intervals: SyncSender<SampledProfile>,
    pusher: Arc<Pusher>,
}

impl PushQueue {
    /// Never waits. An interval that finds no room is counted as dropped.
    pub(crate) fn add(&self, sampled: SampledProfile) {
        if let Err(TrySendError::Full(sampled) | TrySendError::Disconnected(sampled)) =
            self.intervals.try_send(sampled)
        {
            self.pusher.count_backlog(sampled.profile.total());
        }
    }
}

impl Push {
    pub(crate) fn start(
        config: PushConfig,
        mut naming: Options,
        reporter: &Reporter,
    ) -> Result<Self> {
        let pushers_reporter = reporter.clone();
        let report = move |line| pushers_reporter.note(line);
        let pusher = Pusher::start(
            config.settings,
            config.spool.as_deref(),
            config.spool_size,
            report,
        );
        let pusher = Arc::new(pusher.map_err(|cause| anyhow!("cannot push: {cause}"))?);
        if config.spool.is_none() {
            reporter.note(
                "profiles wait for the backend in memory; with --spool they would survive a \
                 restart",
            );
        }

        naming.skips_dwarf = !config.sends_lines;
        let (intervals, receiver) = sync_channel(MAX_WAITING);
        let queue = PushQueue {
            intervals,
            pusher: pusher.clone(),
        };
        let thread = std::thread::Builder::new()
            .name("unspool-spool".into())
            .spawn(move || name_and_push(&receiver, naming, &pusher))?;
        Ok(Self {
            queue,
            thread,
            reporter: reporter.clone(),
        })
    }

    pub(crate) fn queue(&self) -> PushQueue {
        self.queue.clone()
    }

    pub(crate) fn pusher(&self) -> Arc<Pusher> {
        self.queue.pusher.clone()
    }

    /// Sends what it can, and reports what is left. The keeper must have dropped its [`PushQueue`],
    /// or the thread would wait for more.
    pub(crate) fn finish(self) {
        let PushQueue { intervals, pusher } = self.queue;
        drop(intervals);
        wait_until(Instant::now() + FINISH_TIMEOUT, || {
            self.thread.is_finished()
        });
        if !self.thread.is_finished() {
            self.reporter
                .note("the last profiles were not named in time, and are not pushed");
        }

        let counts = pusher.finish(Instant::now() + FINISH_TIMEOUT);
        if counts.waiting_uploads > 0 {
            self.reporter.note(format_args!(
                "the backend may lack {}, whose frames it cannot name until they are next sampled",
                counted(counts.waiting_uploads, "file")
            ));
        }
        self.reporter.note(format_args!(
            "pushed {}; {} left in the spool, {} dropped",
            counted(counts.sent, "sample"),
            grouped(counts.waiting),
            grouped(counts.dropped.values().sum::<u64>())
        ));
    }
}

fn name_and_push(intervals: &Receiver<SampledProfile>, naming: Options, pusher: &Pusher) {
    let debug_folders = naming.debug_folders.clone();
    let mut namer = Namer::new(naming).with_cache();
    for mut sampled in intervals {
        // A backend that names frames itself needs their files, and one that has gone cannot be
        // uploaded.
        if pusher.needs_names(&sampled.profile) || sampled.files.has_gone_files() {
            namer.name(&mut sampled, Scope::Files);
        }
        let SampledProfile { profile, files, .. } = sampled;
        pusher.push(profile, |mapping| {
            debug_file_opener(&files, MappingId(mapping as u32), &debug_folders)
        });
        trim_allocator();
    }
}

/// A way to open a mapping's debug file later. It holds nothing open, since an upload may wait for
/// a long time.
fn debug_file_opener(
    files: &ProfileFiles,
    mapping: MappingId,
    folders: &[PathBuf],
) -> Option<Opener> {
    let (_, file) = files.of_mapping(mapping)?;
    if !matches!(file.origin(), Origin::Open(_)) {
        return None;
    }
    let file = file.clone();
    let folders = folders.to_vec();
    Some(Box::new(move || open_debug_file(&file, &folders)))
}

/// The separate debug file of `file`, or else that file itself.
fn open_debug_file(file: &SampledFile, folders: &[PathBuf]) -> Option<Source> {
    let Origin::Open(binary) = file.origin() else {
        return None;
    };
    let search = DebugSearch {
        folders: folders.into(),
        root: binary.root.clone(),
    };
    let debug = binary
        .debug
        .clone()
        .or_else(|| search.find(&binary.elf, &file.path));
    match debug {
        Some((_, debug)) => Some(debug.source().clone()),
        None => Some(binary.elf.source().clone()),
    }
}
