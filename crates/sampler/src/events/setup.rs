//! Chooses a walker and a scope for a target, and opens the events.

use std::io;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::events::sources::{Samples, Sources};
use crate::{Options, Target, Trigger, Walker};
use unspool_linux::bpf::{self, Publisher, Purpose};
use unspool_linux::cpus::Watch;
use unspool_linux::error::{Error, Result};
use unspool_linux::perf::{self, Events, Ring, Scope};
use unspool_linux::privilege::{self, remedy};

/// A CPU's ring of changes holds those of about 500 short processes.
const CHANGES_RING_BYTES: usize = 512 << 10;

/// A CPU's ring of context switches holds 30 ms of the worst storm.
const SWITCHES_RING_BYTES: usize = 2 << 20;
/// The rate that rings are sized for when the program decides it.
const BURST_RATE: u64 = 250_000;

/// The rings for copies of stacks are shrunk to fit this, down to 1 MiB each.
const ALL_COPY_RINGS_BYTES: usize = 128 << 20;

/// Everything that a recording has open.
pub(crate) struct Opened {
    pub(crate) cpus: Watch,
    pub(crate) sources: Sources,
    pub(crate) publisher: Option<Publisher>,
    pub(crate) notes: Vec<String>,
}

pub(crate) fn open(options: &Options, target: &Target<'_>) -> Result<Opened> {
    options.check()?;
    target.check()?;
    raise_limits();
    // Without privilege, the rings of changes can take all the memory that may be locked, and leave
    // none for samples.
    match attempt(options, target, CHANGES_RING_BYTES) {
        Err(Failure::Events(error)) if Ring::is_too_large(&error) => {
            attempt(options, target, Ring::MIN_BYTES)
        }
        other => other,
    }
    .map_err(|failure| match failure {
        Failure::Events(error) => explain(error, target),
        Failure::Other(error) => error,
    })
}

enum Failure {
    Events(io::Error),
    Other(Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Events(error)
    }
}

fn attempt(
    options: &Options,
    target: &Target<'_>,
    change_bytes: usize,
) -> std::result::Result<Opened, Failure> {
    let (watch_of_cpus, cpus) = Watch::start().map_err(Failure::Other)?;

    let trigger = &options.trigger;
    let rate = if matches!(trigger, Trigger::Cpu) {
        options.frequency.into()
    } else {
        BURST_RATE
    };
    let call_period = trigger
        .event_period()
        .filter(|_| matches!(trigger, Trigger::Call(..)));
    let load = |only_targets: bool| {
        bpf::load(&Purpose {
            samples_per_second: rate * cpus.len() as u64,
            only_targets: only_targets
                || call_period.is_some() && !matches!(target, Target::Machine),
            cross_check: options.cross_check,
            has_exclusions: options.filter.is_some(),
            sees_switches: trigger.sees_waits(),
            call_period,
        })
    };
    let (wants_kernel, is_pids) = (
        options.walker != Walker::User,
        matches!(target, Target::Pids(_)),
    );

    // Entering a cgroup and opening the first event each wait for an RCU grace period, as long as
    // loading BPF takes.
    let (mut walker, watching) = std::thread::scope(|threads| {
        let watching = threads.spawn(|| watch(target, &cpus, change_bytes, wants_kernel));
        (
            wants_kernel.then(|| load(is_pids)),
            watching
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        )
    });
    let mut why_not_kernel = None;
    let mut watching = watching?;
    let needs_filter = target.is_part_of(&watching.0);
    if needs_filter && !is_pids {
        drop(walker);
        walker = Some(load(true));
    }
    let walker = match walker.transpose() {
        Err(cause) if options.walker == Walker::Kernel => {
            let message =
                format!("cannot use the kernel walker: {cause}; --walker user works without it");
            return Err(Failure::Other(Error(message)));
        }
        Err(cause) => {
            why_not_kernel = Some(cause);
            if needs_filter {
                drop(watching);
                watching = watch(target, &cpus, change_bytes, false)?;
            }
            None
        }
        Ok(walker) => walker,
    };
    let (scope, change_rings, changes) = watching;

    let (samples, publisher) = match walker {
        Some((program, ring, publisher)) => {
            (Samples::Walked(program, Box::new(ring)), Some(publisher))
        }
        None => {
            // Each sample takes 64 KiB, and a ring holds an eighth of a second of them.
            let most = if matches!(trigger, Trigger::Cpu) {
                16 << 20
            } else {
                64 << 20
            };
            let wanted = (rate as usize * (8 << 10)).next_power_of_two().min(most);
            let bytes = wanted
                .min(ALL_COPY_RINGS_BYTES / cpus.len().next_power_of_two())
                .max(1 << 20);
            (Samples::Copied(Ring::open_all(&cpus, bytes, false)?), None)
        }
    };
    let (rings, program) = match &samples {
        Samples::Walked(program, _) => (&change_rings, Some(program.fd())),
        Samples::Copied(rings) => (rings, None),
    };
    let open = |(kind, period)| Ok((kind, Events::sampler(&scope, rings, kind, period, program)?));
    let samplers: io::Result<Vec<_>> = trigger
        .events(options.period())
        .and_then(|all| all.into_iter().map(open).collect());
    let samplers = samplers.map_err(|error| match trigger.refusal(&error) {
        Some(cause) => Failure::Other(Error(format!("cannot sample {target}: {cause}"))),
        None => error.into(),
    })?;
    let switches = trigger.sees_waits().then(|| {
        let rings = Ring::open_all(&cpus, SWITCHES_RING_BYTES, false)?;
        io::Result::Ok((Events::switches(&scope, &rings)?, rings))
    });
    let clock = &samplers[0].1;
    let blind = if clock.sees_kernel() {
        ""
    } else {
        " and no time in the kernel"
    };
    let note = match (why_not_kernel, &samples) {
        (Some(cause), _) => Some(format!(
            "using the user walker, which sees at most 64 KiB of a stack{blind}: {cause}"
        )),
        (None, Samples::Walked(program, _)) => program.note.clone(),
        (None, Samples::Copied(_)) => (!clock.sees_kernel())
            .then(|| format!("time in the kernel is not sampled; {}", remedy(1))),
    };
    let misses_tasks =
        call_period.is_some() && publisher.is_none() && matches!(scope, Scope::Threads(_));
    let blind_spot = "without the kernel walker, calls are seen only in the threads that exist now";
    let notes = note
        .into_iter()
        .chain(misses_tasks.then(|| blind_spot.into()))
        .collect();
    let (switches, weight, state) = (
        switches.transpose()?,
        trigger.event_period(),
        Default::default(),
    );
    let sources = Sources {
        scope,
        change_rings,
        changes,
        switches,
        samplers,
        samples,
        weight,
        state,
    };
    Ok(Opened {
        cpus: watch_of_cpus,
        sources,
        publisher,
        notes,
    })
}

