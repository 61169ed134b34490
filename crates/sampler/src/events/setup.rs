//! Chooses a walker and a scope for a target, and opens the events.

use std::fs::File;
use std::io;
use std::thread::ScopedJoinHandle;

use unspool_linux::bpf::{self, HeapNotes, HeapProgram, KernelWalker, Publisher, Purpose};
use unspool_linux::cpus::Watch;
use unspool_linux::error::{Error, Result};
use unspool_linux::perf::{Events, Ring, Sampling, Scope, Trigger, Wake};
use unspool_linux::privilege::remedy;
use unspool_linux::target::{Target, explain_refusal};
use unspool_linux::this_process::raise_limits;

use super::order::Merger;
use super::ration::Ration;
use super::rest::Rest;
use super::sources::{Reporters, Samples, Sources};
use crate::options::{Options, Walker};

/// A CPU's ring of changes holds those of about 500 short processes.
const CHANGES_RING_BYTES: usize = 512 << 10;
/// The kernel cannot start processes on very many CPUs at that rate, so there each ring is smaller.
const ALL_CHANGES_RINGS_BYTES: usize = 32 << 20;

/// A CPU's ring of context switches holds 30 ms of the worst storm.
const SWITCHES_RING_BYTES: usize = 2 << 20;

/// The samples a second on each CPU that rings are sized for, where the rate depends on the
/// profiled program and not on a clock.
const BURST_RATE: u64 = 250_000;

/// Everything that a recording has open.
pub(crate) struct Opened {
    pub(crate) cpus: Watch,
    pub(crate) sources: Sources,
    /// There is one if the kernel walker is used.
    pub(crate) publisher: Option<Publisher>,
    /// Likewise, if the heap is recorded.
    pub(crate) heap: Option<(HeapProgram, HeapNotes)>,
    /// What the user should know that the recording has to do without.
    pub(crate) notes: Vec<String>,
}

/// Opens the events for a recording. Those of changes run at once; the others start stopped.
pub(crate) fn open(options: &Options, target: &Target<'_>) -> Result<Opened> {
    options.check()?;
    target.check()?;
    raise_limits();
    let mut outcome = attempt(options, target, CHANGES_RING_BYTES);
    // Without privilege, the rings of changes can take all the memory that may be locked, and leave
    // none for samples.
    if matches!(&outcome, Err(Failure::Perf(error)) if Ring::is_too_large(error)) {
        outcome = attempt(options, target, Ring::MIN_BYTES);
    }
    match outcome {
        Ok(opened) => Ok(opened),
        Err(Failure::Perf(error)) => Err(cannot_sample(target, &explain_refusal(&error, target))),
        Err(Failure::Explained(error)) => Err(error),
    }
}

enum Failure {
    /// The kernel has refused an event or a ring.
    Perf(io::Error),
    /// The message is ready for the user.
    Explained(Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Perf(error)
    }
}

fn cannot_sample(target: &Target<'_>, cause: &str) -> Error {
    Error(format!("cannot sample {target}: {cause}"))
}

fn attempt(
    options: &Options,
    target: &Target<'_>,
    change_ring_bytes: usize,
) -> Result<Opened, Failure> {
    let (cpu_watch, cpus) = Watch::start().map_err(Failure::Explained)?;
    let share = ALL_CHANGES_RINGS_BYTES / cpus.len().next_power_of_two();
    let change_ring_bytes = change_ring_bytes.min(share).max(Ring::MIN_BYTES);
    let samplings = options.trigger.samplings(options.period());
    let plan = Plan {
        options,
        target,
        samplings: samplings.map_err(|cause| Failure::Explained(cannot_sample(target, &cause)))?,
        cpus,
        change_ring_bytes,
    };
    let (changes, walker) = plan.choose_scope_and_walker()?;

    let mut publisher = None;
    let mut heap = None;
    let mut why_not_kernel = None;
    let samples = match walker {
        ChosenWalker::Kernel(walker) => {
            publisher = Some(walker.publisher);
            heap = walker.heap;
            Samples::Walked(walker.program, Box::new(walker.ring))
        }
        ChosenWalker::User { fallback_cause } => {
            why_not_kernel = fallback_cause;
            Samples::Copied(plan.open_rings_for_copies()?)
        }
    };
    let samplers = plan.open_samplers(&changes, &samples)?;

    let mut switches = None;
    if options.trigger.sees_waits() {
        let rings = Ring::open_each(&plan.cpus, SWITCHES_RING_BYTES, Wake::QuarterFull)?;
        let events = Events::switches(&changes.scope, &rings)?;
        switches = Some(Reporters { events, rings });
    }

    let mut notes = match &samples {
        Samples::Walked(program, _) => program.notes.clone(),
        Samples::Copied(_) => Vec::from_iter(note_on_user_walker(samplers.first(), why_not_kernel)),
    };
    if plan
        .samplings
        .iter()
        .any(|sampling| !sampling.kind.is_inherited())
        && publisher.is_none()
        && matches!(changes.scope, Scope::Threads(_))
    {
        let note = "without the kernel walker, calls are seen only in the threads that exist now";
        notes.push(note.into());
    }

    // Without the kernel walker, nothing would tell us of a new program during a rest. One that picks
    // out its targets must hear of each before that can be orphaned. And a process can be described
    // only while it lives.
    let picks_targets = target.is_part_of(&changes.scope) || plan.has_probe();
    let may_rest =
        publisher.is_some() && !picks_targets && !options.describes && options.heap.is_none();
    let merger = Merger::new(&options.trigger, &changes.scope);
    let mut sources = Sources {
        scope: changes.scope,
        changes: Reporters {
            events: changes.events,
            rings: changes.rings,
        },
        switches,
        samplers,
        samples,
        preloaded: None,
        merger,
        ration: Ration::default(),
        rest: if may_rest {
            Rest::default()
        } else {
            Rest::never()
        },
        is_sampling: false,
    };
    sources.learn_event_ids()?;
    Ok(Opened {
        cpus: cpu_watch,
        sources,
        publisher,
        heap,
        notes,
    })
}

