//! What an architecture has to know of the code that Go's compiler and runtime are made of.

use std::ops::Range;

use unspool_unwind::Rule;

/// For each run of a function's instructions, how far the stack pointer is below its value at
/// entry.
pub(crate) type FrameSizes = [(Range<u64>, i32)];

/// The size of the frame at `address`; `None` past the function's end.
pub(crate) fn frame_size_at(sizes: &FrameSizes, address: u64) -> Option<i32> {
    let run = sizes.partition_point(|(addresses, _)| addresses.end <= address);
    sizes.get(run).map(|&(_, size)| size)
}

/// The address of the function's first instruction. It has at least one run.
pub(crate) fn entry(sizes: &FrameSizes) -> u64 {
    let (first_run, _) = &sizes[0];
    first_run.start
}

/// Takes each address where a rule starts.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(u64, Rule);

/// Where in a `g` its labels can be. The setter's only other stores are to the start of the collector's buffer, and to
/// its own frame.
pub(crate) const LABELS_OFFSETS: std::ops::Range<u16> = 256..512;

/// What an architecture knows of Go's code.
pub(crate) trait GoCode {
    /// The offset of `m.curg`, which differs between releases, from the code of `systemstack`.
    fn current_goroutine_offset(&self, systemstack: &[u8]) -> Option<u16>;

    /// The offset of `g.labels`, from the code of the function that does nothing but set it.
    fn labels_offset(&self, setter: &[u8]) -> Option<u16>;

    /// The rules of a function whose frame sizes tell the whole story.
    fn plain_rules(&self, sizes: &FrameSizes, entered: Entered, emit: Emit<'_>);

    /// The rules of any other function, from its code.
    fn switching_rules(&self, code: &[u8], sizes: &FrameSizes, switch: Switch, emit: Emit<'_>);
}

/// How a function comes to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entered {
    ByCall,
    /// A signal handler fakes a call to it, from any instruction.
    BySignal,
}

/// What a function that writes the stack pointer does with it. The numbers are the offset of
/// `m.curg`.
#[derive(Clone, Copy)]
pub(crate) enum Switch {
    /// It leaves its caller behind: a goroutine that another thread may then run, the scheduler, or
    /// a parent thread.
    ForGood,
    /// It only jumps to `morestack`.
    BeforeGrowing,
    /// `morestack`
    Grow(u16),
    /// `systemstack`
    System(u16),
    /// `asmcgocall`
    Cgo,
    Unknown,
}
