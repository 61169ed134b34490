//! What a walk starts from: a process's mappings with their tables, and a thread at one instant.

use std::ops::Range;
use std::sync::Arc;

use unspool_elf::FileOffset;
use unspool_unwind::{Cut, End, Frame, Rule, RuntimeAddress};

use crate::code_file::CodeFile;
use crate::machine::{Machine, ThreadState};
use crate::pages::Pages;

/// What stays the same while a process is recorded.
#[derive(Clone)]
pub struct Process {
    /// Its architecture.
    pub machine: Machine,
    /// Those that hold code which it ran, in address order.
    pub mappings: Vec<Mapping>,
    /// The stack pointer with which it started.
    pub start_stack: u64,
}

/// Memory with code.
#[derive(Clone)]
pub struct Mapping {
    /// Whole pages.
    pub addresses: Range<u64>,
    /// `None` for code that the process generated.
    pub file: Option<Arc<CodeFile>>,
    /// Where in the file it starts.
    pub file_offset: u64,
}

/// A thread that is about to run an instruction.
#[derive(Clone)]
pub struct Snapshot {
    /// Its registers.
    pub state: ThreadState,
    /// Its stacks, and the mappings of generated code that it has run, without blank pages.
    pub memory: Pages,
    /// The frames that its calls and signals really made, leaf first.
    pub true_frames: Vec<Frame>,
}

/// The result of a walk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// Leaf first.
    pub frames: Vec<Frame>,
    /// Why there are no more.
    pub end: End,
}

impl Process {
    /// The mapping that holds `address`.
    pub fn mapping_at(&self, address: RuntimeAddress) -> Option<&Mapping> {
        let mut mappings = self.mappings.iter();
        mappings.find(|mapping| mapping.addresses.contains(&address.0))
    }

    /// The rule that a walker has for `frame`, or `None` if the frame is in no mapping.
    pub fn rule_of(&self, frame: Frame) -> Option<Rule> {
        Some(self.mapping_at(frame.lookup_address())?.rule_of(frame))
    }

    /// The name of the function that `frame` is in.
    pub fn function_of(&self, frame: Frame) -> Option<&str> {
        let address = frame.lookup_address();
        let mapping = self.mapping_at(address)?;
        let offset = mapping.offset_of(address).0;
        let mut functions = mapping.file.as_ref()?.functions.iter();
        let function = functions.find(|function| function.offsets.contains(&offset))?;
        Some(&function.name)
    }

    /// A stack for a failure's message: a line with the place and the rule of each frame that
    /// `shown` has the index of.
    pub(crate) fn describe(&self, stack: &Stack, shown: Range<usize>) -> String {
        let mut text = String::new();
        for index in shown.start..shown.end.min(stack.frames.len()) {
            let frame = stack.frames[index];
            text += &format!("{index:4} {:#18x}", frame.0);
            if let Some(mapping) = self.mapping_at(frame.lookup_address()) {
                let file = mapping.file.as_ref().map_or("generated", |file| &file.name);
                let offset = mapping.offset_of(frame.pc()).0;
                let function = self.function_of(frame).unwrap_or("?");
                let rule = mapping.rule_of(frame);
                let rule = rule.display(self.machine.abi());
                text += &format!(" {file}+{offset:#x} {function}: {rule}");
            }
            text.push('\n');
        }
        text + &format!("     {:?} after {} frames\n", stack.end, stack.frames.len())
    }
}

impl Snapshot {
    /// What a walk should find: the true frames, and then the root.
    pub fn true_stack(&self) -> Stack {
        Stack {
            frames: self.true_frames.clone(),
            end: End::Root,
        }
    }

    /// What a walk should find that comes no further than the first `count` frames.
    pub fn true_stack_cut(&self, count: usize, cut: Cut) -> Stack {
        Stack {
            frames: self.true_frames[..count].to_vec(),
            end: End::Cut(cut),
        }
    }
}

impl Mapping {
    pub(crate) fn rule_of(&self, frame: Frame) -> Rule {
        match &self.file {
            Some(file) => *file.table.rule_at(self.offset_of(frame.lookup_address())),
            None => Rule::Missing,
        }
    }

    fn offset_of(&self, address: RuntimeAddress) -> FileOffset {
        FileOffset(address.0 - self.addresses.start + self.file_offset)
    }
}