/// What one attempt at opening the events goes by.
struct Plan<'a> {
    options: &'a Options,
    target: &'a Target<'a>,
    samplings: Vec<Sampling>,
    /// Those that are online.
    cpus: Vec<u32>,
    change_ring_bytes: usize,
}

/// The running events that report mappings, forks, execs and exits. The events that sample take
/// the same scope.
struct Changes {
    scope: Scope,
    rings: Vec<Ring>,
    events: Events,
}

enum ChosenWalker {
    Kernel(Box<KernelWalker>),
    User {
        /// Why the kernel walker could not be loaded, if it was wanted.
        fallback_cause: Option<Error>,
    },
}

/// Which of the tasks that the events see are to be sampled.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sampled {
    All,
    /// The events see the whole machine, and the kernel walker picks out the target's tasks.
    OnlyTargets,
}

impl Plan<'_> {
    /// The two depend on each other: only the kernel walker can pick a few processes out of the
    /// whole machine, and it must know of that when it is loaded.
    fn choose_scope_and_walker(&self) -> Result<(Changes, ChosenWalker), Failure> {
        if self.options.walker == Walker::User {
            let walker = ChosenWalker::User {
                fallback_cause: None,
            };
            return Ok((self.start_changes(Walker::User)?, walker));
        }

        // Entering a cgroup and opening the first event each wait for an RCU grace period, which is
        // as long as loading the walker takes. So it is loaded meanwhile, for the likely scope.
        let expected = match self.target {
            Target::Pids(_) => Sampled::OnlyTargets,
            _ => Sampled::All,
        };
        let (mut loaded, changes) = std::thread::scope(|threads| {
            let changes = threads.spawn(|| self.start_changes(Walker::Kernel));
            (self.load_walker(expected), join(changes))
        });
        let mut changes = changes?;
        let sees_other_tasks = self.target.is_part_of(&changes.scope);
        if sees_other_tasks && expected == Sampled::All {
            // The command could not be given a cgroup.
            drop(loaded);
            loaded = self.load_walker(Sampled::OnlyTargets);
        }

        let cause = match loaded {
            Ok(walker) => return Ok((changes, ChosenWalker::Kernel(Box::new(walker)))),
            Err(cause) => cause,
        };
        if self.options.walker == Walker::Kernel {
            return Err(Failure::Explained(Error(format!(
                "cannot use the kernel walker: {cause}; --walker user works without it"
            ))));
        }
        if sees_other_tasks {
            // The old rings go first, since locked memory may be short.
            drop(changes);
            changes = self.start_changes(Walker::User)?;
        }
        let walker = ChosenWalker::User {
            fallback_cause: Some(cause),
        };
        Ok((changes, walker))
    }

    fn load_walker(&self, sampled: Sampled) -> Result<KernelWalker> {
        let heap = self.options.heap.as_ref();
        // The program of a probe or of a wake-up runs for every task on the machine, whatever the scope is.
        let runs_everywhere = self.has_probe()
            || self.options.trigger.sees_waits()
            || heap.is_some_and(|heap| heap.preload.is_some());
        bpf::load(&Purpose {
            samplings: self.samplings.clone(),
            samples_per_second: self.rate_per_cpu() * self.cpus.len() as u64,
            only_targets: sampled == Sampled::OnlyTargets,
            only_targets_at_probes: runs_everywhere && !matches!(self.target, Target::Machine),
            cross_check: self.options.cross_check,
            has_exclusions: self.options.filter.is_some(),
            sees_crashes: self.options.sees_crashes,
            heap_interval: heap.map(|heap| heap.interval),
        })
    }

    /// Starts the records of changes, in the best scope that the kernel allows.
    fn start_changes(&self, walker: Walker) -> io::Result<Changes> {
        let (scopes, rings) = std::thread::scope(|threads| {
            let rings =
                threads.spawn(|| Ring::open_each(&self.cpus, self.change_ring_bytes, Wake::AtOnce));
            (self.possible_scopes(walker), join(rings))
        });
        let rings = rings?;
        let mut last_error = io::ErrorKind::Unsupported.into();
        for scope in scopes {
            match scope.and_then(|scope| Ok((Events::changes(&scope, &rings)?, scope))) {
                Ok((events, scope)) => {
                    return Ok(Changes {
                        scope,
                        rings,
                        events,
                    });
                }
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// The scopes that would serve the target with this walker, best first. A command is moved into
    /// a cgroup for that.
    fn possible_scopes(&self, walker: Walker) -> Vec<io::Result<Scope>> {
        let mut scopes = Vec::new();
        let pids = match self.target {
            Target::Machine => return vec![Ok(Scope::Machine)],
            Target::Cgroup(path) => return vec![File::open(path).map(Scope::Cgroup)],
            Target::Launch(launch) => {
                scopes.push(launch.confine().map(Scope::Cgroup));
                vec![launch.pid()]
            }
            Target::Pids(pids) => pids.clone(),
        };
        if walker == Walker::Kernel {
            scopes.push(Ok(Scope::Machine));
        }
        scopes.push(Ok(Scope::Threads(pids)));
        scopes
    }

    /// The rings in which samples for the user walker arrive, each with a copy of the stack.
    fn open_rings_for_copies(&self) -> io::Result<Vec<Ring>> {
        // Each sample takes 64 KiB, and a ring is to hold an eighth of a second of them.
        const BYTES_PER_HERTZ: usize = 8 << 10;
        const LEAST_FOR_ONE: usize = 1 << 20;
        const MOST_FOR_ALL: usize = 128 << 20;
        let most_for_one = match self.options.trigger {
            Trigger::Heap => return Ok(Vec::new()),
            Trigger::Cpu => 16 << 20,
            Trigger::OffCpu | Trigger::Wall | Trigger::Events(_) => 64 << 20,
        };
        let bytes = (self.rate_per_cpu() as usize * BYTES_PER_HERTZ)
            .next_power_of_two()
            .min(most_for_one)
            .min(MOST_FOR_ALL / self.cpus.len().next_power_of_two())
            .max(LEAST_FOR_ONE);
        Ring::open_each(&self.cpus, bytes, Wake::QuarterFull)
    }

    /// Opens the events that sample, stopped.
    fn open_samplers(&self, changes: &Changes, samples: &Samples) -> Result<Vec<Events>, Failure> {
        // The kernel walker has its own ring. Its events need perf's only to report throttling.
        let (rings, program) = match samples {
            Samples::Walked(program, _) => (&changes.rings, Some(program)),
            Samples::Copied(rings) => (rings, None),
        };
        let mut samplers = Vec::new();
        for &sampling in &self.samplings {
            let program = program.map(|program| program.fd(sampling.measure));
            let events = Events::sampler(&changes.scope, rings, sampling, program);
            samplers.push(events.map_err(|error| {
                match self.options.trigger.refusal(sampling, &error) {
                    Some(cause) => Failure::Explained(cannot_sample(self.target, &cause)),
                    None => Failure::Perf(error),
                }
            })?);
        }
        Ok(samplers)
    }

    /// The samples a second to expect on each CPU.
    fn rate_per_cpu(&self) -> u64 {
        match self.options.trigger {
            Trigger::Cpu => self.options.frequency.into(),
            Trigger::OffCpu | Trigger::Wall | Trigger::Events(_) | Trigger::Heap => BURST_RATE,
        }
    }

    fn has_probe(&self) -> bool {
        self.samplings
            .iter()
            .any(|sampling| sampling.kind.is_probe())
    }
}

/// What the user walker has to do without, if anything.
fn note_on_user_walker(sampler: Option<&Events>, why_not_kernel: Option<Error>) -> Option<String> {
    let Some(sampler) = sampler else {
        let cause = why_not_kernel?;
        return Some(format!(
            "using the user walker, so each sampled allocation waits for its stack to be read: {cause}"
        ));
    };
    let fallback = "using the user walker, which sees at most 64 KiB of a stack";
    match why_not_kernel {
        Some(cause) if sampler.sees_kernel() => Some(format!("{fallback}: {cause}")),
        Some(cause) => Some(format!("{fallback} and no time in the kernel: {cause}")),
        None if sampler.sees_kernel() => None,
        None => Some(format!("time in the kernel is not sampled; {}", remedy(1))),
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
