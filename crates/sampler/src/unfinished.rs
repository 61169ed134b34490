//! A sample in the hands of the user walker.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;

use unspool_profile::ThreadId;
use unspool_unwind::{Cut, End, Frame, HOST, Memory as _, Rule, RuntimeAddress, Step};
use unspool_unwind_build::{Deduction, Unframed, Walk, follows_indirect_call};

use crate::files::{Files, MappedFile, TableState};
use crate::generated::{Interrupted, find_skipped_caller};
use crate::pipeline::Arrival;
use crate::process::{AddressSpace, Mapping, Memory};
use crate::runtime::{FramePointers, Hosted};
use crate::trace::Trace;
use unspool_linux::bpf::layout::{Clue, LEAF_CODE_BYTES};
use unspool_linux::stack_copy::StackCopy;

pub(crate) struct Unfinished {
    pub(crate) arrival: Arrival,
    pub(crate) thread: ThreadId,
    pub(crate) walk: Walk,
    pub(crate) kernel_frames: Vec<u64>,
    pub(crate) space: Rc<AddressSpace>,
    pub(crate) hosted: Option<Rc<RefCell<Hosted>>>,
    pub(crate) generation: Option<u64>,
    /// When cross-checking, what the kernel walker found. The sample has been given out already.
    pub(crate) expected: Option<(Vec<Frame>, End)>,
    pub(crate) clues: Vec<Clue>,
    pub(crate) leaf: Option<Interrupted>,
    stack: StackCopy,
    /// The index of the first frame that the kernel walker did not leave.
    first_own: usize,
}

impl Unfinished {
    pub(crate) fn new(
        arrival: Arrival,
        thread: ThreadId,
        mut walk: Walk,
        stack: StackCopy,
        kernel_frames: &[u64],
        memory: &Memory,
    ) -> Self {
        // Only the kernel walker reads the thread's own.
        if walk.registers.vector_granules == 0 {
            walk.registers.vector_granules = *USUAL_VECTOR_GRANULES;
        }
        let (space, hosted, kernel_frames) = (
            memory.space.clone(),
            memory.hosted.clone(),
            kernel_frames.to_vec(),
        );
        let (first_own, (generation, expected, clues, leaf)) =
            (walk.frames.len().saturating_sub(1), Default::default());
        Self {
            arrival,
            thread,
            walk,
            kernel_frames,
            space,
            hosted,
            generation,
            expected,
            clues,
            leaf,
            stack,
            first_own,
        }
    }

    /// Walks on; the error is a file whose table is needed first.
    pub(crate) fn run(&mut self, files: &Files) -> Result<End, Rc<MappedFile>> {
        while let Some(&frame) = self.walk.frames.last() {
            let space = self.space.clone();
            let Some(mapping) = space.find(frame.lookup_address()) else {
                break;
            };
            let rule = match mapping.file() {
                // A cross-check repeats what the kernel walker did, and that knows no more than the
                // tables.
                None if self.expected.is_some() => Rule::Missing,
                None => self.rule_in_generated_code(frame, files)?,
                Some(file) => match rule_in_file(frame, mapping, file, files)? {
                    None => return Ok(End::Cut(Cut::UnreadableFile)),
                    Some(Rule::Missing)
                        if self.walk.frames.len() == 1 && self.expected.is_none() =>
                    {
                        let offset = mapping.offset_of(frame.pc());
                        let code = file
                            .open()
                            .ok()
                            .and_then(|file| file.read(offset, LEAF_CODE_BYTES as u64).ok());
                        self.rule_of_leaf(code.and_then(|code| Unframed::of(&code)))
                    }
                    Some(rule) => rule,
                },
            };
            if let Err(end) = self.walk.step(&rule, &self.stack) {
                return Ok(end);
            }
        }
        Ok(End::Cut(Cut::UnknownMapping))
    }

    /// The rule of an interrupted frame that no table describes. Where that is the frame pointer's,
    /// the frame is kept so that the walk can be mended.
    fn rule_of_leaf(&mut self, unframed: Option<Unframed>) -> Rule {
        if let Some(step) = unframed.and_then(|unframed| unframed.step) {
            return Rule::Step(Step {
                inferred: true,
                ..step
            });
        }
        self.leaf = Some(Interrupted::copied(
            unframed,
            &self.walk.registers,
            &self.stack,
        ));
        Rule::Missing
    }

