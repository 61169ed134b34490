//! `--push`: its flags, and the thread that names frames for the backends that need them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use unspool_elf::{DebugSearch, Source};
use unspool_profile::MappingId;
use unspool_push::{Flags, Opener, Pusher, Settings};
use unspool_sampler::SampledFile;
use unspool_symbols::{Options, Origin};

use crate::assemble::Assembly;
use crate::known_names::KnownNames;
use crate::terminal::{self, counted, grouped};
use crate::{allocator, sampling};

/// With this many intervals waiting for their names, the next is dropped.
const MAX_WAITING: usize = 32;
/// At the end, the last profiles have this long to be named and sent.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Pushing")]
pub(super) struct Arguments {
    /// Send profiles to otlp+http://, otlp+grpc://, pyroscope+http:// or parca+grpc://HOST:PORT,
    /// each also with s for TLS; or to `otlp`, which the OTEL_EXPORTER_OTLP_* variables describe
    #[arg(long, value_name = "URL")]
    push: Option<String>,
    /// A file with a bearer token, which is read again for each request
    #[arg(long, value_name = "FILE", requires = "push")]
    push_token_file: Option<PathBuf>,
    /// The tenant, for the header X-Scope-OrgID
    #[arg(long, value_name = "ID", requires = "push")]
    push_tenant: Option<String>,
    /// A further header [repeatable]
    #[arg(long = "push-header", value_name = "NAME=VALUE", requires = "push")]
    push_headers: Vec<String>,
    /// A PEM file of the authorities to trust, in place of the system's
    #[arg(long, value_name = "FILE", requires = "push")]
    push_ca: Option<PathBuf>,
    /// How long one request may take [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "push", value_parser = sampling::parse_duration)]
    push_timeout: Option<Duration>,
    /// Send native frames with their source lines and inlined functions, which takes much more CPU
    /// time and memory
    #[arg(long, requires = "push")]
    push_lines: bool,
    /// Over OTLP, send process.pid and thread.id; Pyroscope would make a series of each
    #[arg(long, requires = "push")]
    push_pids: bool,
    /// The folder where profiles wait for the backend [default: spool in --data; without that,
    /// memory]
    #[arg(long, value_name = "DIR", requires = "push")]
    spool: Option<PathBuf>,
    /// Past this, the oldest that wait are dropped
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = super::arguments::parse_limit)]
    spool_size: u64,
}

impl Arguments {
    pub(super) fn settings(&self) -> Result<Option<Settings>> {
        let Some(url) = self.push.clone() else {
            return Ok(None);
        };
        let (token_file, tenant, authority) = (
            self.push_token_file.clone(),
            self.push_tenant.clone(),
            self.push_ca.clone(),
        );
        let flags = Flags {
            url,
            token_file,
            tenant,
            headers: self.push_headers.clone(),
            authority,
            timeout: self.push_timeout,
            sends_pids: self.push_pids,
        };
        Settings::new(&flags, |name| std::env::var(name).ok())
            .map(Some)
            .map_err(|cause| anyhow!("cannot push: {cause}"))
    }

    pub(super) fn start(
        &self,
        settings: Settings,
        data: Option<&Path>,
        naming: Options,
    ) -> Result<Push> {
        let spool = self.spool.clone().or(data.map(|data| data.join("spool")));
        let pusher = Pusher::start(settings, spool.as_deref(), self.spool_size, terminal::note);
        let pusher = Arc::new(pusher.map_err(|cause| anyhow!("cannot push: {cause}"))?);
        if spool.is_none() {
            terminal::note(
                "profiles wait for the backend in memory; with --spool they would survive a restart",
            );
        }
        let ((intervals, queue), own) = (sync_channel::<Assembly>(MAX_WAITING), pusher.clone());
        let (folders, mut names) = (
            naming.debug_folders.clone(),
            KnownNames::new(Options {
                skips_dwarf: !self.push_lines,
                ..naming
            }),
        );
        let thread = std::thread::Builder::new()
            .name("unspool-spool".into())
            .spawn(move || {
                for mut assembly in queue {
                    // A file that has gone cannot be sent to a backend that names frames itself.
                    if own.needs_names(&assembly.profile) || assembly.has_gone_files() {
                        names.name_files(&mut assembly);
                    }
                    let profile = std::mem::take(&mut assembly.profile);
                    own.push(profile, |mapping| {
                        debug_file(&assembly, MappingId(mapping as u32), &folders)
                    });
                    allocator::trim();
                }
            })?;
        Ok(Push {
            inlet: Inlet { intervals, pusher },
            thread,
        })
    }
}

/// The way to a mapping's debug file. It holds nothing open, since an upload may wait for a long
/// time.
fn debug_file(assembly: &Assembly, mapping: MappingId, folders: &[PathBuf]) -> Option<Opener> {
    let file = assembly.files()[&assembly.file_of(mapping)?].clone();
    if !matches!(file.origin(), Origin::Open(_)) {
        return None;
    }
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
    match binary
        .debug
        .clone()
        .or_else(|| search.find(&binary.elf, &file.path))
    {
        Some((_, debug)) => Some(debug.source().clone()),
        None => Some(binary.elf.source().clone()),
    }
}

pub(super) struct Push {
    pub(super) inlet: Inlet,
    thread: JoinHandle<()>,
}

#[derive(Clone)]
pub(super) struct Inlet {
    intervals: SyncSender<Assembly>,
    pub(super) pusher: Arc<Pusher>,
}

impl Inlet {
    pub(super) fn give(&self, assembly: Assembly) {
        if let Err(TrySendError::Full(assembly) | TrySendError::Disconnected(assembly)) =
            self.intervals.try_send(assembly)
        {
            self.pusher.count_backlog(assembly.profile.total());
        }
    }
}

impl Push {
    /// Must come after the last [`Inlet`] has gone.
    pub(super) fn finish(self) {
        let (Inlet { intervals, pusher }, deadline) = (self.inlet, Instant::now() + PATIENCE);
        drop(intervals);
        while !self.thread.is_finished() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        if !self.thread.is_finished() {
            terminal::note("the last profiles were not named in time, and are not pushed");
        }
        let counts = pusher.finish(Instant::now() + PATIENCE);
        if counts.waiting_uploads > 0 {
            let files = counted(counts.waiting_uploads, "file");
            terminal::note(format_args!(
                "the backend may lack {files}, whose frames it cannot name until they are next sampled"
            ));
        }
        let [waiting, dropped] = [counts.waiting, counts.dropped.values().sum()].map(grouped);
        terminal::note(format_args!(
            "pushed {}; {waiting} left in the spool, {dropped} dropped",
            counted(counts.sent, "sample")
        ));
    }
}
