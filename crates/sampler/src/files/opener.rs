//! Has workers find out what new mappings are of.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::mpsc::{Receiver, Sender, channel};

use rustc_hash::FxHashMap;
use unspool_linux::perf::Mapped;
use unspool_runtimes::open_jitdump;

use super::backing::{Awaited, Backing, Opening, PossibleCopy};
use super::content::Content;
use super::copied_text::{Probes, bias_of_code_at};
use super::file::MappedFile;
use super::holder::Holder;
use super::open_job::OpenedFile;
use super::workers::{Waker, Workers};

/// The mapping of a file whose code some anonymous memory may be a copy of.
pub(crate) enum Original {
    /// The anonymous memory has taken its place.
    Replaced(Backing),
    /// It has the file's first byte at this address, and the anonymous memory comes after it.
    Header(Backing, u64),
}

/// A worker's answer for one [`Opening`].
enum Report {
    File(OpenedFile),
    Anonymous,
    /// Anonymous memory lies where the file of a [`Task::Compare`] has code.
    Copy {
        bias: u64,
        probes: Probes,
        is_confirmed: bool,
    },
}

struct Pending {
    opening: Rc<Opening>,
    task: Task,
}

/// What a worker is doing for an [`Opening`].
enum Task {
    Open {
        /// The version that the job may fall back on, which must stay known until then.
        _known: Option<Rc<MappedFile>>,
    },
    /// It compares anonymous memory with this file.
    Compare(Rc<MappedFile>),
}

/// A mapping whose inode is already being opened for another.
struct Queued {
    opening: Rc<Opening>,
    time: u64,
}

pub(super) struct Opener {
    workers: Rc<Workers>,
    waker: Waker,
    /// By [`Opening::number`], those that a worker has.
    pending: FxHashMap<u64, Pending>,
    /// Each device and inode that a worker is opening, with its later mappings. A job for each of
    /// those would hold a descriptor for each, and attaching to many processes would run out.
    queues: FxHashMap<(u64, u64), VecDeque<Queued>>,
    /// Anonymous memory whose original is itself still being opened.
    comparisons: Vec<(Rc<Opening>, Original)>,
    count: u64,
    /// See [`OpenedFile::is_fleeting`].
    pub(super) saw_fleeting_file: bool,
    report: Sender<(u64, Report)>,
    reports: Receiver<(u64, Report)>,
}

