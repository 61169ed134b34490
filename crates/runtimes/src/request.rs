//! What the runtimes of a process ask of the kernel walker.

use std::ops::Range;

use bytemuck::Pod;
use unspool_linux::bpf::layout::{MAX_CONFIG_WORDS, Mapping, RuntimeRequest};
use unspool_unwind::Step;

/// What one runtime's half in the kernel is to know of a process.
#[derive(Clone, PartialEq, Eq)]
pub struct Request {
    /// Both walkers ask the runtime how to step the frames in this code.
    pub code: Range<u64>,
    /// Whenever it reads anything, each frame's stack pointer is sent too.
    pub needs_stack_pointers: bool,
    /// A change of this makes the walker forget which messages it has sent.
    pub epoch: u64,
    /// A change of this makes it forget the rules that it has cached for `code`.
    pub code_epoch: u64,
    config: [u64; MAX_CONFIG_WORDS],
}

impl Request {
    /// A request that steps no code. The runtime's C finds `config` with `RUNTIME_CONFIG`.
    pub fn new<T: Pod>(config: &T) -> Self {
        const { assert!(size_of::<T>() <= 8 * MAX_CONFIG_WORDS) };
        let mut words = [0; MAX_CONFIG_WORDS];
        let bytes = bytemuck::bytes_of_mut(&mut words);
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(config));
        Self {
            code: 0..0,
            needs_stack_pointers: false,
            epoch: 0,
            code_epoch: 0,
            config: words,
        }
    }

    /// The form that the walker reads, for the runtime with `number`.
    pub(crate) fn encode(&self, number: u32) -> RuntimeRequest {
        RuntimeRequest {
            runtime: number,
            needs_stack_pointers: self.needs_stack_pointers.into(),
            code_start: self.code.start,
            code_bytes: self.code.end.saturating_sub(self.code.start),
            config: self.config,
        }
    }
}

/// A rule that a runtime's half in the kernel is to find with `find_lesson`.
pub struct Lesson {
    /// The frame's lookup address.
    pub address: u64,
    /// Tells the code from any other that may come to be at that address.
    pub identity: u64,
    /// Its rule.
    pub rule: Step,
}

/// What must be published with a process's mappings for its runtimes' sake. When this changes, the
/// mappings must be published again.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct WalkerNeeds {
    /// The kernel walker is to call the runtimes with each sample.
    pub has_request: bool,
    /// One of them has frames, and not only labels, so it is to be shown the whole walk.
    pub has_runtime_frames: bool,
    /// How it is to leave generated code that no runtime steps.
    pub in_generated_code: InGeneratedCode,
    /// The arena needs room for so many bytes of lessons.
    pub lacks_bytes: usize,
    /// How often a [`Request::code`] or its epoch has changed. The walker caches how a frame is
    /// stepped, and only a new publication makes it forget that.
    pub(crate) changes_of_code: u64,
}

impl WalkerNeeds {
    /// Prepares the process's `mappings` for publishing. If a runtime steps some of its frames, the
    /// rules that the walker has cached for other processes do not hold for it.
    pub fn prepare(&self, mappings: &mut [Mapping]) {
        if self.changes_of_code > 0 {
            for mapping in mappings {
                *mapping = mapping.with_own_keys();
            }
        }
    }
}

/// How the kernel walker leaves a frame in code that no file backs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InGeneratedCode {
    /// By its frame pointer.
    #[default]
    FramePointer,
    /// The same, but it hands off where that leads to no caller, and it wakes us for each new address, so that we can check the code there.
    WatchedFramePointer,
    /// It always hands off.
    HandOff,
}
