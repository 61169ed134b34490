//! A profile: weighted stacks of frames, which point into files and may have names.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::Measure;

/// An index into [`Profile::mappings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MappingId(pub u32);

/// An index into [`Profile::frames`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

/// An index into [`Profile::stacks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

/// An index into [`Profile::threads`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

/// Everything that one recording found. Every id in it is in range.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// What was profiled, in the user's words: a command line, `pid 4211`.
    pub title: String,
    /// The title, and any baseline's, is known to hold no argument of a command other than names of
    /// files.
    pub title_is_safe: bool,
    /// When sampling began.
    pub start: Option<SystemTime>,
    /// How long it went on.
    pub duration: Duration,
    /// It is of a command that ran to its end, so its total is the cost of a whole piece of work.
    /// Otherwise it covers a stretch of time that the user chose, or it is not known which.
    pub ran_to_end: bool,
    /// How the command crashed or failed, if it ended so by itself:
    /// `the command failed with status 1`.
    pub failure: Option<String>,
    /// What the samples' counts are of.
    pub measure: Measure,
    /// With [`Measure::Samples`], the CPU time that one stands for, or zero if that is not known.
    pub period: Duration,
    /// Samples that were due but are not here.
    pub lost: u64,
    /// The code that frames point into.
    pub mappings: Vec<Mapping>,
    /// Each distinct frame.
    pub frames: Vec<Frame>,
    /// Each distinct stack.
    pub stacks: Vec<Stack>,
    /// Each distinct thread and name.
    pub threads: Vec<Thread>,
    /// Further labels of each thread, such as its host and cgroup. It may be shorter than
    /// `threads`.
    pub labels: Vec<BTreeMap<String, String>>,
    /// How often each thread had each stack.
    pub samples: Vec<Sample>,
    /// When that was, in time order. It is empty, or its counts add up to each sample's.
    pub timeline: Vec<Moment>,
    /// The text of some source lines, by file and line. No file format keeps it, but the HTML page
    /// shows it.
    pub sources: BTreeMap<(String, u32), String>,
    /// In a comparison, what `samples` are compared with.
    pub baseline: Option<Baseline>,
}

/// A part of a sample's count, and its place in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Microseconds since [`Profile::start`]. With a measure of time, it lasts from then for
    /// `count`.
    pub time: u64,
    /// An index into [`Profile::samples`].
    pub sample: u32,
    /// Never zero.
    pub count: u64,
}

/// The earlier side of a comparison. It shares the profile's threads, stacks and frames.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    /// What was profiled.
    pub title: String,
    /// Its samples, with their counts as recorded.
    pub samples: Vec<Sample>,
    /// What those counts are multiplied by, to be compared with the profile's.
    pub scale: f64,
    /// What each sample adds to the variance of a difference: the profile's samples, and then
    /// these.
    pub variances: Vec<f64>,
    /// That of the difference between the totals, which is less than their sum.
    pub total_variance: f64,
}

/// One executable segment of a file, at the addresses that its linker gave it, so that every
/// process shares it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// The file's path as its process saw it, or a name in brackets: `[vdso]`, `[anon]`,
    /// [`Mapping::KERNEL`].
    pub path: String,
    /// The file's build id in hexadecimal, unchanged.
    pub build_id: Option<String>,
    /// A hash of the file's code, kept by profiles that are to be named later: build ids can be
    /// absent or shared.
    pub code_hash: Option<u64>,
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The offset in the file of the byte at `start`.
    pub file_offset: u64,
}

impl Mapping {
    /// The path of the mapping that holds the kernel's frames.
    pub const KERNEL: &str = "[kernel.kallsyms]";
    /// That of the named frames of JIT-compiled code. In this and the three below, an address only
    /// numbers a frame.
    pub const JIT: &str = "[jit]";
    /// That of JavaScript's frames, of any tier.
    pub const JAVASCRIPT: &str = "[javascript]";
    /// That of the frames of interpreted Java.
    pub const JAVA_BYTECODE: &str = "[java bytecode]";
    /// That of Python's frames.
    pub const PYTHON: &str = "[python]";
}

/// One address in a stack. For a caller it is the return address less one, which lies inside the
/// call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The mapping that holds it.
    pub mapping: MappingId,
    /// The address, within the mapping.
    pub address: u64,
    /// The inlined functions here, innermost first, then the function that holds them. Empty if it
    /// has no name.
    pub lines: Vec<Line>,
    /// For a frame with no name, how far `address` lies past the start of its function, by the
    /// file's unwind information. Zero if that is not known.
    pub function_offset: u64,
}

impl Frame {
    /// A frame whose function's start is not known.
    pub fn new(mapping: MappingId, address: u64, lines: Vec<Line>) -> Self {
        Self {
            mapping,
            address,
            lines,
            function_offset: 0,
        }
    }

    /// The address where its function starts, or its own if that is not known.
    pub fn function_start(&self) -> u64 {
        self.address.saturating_sub(self.function_offset)
    }
}

/// A function and a place in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    /// The demangled name.
    pub function: String,
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
}

/// What sort of code a displayed frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// A function with a frame of its own, in user space.
    Native,
    /// A function inlined into its caller.
    Inlined,
    /// A function that a JIT compiler has made.
    Jit,
    /// A function that an interpreter runs.
    Interpreted,
    /// A function in the kernel.
    Kernel,
    /// The `[truncated: REASON]` marker.
    Truncated,
}

/// A call stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Leaf first, so kernel frames before user frames.
    pub frames: Vec<FrameId>,
    /// Why it does not reach its root, if it does not.
    pub truncated: Option<String>,
}

/// A thread, under one of the names that it had.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    /// Its process.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
    /// Its name.
    pub name: String,
}

/// The samples of one thread that had one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// The thread.
    pub thread: ThreadId,
    /// The stack.
    pub stack: StackId,
    /// How many there were, or how much, by [`Profile::measure`].
    pub count: u64,
    /// The thread was off the CPU.
    pub is_waiting: bool,
}
