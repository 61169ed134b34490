//! The first stage: finds a sample's native frames.
//!
//! The kernel walker has usually found them all. Otherwise the user walker goes on from where that
//! stopped, over a copy of the stack, and may have to wait for a file's table on the way.

use std::sync::LazyLock;

use unspool_linux::bpf::HandOff;
use unspool_linux::stack_copy::StackCopy;
use unspool_runtimes::Readings;
use unspool_unwind::{Cut, End, Frame, HOST, Rule, ShadowStack};
use unspool_unwind_build::Walk;

use super::code::Code;
use super::sample::{Header, RuntimeInput, UserFrames, WalkedSample};
use super::shadow::follow_shadow_stack;
use crate::events::raw::{CopiedStack, KernelWalk, UserStack};
use crate::files::{Awaited, Files};
use crate::processes::{AddressSpace, RecentMappings};
use crate::stats::FinishedBy;

/// The length of arm64's scalable vectors, in 8-byte granules, in a thread that has not chosen
/// another.
static USUAL_VECTOR_GRANULES: LazyLock<u64> = LazyLock::new(|| {
    let bytes =
        std::fs::read_to_string("/proc/sys/abi/sve_default_vector_length").unwrap_or_default();
    bytes.trim().parse::<u64>().map_or(0, |bytes| bytes / 8)
});

/// A walk in the hands of the user walker.
pub(super) struct UserWalk {
    pub(super) header: Header<'static>,
    pub(super) walk: Walk,
    stack: StackCopy,
    shadow: Option<ShadowStack>,
    readings: Readings,
    generation: Option<u64>,
    /// The index of the frame from which the user walker started.
    first_own: usize,
    has_read_ahead: bool,
}

/// A walk that cannot go on until it has something.
pub(super) struct Suspended {
    pub(super) walk: Box<UserWalk>,
    pub(super) awaited: Awaited,
}

/// What a walk may take its rules from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rules {
    /// Tables, runtimes, jitdumps and the instructions themselves.
    All,
    /// Only what the kernel walker has, so that the two can be compared.
    Kernels,
}

/// Finds the native frames of the sample with this `header`.
pub(super) fn walk<'a>(
    header: Header<'a>,
    stack: UserStack<'a>,
    files: &Files,
) -> Result<WalkedSample<'a>, Suspended> {
    match stack {
        UserStack::Absent => Ok(WalkedSample {
            header,
            user: None,
            runtime_input: None,
        }),
        UserStack::Ended { walk, end, .. } => Ok(ended_in_kernel(header, walk, end)),
        UserStack::HandedOff(walk, hand_off) => {
            UserWalk::handed_off(header, walk, *hand_off).resume(files)
        }
        UserStack::Copied(copy) => UserWalk::copied(header, *copy).resume(files),
        UserStack::Not64Bit(pc) => Ok(cut_at_once(
            header,
            vec![Frame::interrupted_at(pc)],
            Cut::Not64Bit,
        )),
    }
}

