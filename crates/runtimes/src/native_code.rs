//! What the sampler knows of a process's code, and lets the runtimes ask.

use unspool_unwind::{Frame, Rule};

/// The answer needs something that another thread is reading. The sample waits, and the question is
/// asked again.
#[derive(Clone, Copy, Debug)]
pub struct NotReady;

/// What holds the code at an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodeKind {
    /// A file.
    File,
    /// Memory that no file backs.
    Generated,
}

/// The code that a process had mapped at the moment of a sample.
pub trait NativeCode {
    /// `None` if `frame` is not in code.
    fn kind_of(&self, frame: Frame) -> Option<CodeKind>;

    /// The size of the mapping that `frame` is in, or 0 if that is not known.
    fn size_of_mapping(&self, _frame: Frame) -> u64 {
        0
    }

    /// The rule in the table of the frame's file. `None` if it is in no file that can be read.
    fn rule_of(&self, frame: Frame) -> Result<Option<Rule>, NotReady>;

    /// Whether `frame` is in a file, just after a call through a register or memory.
    fn follows_indirect_call(&self, frame: Frame) -> Result<bool, NotReady>;
}