impl Opener {
    pub(super) fn new(workers: Rc<Workers>, waker: Waker) -> Self {
        let (report, reports) = channel();
        Self {
            workers,
            waker,
            pending: FxHashMap::default(),
            queues: FxHashMap::default(),
            comparisons: Vec::new(),
            count: 0,
            saw_fleeting_file: false,
            report,
            reports,
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.pending.is_empty() || !self.comparisons.is_empty()
    }

    /// Starts to open the file that thread `tid` had mapped at `time`.
    pub(super) fn open(
        &mut self,
        tid: u32,
        mapped: &Mapped,
        time: u64,
        holder: &Holder,
    ) -> Backing {
        let opening = self.new_opening(tid, mapped);
        let queued = Queued {
            opening: opening.clone(),
            time,
        };
        if let Some(queue) = self.queues.get_mut(&inode_of(mapped)) {
            queue.push_back(queued);
        } else {
            self.queues.insert(inode_of(mapped), VecDeque::new());
            self.start_opening(queued, holder);
        }
        Backing::Opening(opening)
    }

    fn start_opening(&mut self, Queued { opening, time }: Queued, holder: &Holder) {
        let job = holder.job_for(opening.tid, &opening.mapped, time);
        let task = Task::Open {
            _known: holder.latest(&opening.mapped),
        };
        let device = opening.mapped.device;
        self.submit(device, Pending { opening, task }, move || {
            job.run().map_or(Report::Anonymous, Report::File)
        });
    }

    /// Once a job for an inode has ended, gives its file to the mappings that have waited. The first
    /// that it does not fit gets a job of its own.
    fn serve_queue(&mut self, inode: (u64, u64), holder: &Holder, done: &mut Vec<Awaited>) {
        while let Some(queued) = self.queues.get_mut(&inode).and_then(VecDeque::pop_front) {
            let opening = &queued.opening;
            let Some(file) = holder.find(&opening.mapped) else {
                self.start_opening(queued, holder);
                return;
            };
            opening.outcome.get_or_init(|| Backing::File {
                bias: file.bias(&opening.mapped),
                file,
            });
            done.push(Awaited::Opening(opening.number));
        }
        self.queues.remove(&inode);
    }

    /// Starts to compare the anonymous memory in `mapped` with the code of `original`.
    pub(super) fn compare(&mut self, tid: u32, mapped: &Mapped, original: Original) -> Backing {
        let opening = self.new_opening(tid, mapped);
        self.start_comparison(opening.clone(), original);
        Backing::Opening(opening)
    }

    /// Starts to open a jitdump. The receiver is closed if that fails.
    pub(super) fn open_jitdump(&self, tid: u32, mapped: &Mapped) -> Receiver<File> {
        let (sender, receiver) = channel();
        let waker = self.waker.clone();
        let mapped = mapped.clone();
        self.workers.submit(mapped.device, move || {
            if let Some(file) = open_jitdump(tid, &mapped) {
                // Nobody listens if the recording is over.
                let _ = sender.send(file);
            }
            drop(sender);
            waker.wake();
        });
        receiver
    }

    /// Takes the workers' reports, and adds to `done` the openings that now have an outcome.
    pub(super) fn collect(&mut self, holder: &mut Holder, done: &mut Vec<Awaited>) {
        let before = done.len();
        while let Ok((number, report)) = self.reports.try_recv() {
            if let Some(pending) = self.pending.remove(&number) {
                if let Report::File(opened) = &report {
                    self.saw_fleeting_file |= opened.is_fleeting;
                }
                let outcome = outcome_of(report, &pending, holder);
                pending.opening.outcome.get_or_init(|| outcome);
                done.push(Awaited::Opening(number));
                if let Task::Open { .. } = pending.task {
                    self.serve_queue(inode_of(&pending.opening.mapped), holder, done);
                }
            }
        }
        if done.len() == before {
            return;
        }
        for (opening, original) in std::mem::take(&mut self.comparisons) {
            self.start_comparison(opening.clone(), original);
            if opening.outcome.get().is_some() {
                done.push(Awaited::Opening(opening.number));
            }
        }
    }

    fn new_opening(&mut self, tid: u32, mapped: &Mapped) -> Rc<Opening> {
        self.count += 1;
        Rc::new(Opening {
            number: self.count,
            tid,
            mapped: mapped.clone(),
            outcome: OnceCell::new(),
        })
    }

    fn start_comparison(&mut self, opening: Rc<Opening>, original: Original) {
        let (Original::Replaced(backing) | Original::Header(backing, _)) = &original;
        let (file, bias) = match backing.current() {
            Backing::File { file, bias } => (file.clone(), *bias),
            Backing::PossibleCopy(copy) => (copy.file.clone(), copy.bias),
            Backing::Opening(_) => {
                self.comparisons.push((opening, original));
                return;
            }
            Backing::Anonymous => {
                opening.outcome.get_or_init(|| Backing::Anonymous);
                return;
            }
        };
        let job = CompareJob {
            tid: opening.tid,
            mapped: opening.mapped.clone(),
            content: file.handle.content(),
            placement: match original {
                Original::Replaced(_) => Placement::Bias(bias),
                Original::Header(_, address) => Placement::Header(address),
            },
        };
        let device = file.device;
        let pending = Pending {
            opening,
            task: Task::Compare(file),
        };
        self.submit(device, pending, move || {
            job.run().unwrap_or(Report::Anonymous)
        });
    }

    fn submit(
        &mut self,
        device: u64,
        pending: Pending,
        job: impl FnOnce() -> Report + Send + 'static,
    ) {
        let number = pending.opening.number;
        self.pending.insert(number, pending);
        let report = self.report.clone();
        let waker = self.waker.clone();
        self.workers.submit(device, move || {
            // A file that trips a parser costs only its own stacks.
            let outcome = catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| {
                Report::File(OpenedFile::lost("reading it failed unexpectedly"))
            });
            // Nobody listens if the recording is over.
            let _ = report.send((number, outcome));
            waker.wake();
        });
    }
}

fn inode_of(mapped: &Mapped) -> (u64, u64) {
    (mapped.device, mapped.inode)
}

fn outcome_of(report: Report, pending: &Pending, holder: &mut Holder) -> Backing {
    let Opening { tid, mapped, .. } = &*pending.opening;
    let original = match &pending.task {
        Task::Open { .. } => None,
        Task::Compare(file) => Some(file.clone()),
    };
    match (report, original) {
        (Report::File(opened), None) => {
            let file = holder.install(*tid, mapped, opened);
            Backing::File {
                bias: file.bias(mapped),
                file,
            }
        }
        (
            Report::Copy {
                bias,
                is_confirmed: true,
                ..
            },
            Some(file),
        ) => Backing::File { file, bias },
        (Report::Copy { bias, probes, .. }, Some(file)) => {
            Backing::PossibleCopy(PossibleCopy { file, bias, probes }.into())
        }
        _ => Backing::Anonymous,
    }
}

/// A worker's job of comparing the anonymous memory in `mapped` with a file.
struct CompareJob {
    tid: u32,
    mapped: Mapped,
    content: Content,
    placement: Placement,
}

/// Where the file lies in the process.
enum Placement {
    /// An address less this is an offset in it.
    Bias(u64),
    /// Its first byte is at this address, and its headers say where the rest is.
    Header(u64),
}

impl CompareJob {
    /// `None` if the memory cannot be a copy of the file's code.
    fn run(self) -> Option<Report> {
        let source = self.content.open().ok()?;
        let addresses = &self.mapped.addresses;
        let bias = match self.placement {
            Placement::Bias(bias) => bias,
            Placement::Header(header) => bias_of_code_at(addresses, header, source.clone())?,
        };
        let probes = Probes::read(&source, addresses, bias)?;
        Some(Report::Copy {
            bias,
            is_confirmed: probes.are_in_memory_of(self.tid),
            probes,
        })
    }
}
