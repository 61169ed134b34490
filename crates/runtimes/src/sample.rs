//! What the sampler and the runtimes tell each other about one sample.

use unspool_linux::bpf::layout::{Clue, Leaf};
use unspool_linux::stack_copy::StackCopy;
use unspool_unwind::{End, Frame, Registers, Rule, Step};
use unspool_unwind_build::Unframed;

use crate::generated::Interrupted;
use crate::runtime::RuntimeFrame;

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

    /// The rule in the table of the frame's file. `None` if it is in no file that can be read.
    fn rule_of(&self, frame: Frame) -> Result<Option<Rule>, NotReady>;

    /// Whether `frame` is in a file, just after a call through a register or memory.
    fn follows_indirect_call(&self, frame: Frame) -> Result<bool, NotReady>;
}

/// What was read for the runtimes at the moment of a sample.
#[derive(Default)]
pub struct Readings {
    pub(crate) clues: Vec<Clue>,
    /// The first frame, if that was left by its frame pointer.
    pub(crate) leaf: Option<Interrupted>,
}

impl Readings {
    /// What the kernel walker sent with a sample.
    pub fn from_kernel(leaf: Option<&Leaf>, runtime_data: &[u64]) -> Self {
        Self {
            clues: bytemuck::try_cast_slice(runtime_data)
                .unwrap_or_default()
                .to_vec(),
            leaf: leaf.map(Interrupted::sent),
        }
    }

    /// The memory that they hold.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.clues[..])
    }

    /// The rule of an interrupted frame that no table describes, given what its next instructions
    /// show. Where that is the frame pointer's rule, the frame is kept so that the walk can be
    /// mended.
    pub fn rule_of_leaf(
        &mut self,
        unframed: Option<Unframed>,
        registers: &Registers,
        stack: &StackCopy,
    ) -> Rule {
        if let Some(step) = unframed.and_then(|unframed| unframed.step) {
            return Rule::Step(Step {
                inferred: true,
                ..step
            });
        }
        self.leaf = Some(Interrupted::copied(unframed, registers, stack));
        Rule::Missing
    }
}

/// The frames that the walkers found, with what was read beside them.
pub struct NativeStack {
    /// Leaf first.
    pub frames: Vec<Frame>,
    /// How the walk ended.
    pub end: End,
    /// Of each frame; 0 or absent where that is not known.
    pub stack_pointers: Vec<u64>,
    /// What was read for the runtimes.
    pub readings: Readings,
    /// From how many of the frames it was the kernel walker that found the caller.
    pub stepped_in_kernel: usize,
}

/// A runtime's frame that takes the place of a native one.
#[derive(Clone, Copy)]
pub struct Replacement {
    /// The index of the native frame.
    pub index: u16,
    /// What stands there instead.
    pub by: RuntimeFrame,
}

/// What the runtimes add to a native stack.
#[derive(Default)]
pub struct RuntimeFrames {
    /// In the order of the native frames. Several for one of them are innermost first.
    pub replacements: Vec<Replacement>,
    /// There were frames to read, but they could not be read or did not fit the native stack.
    pub is_unread: bool,
}
