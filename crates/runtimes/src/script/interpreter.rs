//! What differs from one scripting language to the next.

use std::ops::Range;

use unspool_profile::Language;
use unspool_unwind::{Frame, Step};

use super::functions::{Function, Parts};
use super::placement::Loops;
use super::reading::{Reading, Stop};
use super::thread::StoppedThread;
use crate::memory::TargetMemory;
use crate::native_code::{NativeCode, NotReady};
use crate::request::Request;
use crate::runtime::CurrentFrame;
use crate::sample::Sample;

/// One language's interpreter in one process.
pub(crate) trait Interpreter {
    const LANGUAGE: Language;

    /// What its reader in the kernel is to know.
    fn request(&self) -> Request;

    /// Twin of that reader.
    fn read(&mut self, thread: &StoppedThread<'_>, reading: &mut Reading<'_>) -> Result<(), Stop>;

    /// Names a function. What it reads of `memory` may have been freed since the parts were taken.
    fn describe(&mut self, parts: &Parts, memory: &dyn TargetMemory) -> Function;

    /// The calls of its loop in a native stack.
    fn loops(&self, sample: &Sample<'_>) -> Loops;

    /// What to call the frame with `index`, if that is in code that its JIT has made.
    fn jit_name(&self, _sample: &Sample<'_>, _index: usize) -> Option<&'static str> {
        None
    }

    /// The rule for a frame in generated code, if its JIT has made that.
    fn step_jit(
        &self,
        _frame: &CurrentFrame<'_>,
        _code: &dyn NativeCode,
    ) -> Result<Option<Step>, NotReady> {
        Ok(None)
    }
}

/// Where a process that has loaded a file with `bias` has these addresses of it.
pub(crate) fn relocated(addresses: &Range<u64>, bias: u64) -> Range<u64> {
    addresses.start.wrapping_add(bias)..addresses.end.wrapping_add(bias)
}

/// Whether there is a frame, and it is in one of `functions`.
pub(crate) fn is_within(frame: Option<&Frame>, functions: &[Range<u64>]) -> bool {
    let address = frame.map(|frame| frame.lookup_address().0);
    address.is_some_and(|address| functions.iter().any(|code| code.contains(&address)))
}
