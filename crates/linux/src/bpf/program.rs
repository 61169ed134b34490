//! The loaded kernel walker: its descriptor, and what can be asked of it besides samples.

use std::fs::File;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use bytemuck::Zeroable;

use super::layout::{Counters, Stopped};
use super::syscall::{self, Map};
use crate::error::{Context, Result};
use crate::shared_memory::ReadOnlyMemory;

/// The kernel walker, which the verifier has accepted.
pub struct Program {
    /// A copy for each measure.
    pub(super) copies: Vec<OwnedFd>,
    /// The states of walks in progress: one for each CPU, or several for a uprobe. Each starts
    /// with its [`Counters`].
    pub(super) states: Map,
    /// There is one if the walker was loaded to see context switches.
    pub register_reader: Option<RegisterReader>,
    /// Keeps the programs of crashes and wake-ups attached.
    pub(super) _hooks: Vec<OwnedFd>,
    /// How many instructions the verifier went through, if it said.
    pub verified_instructions: Option<u32>,
    /// What it has had to do without, as sentences for the user.
    pub notes: Vec<String>,
}

/// The program of `bpf/stopped.h`, and the map in which it leaves its answer.
pub struct RegisterReader {
    program: OwnedFd,
    answer: ReadOnlyMemory,
}

impl RegisterReader {
    pub(super) fn new(program: OwnedFd, answer: &Map) -> Option<Self> {
        let answer = ReadOnlyMemory::map(answer, 0, answer.array_size()).ok()?;
        Some(Self { program, answer })
    }

    /// The registers that a thread saved when it last entered the kernel. `folder` is the thread's
    /// folder in `/proc`.
    pub fn registers_of(&self, folder: &File) -> Option<Stopped> {
        syscall::run_program(&self.program, folder.as_raw_fd() as u64).ok()?;
        let mut stopped = [Stopped::zeroed()];
        let words: &mut [u64] = bytemuck::cast_slice_mut(&mut stopped);
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.answer.load(8 * index);
        }
        Some(stopped[0])
    }
}

impl Program {
    /// The descriptor to attach to the perf events of the measure with this index.
    pub fn fd(&self, measure: usize) -> BorrowedFd<'_> {
        self.copies[measure].as_fd()
    }

    /// The walker's counters, summed over all CPUs.
    pub fn counters(&self) -> Result<Counters> {
        let length = self.states.array_size();
        let memory =
            ReadOnlyMemory::map(&self.states, 0, length).cannot("read the walker's counters")?;
        let mut sum = Counters::default();
        for state in (0..length).step_by(self.states.value_size()) {
            sum.runs += memory.load(state + offset_of!(Counters, runs));
            sum.lost += memory.load(state + offset_of!(Counters, lost));
        }
        Ok(sum)
    }
}