    /// The first of these that there is: the jitdump's rule, one deduced from the code, one that
    /// leads to callers which the frame pointer would skip, and the frame pointer's.
    fn rule_in_generated_code(
        &mut self,
        frame: Frame,
        files: &Files,
    ) -> Result<Rule, Rc<MappedFile>> {
        let is_leaf = self.walk.frames.len() == 1;
        let Some(hosted) = self.hosted.clone() else {
            return Ok(if is_leaf {
                self.rule_of_leaf(None)
            } else {
                Rule::Missing
            });
        };
        let mut hosted = hosted.borrow_mut();
        let published = hosted.rule_at(frame.lookup_address().0, self.arrival.time);
        if published != Rule::Missing {
            return Ok(published);
        }
        let unframed = if is_leaf {
            hosted.examine(frame.pc().0)
        } else {
            None
        };
        let is_deduced = match hosted.frame_pointers() {
            FramePointers::NotPromised => true,
            FramePointers::InAllButStubs => {
                unframed.is_none() && !self.frame_pointer_leads_to_code()
            }
            FramePointers::OnlyChoice => false,
        };
        if is_deduced {
            let step = match hosted.deduce(frame, self.arrival.time) {
                Deduction::Rule(step) => Some(step),
                Deduction::Nothing if unframed.is_none() => self.find_skipped_caller(files)?,
                _ => None,
            };
            // A half-built frame that its next instructions give away is mended after a walk in the
            // kernel too.
            if step.is_none_or(|step| self.agrees_with_frame_pointer(step)) {
                hosted.deductions.note_frame_pointer_was_right();
            } else if unframed.is_none() {
                hosted.deductions.note_frame_pointer_is_not_enough();
            }
            if let Some(step) = step {
                return Ok(Rule::Step(step));
            }
        }
        Ok(if is_leaf {
            self.rule_of_leaf(unframed)
        } else {
            Rule::Missing
        })
    }

    fn frame_pointer_leads_to_code(&self) -> bool {
        let Some(record) = self.walk.registers.plausible_frame_pointer() else {
            return false;
        };
        let caller = self.stack.read(RuntimeAddress(record.wrapping_add(8)));
        caller.is_ok_and(|caller| {
            self.space
                .find(RuntimeAddress(caller & (HOST.code_mask)()))
                .is_some()
        })
    }

    /// Whether the last frame's pointer is to the record from which `step` takes the caller.
    fn agrees_with_frame_pointer(&self, step: Step) -> bool {
        let Some(record) = self.walk.registers.plausible_frame_pointer() else {
            return false;
        };
        let mut trial = Walk::new(RuntimeAddress(0), self.walk.registers);
        trial.step(&Rule::Step(step), &self.stack).is_ok()
            && step.has_frame_record_at(record, trial.registers.sp())
    }

    fn find_skipped_caller(&self, files: &Files) -> Result<Option<Step>, Rc<MappedFile>> {
        let locate = |frame: Frame| {
            let mapping = self.space.find(frame.lookup_address())?;
            Some((mapping, mapping.file()?))
        };
        let rule_of = |frame| match locate(frame) {
            Some((mapping, file)) => rule_in_file(frame, mapping, file, files),
            None => Ok(None),
        };
        let can_call = |frame| {
            let Some((mapping, file)) = locate(frame) else {
                return false;
            };
            file.open()
                .is_ok_and(|file| follows_indirect_call(&file, mapping.offset_of(frame.pc())))
        };
        find_skipped_caller(&self.walk.registers, &self.stack, rule_of, can_call)
    }

    /// Takes what the walk has found.
    pub(crate) fn take_trace(&mut self, end: End) -> Trace {
        let mut clues = std::mem::take(&mut self.clues);
        if let Some(hosted) = &self.hosted {
            hosted
                .borrow()
                .add_clues(&mut clues, &self.walk, self.first_own, &self.stack);
        }
        let frames = std::mem::take(&mut self.walk.frames);
        let stack_pointers = std::mem::take(&mut self.walk.stack_pointers);
        Trace {
            frames,
            end,
            stack_pointers,
            clues,
            leaf: self.leaf.take(),
            stepped_in_kernel: self.first_own,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let words = 2 * self.walk.frames.capacity() + self.kernel_frames.capacity();
        size_of::<Self>() + self.stack.bytes() + 8 * words + size_of_val(&self.clues[..])
    }
}

/// `None` if the file cannot be read. The error is the file, if its table has yet to be built.
fn rule_in_file(
    frame: Frame,
    mapping: &Mapping,
    file: &Rc<MappedFile>,
    files: &Files,
) -> Result<Option<Rule>, Rc<MappedFile>> {
    files.touch(file);
    match &*file.table.borrow() {
        TableState::Ready(table, _) => Ok(Some(
            *table.rule_at(mapping.offset_of(frame.lookup_address())),
        )),
        TableState::Unreadable => Ok(None),
        TableState::Absent | TableState::Building => Err(file.clone()),
    }
}

/// The length of arm64's scalable vectors, in 8-byte granules, in a thread that has not chosen
/// another.
static USUAL_VECTOR_GRANULES: LazyLock<u64> = LazyLock::new(|| {
    let bytes =
        std::fs::read_to_string("/proc/sys/abi/sve_default_vector_length").unwrap_or_default();
    bytes.trim().parse::<u64>().map_or(0, |bytes| bytes / 8)
});