/// A sample whose stack cannot be walked beyond `frames`.
pub(super) fn cut_at_once(header: Header<'_>, frames: Vec<Frame>, cut: Cut) -> WalkedSample<'_> {
    let user = UserFrames {
        frames: frames.into(),
        end: End::Cut(cut),
        generation: None,
        finished_by: FinishedBy::UserWalker,
    };
    WalkedSample {
        header,
        user: Some(user),
        runtime_input: None,
    }
}

/// This is the path of nearly every sample, and it copies nothing.
fn ended_in_kernel<'a>(header: Header<'a>, walk: KernelWalk<'a>, end: End) -> WalkedSample<'a> {
    let mut runtime_input = None;
    if walk.extras.is_some() || !header.runtimes.is_empty() {
        let extras = walk.extras.map(|extras| *extras).unwrap_or_default();
        runtime_input = Some(Box::new(RuntimeInput {
            readings: Readings::from_kernel(extras.leaf.as_ref(), &extras.runtime_data),
            stack_pointers: extras.stack_pointers,
            stepped_in_kernel: walk.frames.len().saturating_sub(1),
        }));
    }
    let user = UserFrames {
        frames: walk.frames.into(),
        end,
        generation: walk.generation,
        finished_by: FinishedBy::KernelWalker,
    };
    WalkedSample {
        header,
        user: Some(user),
        runtime_input,
    }
}

impl UserWalk {
    /// A walk from the leaf.
    pub(super) fn copied(header: Header<'_>, mut copy: CopiedStack) -> Box<Self> {
        // Only the kernel walker reads the thread's own length.
        if copy.registers.vector_granules == 0 {
            copy.registers.vector_granules = *USUAL_VECTOR_GRANULES;
        }
        Box::new(Self {
            header: header.into_owned(),
            walk: Walk::new(copy.pc, copy.registers),
            stack: copy.stack,
            shadow: copy.shadow,
            readings: copy.readings,
            generation: None,
            first_own: 0,
            has_read_ahead: false,
        })
    }

    /// A walk from the last frame that the kernel walker found.
    fn handed_off(header: Header<'_>, kernel: KernelWalk<'_>, mut hand_off: HandOff) -> Box<Self> {
        if hand_off.registers.vector_granules == 0 {
            hand_off.registers.vector_granules = *USUAL_VECTOR_GRANULES;
        }
        let stepped = kernel.frames.len().saturating_sub(1);
        let mut extras = kernel.extras.map(|extras| *extras).unwrap_or_default();
        extras.stack_pointers.resize(stepped, 0);
        extras.stack_pointers.push(hand_off.registers.sp());
        if stepped == 0 {
            // The leaf is ours to step, so there is nothing of the kernel's step to mend.
            extras.leaf = None;
        }
        // The rest of the walk uses the sample's own mappings, so what the kernel walker knew
        // matters only if one of its own steps was out of date.
        let mut generation = kernel.generation;
        generation.take_if(|generation| {
            are_known_at(*generation, &kernel.frames[..stepped], &header.space)
        });
        Box::new(Self {
            header: header.into_owned(),
            readings: Readings::from_kernel(extras.leaf.as_ref(), &extras.runtime_data),
            walk: Walk {
                frames: kernel.frames.to_vec(),
                stack_pointers: extras.stack_pointers,
                registers: hand_off.registers,
            },
            stack: hand_off.stack,
            shadow: None,
            generation,
            first_own: stepped,
            has_read_ahead: false,
        })
    }

    /// Walks on, to the end or until something must be waited for.
    pub(super) fn resume(
        mut self: Box<Self>,
        files: &Files,
    ) -> Result<WalkedSample<'static>, Suspended> {
        match self.run(files, Rules::All) {
            Ok(mut end) => {
                // A runtime needs to know where each frame lies, which the list does not say.
                if let Some(list) = self.shadow
                    && !self.header.runtimes.get().has_runtime()
                {
                    let code = Code::of(&self.header, files);
                    end = follow_shadow_stack(&mut self.walk, end, list, &self.stack, &code);
                }
                Ok(self.end_with(end, files))
            }
            Err(awaited) => Err(Suspended {
                walk: self,
                awaited,
            }),
        }
    }

    /// Has the runtimes read what they will need, the first time that the walk must wait.
    pub(super) fn read_ahead(&mut self, files: &Files) {
        let runtimes = self.header.runtimes.get();
        if !self.has_read_ahead && runtimes.has_runtime() {
            self.has_read_ahead = true;
            let code = Code::of(&self.header, files);
            runtimes.read_ahead(&self.walk, &self.stack, self.header.time, &code);
        }
    }

    /// Adds frames until the walk ends.
    pub(super) fn run(&mut self, files: &Files, rules: Rules) -> Result<End, Awaited> {
        let code = Code::of(&self.header, files);
        let mut recent = RecentMappings::of(&self.header.space);
        while let Some(&frame) = self.walk.frames.last() {
            let address = frame.lookup_address();
            let Some(mapping) = recent.find(address) else {
                if !self.header.has_jumped_nowhere(frame) {
                    break;
                }
                match self.walk.step(&Rule::Step(HOST.entry), &self.stack) {
                    Ok(()) => continue,
                    Err(end) => return Ok(end),
                }
            };
            let place = code.locate(mapping, address)?;
            let mut rule = match place {
                Some((file, offset)) => match files.rule_at(file, offset)? {
                    Some(rule) => rule,
                    None => return Ok(End::Cut(Cut::UnreadableFile)),
                },
                None => Rule::Missing,
            };
            if rule == Rule::Missing {
                let runtimes = self.header.runtimes.get();
                let time = self.header.time;
                rule = match (
                    runtimes.step_in_runtime(&self.walk, &self.stack, time, &mut self.readings),
                    place,
                ) {
                    (Some(Ok(rule)), _) => rule,
                    (Some(Err(cut)), _) => return Ok(End::Cut(cut)),
                    (None, _) if rules == Rules::Kernels => Rule::Missing,
                    // An interrupted function may not have set its frame pointer yet.
                    (None, Some((file, offset))) if self.walk.frames.len() == 1 => {
                        let unframed = files.leaf(file, offset)?;
                        self.readings
                            .rule_of_leaf(unframed, &self.walk.registers, &self.stack)
                    }
                    (None, Some(_)) => Rule::Missing,
                    (None, None) if self.header.runtimes.awaits_jitdump() => {
                        return Err(Awaited::Runtime);
                    }
                    (None, None) => runtimes
                        .step_in_generated_code(
                            &self.walk,
                            &self.stack,
                            time,
                            &mut self.readings,
                            &code,
                        )
                        .map_err(|_| code.awaited())?,
                };
            }
            if let Err(end) = self.walk.step(&rule, &self.stack) {
                return Ok(end);
            }
        }
        Ok(End::Cut(Cut::UnknownMapping))
    }

    /// The sample with the frames so far. The copy of the stack is dropped here.
    pub(super) fn end_with(mut self: Box<Self>, end: End, files: &Files) -> WalkedSample<'static> {
        let runtimes = self.header.runtimes.get();
        runtimes.read_stack_copy(
            &self.walk,
            self.first_own,
            &self.stack,
            self.header.time,
            &mut self.readings,
            &Code::of(&self.header, files),
        );
        let user = UserFrames {
            frames: self.walk.frames.into(),
            end,
            generation: self.generation,
            finished_by: FinishedBy::UserWalker,
        };
        let runtime_input = RuntimeInput {
            stack_pointers: self.walk.stack_pointers,
            readings: self.readings,
            stepped_in_kernel: self.first_own,
        };
        WalkedSample {
            header: self.header,
            user: Some(user),
            runtime_input: Some(runtime_input.into()),
        }
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        let words = self.walk.frames.capacity()
            + self.walk.stack_pointers.capacity()
            + self.header.kernel_frames.count();
        size_of::<Self>() + words * size_of::<u64>() + self.stack.bytes() + self.readings.bytes()
    }
}

/// Whether the mappings that `frames` are in had all been made by `generation`.
fn are_known_at(generation: u64, frames: &[Frame], space: &AddressSpace) -> bool {
    frames.iter().all(|frame| {
        space
            .find(frame.lookup_address())
            .is_some_and(|mapping| mapping.since <= generation)
    })
}