pub(crate) fn raise_limits() {
    for resource in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_MEMLOCK] {
        let _ = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard));
    }
    let _ = setrlimit(
        Resource::RLIMIT_MEMLOCK,
        libc::RLIM_INFINITY,
        libc::RLIM_INFINITY,
    );
}

/// Starts the records of changes in the best scope that serves `target` and is allowed.
fn watch(
    target: &Target<'_>,
    cpus: &[u32],
    bytes: usize,
    can_filter: bool,
) -> io::Result<(Scope, Vec<Ring>, Events)> {
    let (cgroup, rings) = std::thread::scope(|threads| {
        let rings = threads.spawn(|| Ring::open_all(cpus, bytes, true));
        let cgroup = match target {
            Target::Launch(launch) => Some(launch.confine()),
            Target::Cgroup(path) => Some(std::fs::File::open(path)),
            Target::Pids(_) | Target::Machine => None,
        };
        (
            cgroup,
            rings
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        )
    });
    let rings = rings?;
    let pids = match target {
        Target::Launch(launch) => Some(vec![launch.pid()]),
        Target::Pids(pids) => Some(pids.clone()),
        Target::Cgroup(_) | Target::Machine => None,
    };
    let machine = matches!(target, Target::Machine) || can_filter && pids.is_some();
    let scopes = [
        cgroup.map(|folder| folder.map(Scope::Cgroup)),
        machine.then_some(Ok(Scope::Machine)),
        pids.map(Scope::Threads).map(Ok),
    ];
    let mut failure = io::ErrorKind::Unsupported.into();
    for scope in scopes.into_iter().flatten() {
        match scope.and_then(|scope| Ok((Events::changes(&scope, &rings)?, scope))) {
            Ok((events, scope)) => return Ok((scope, rings, events)),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn explain(error: io::Error, target: &Target<'_>) -> Error {
    let level = if matches!(target, Target::Launch(_) | Target::Pids(_)) {
        2
    } else {
        0
    };
    Error(format!(
        "cannot sample {target}: {}",
        refusal(error, target, level)
    ))
}

/// The cause and remedy of a failure to open events, which a `perf_event_paranoid` of `level` would
/// allow.
pub(crate) fn refusal(error: io::Error, target: &Target<'_>, level: i64) -> String {
    let paranoia = perf::sysctl("perf_event_paranoid");
    match (error.raw_os_error(), paranoia, target) {
        (_, None, _) | (Some(libc::ENOSYS), ..) => "this kernel has no perf events".into(),
        _ if Ring::is_too_large(&error) => {
            "too little memory may be locked; raise `ulimit -l` or kernel.perf_event_mlock_kb".into()
        }
        (Some(libc::EMFILE), ..) => {
            "each thread needs two descriptors per CPU; raise `ulimit -n`, or run with sudo".into()
        }
        (Some(libc::EPERM), ..) => {
            let needed = privilege::sampling_capabilities();
            format!("perf_event_open is not permitted here; in a container, add {needed} and allow it in seccomp")
        }
        (Some(libc::EACCES), Some(..=2), Target::Pids(_)) => {
            "it belongs to another user or is protected; run with sudo".into()
        }
        (Some(libc::EACCES), Some(now), _) if now > level => format!("perf_event_paranoid is {now}; {}", remedy(level)),
        (Some(libc::EACCES), ..) => "a security module or the kernel's lockdown forbids it".into(),
        // A version 2 tree gives its cgroups the implicit perf_event controller only once some
        // controller is enabled.
        (Some(libc::ENOENT), _, Target::Cgroup(path)) if path.join("cgroup.controllers").exists() => {
            "perf cannot watch it; write +pids to the tree's cgroup.subtree_control, or use v1's perf_event tree if that is \
             mounted".into()
        }
        (Some(libc::EBADF | libc::ENOENT), _, Target::Cgroup(_)) => {
            "it is not a cgroup that perf can watch; give a folder of the cgroup v2 tree, or of v1's perf_event tree"
                .into()
        }
        _ => error.to_string(),
    }
}
