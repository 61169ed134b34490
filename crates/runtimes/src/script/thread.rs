//! A thread that is read from user space, and its thread-local variables.

use bytemuck::Pod;

use super::reading::Stop;
use crate::memory::{TargetMemory, is_id_of_thread};
use crate::tls::Tls;

pub(crate) struct StoppedThread<'a> {
    pub(crate) memory: &'a dyn TargetMemory,
    /// The register that points to its thread-local storage, or 0 if that is not known.
    pub(crate) thread_pointer: u64,
}

impl StoppedThread<'_> {
    /// The field at `offset` in the structure at `base`.
    pub(crate) fn number<T: Pod>(&self, base: u64, offset: impl Into<u64>) -> Result<T, Stop> {
        let address = base.wrapping_add(offset.into());
        self.memory.get(address).ok_or(Stop::Broken)
    }

    /// The same for a pointer. `None` if it is null, or cannot be read.
    pub(crate) fn pointer(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.memory.pointer(base.wrapping_add(offset.into()))
    }

    /// Whether `id` is what `pthread_self` gives it.
    pub(crate) fn has_id(&self, id: u64) -> bool {
        is_id_of_thread(id, self.thread_pointer)
    }

    /// Where its variables start.
    pub(crate) fn variables(&self, tls: &Tls) -> Option<u64> {
        tls.variables(self.memory, self.thread_pointer)
    }

    /// The first of those for which `is_wanted` holds.
    pub(crate) fn find_variable(&self, tls: &Tls, is_wanted: impl Fn(u64) -> bool) -> Option<u64> {
        let start = self.variables(tls)?;
        (0..u64::from(tls.words))
            .filter_map(|index| self.pointer(start, 8 * index))
            .find(|&value| is_wanted(value))
    }
}
