//! One wait: how it divides into parts, and when it is worth reading from its thread.

use std::rc::Rc;

use super::charge::{Part, Phase, Span, WaitStack, Waker};

/// A wait with no stack may be read once it has lasted this many nanoseconds.
const WORTH_READING: u64 = 4_000_000;
/// A wait this long is always read, and takes no other wait's stack.
pub(super) const LONG: u64 = 100_000_000;
/// How many stopped threads are read in one round, and how many of them in shorter waits.
const READS: usize = 32;
const SHORT_READS: usize = 2;

/// The wake-up that ends a wait.
pub(super) struct Wake {
    pub(super) time: u64,
    pub(super) waker: Waker,
    pub(super) stack: Option<Rc<WaitStack>>,
}

pub(super) struct Wait {
    pub(super) since: u64,
    pub(super) stack: Option<Rc<WaitStack>>,
    pub(super) wake: Option<Wake>,
    /// It was not seen to begin, and there was none if the thread turns out to be running.
    pub(super) is_assumed: bool,
    pub(super) was_read: bool,
    /// The thread was seen to want a CPU. Such waits are not like those of a sleeper, and cannot be
    /// read.
    pub(super) is_ready: bool,
    /// When it was found running or ready to. That says nothing of the time before.
    pub(super) found_running_at: Option<u64>,
}

/// What has ended a wait. One that a timer ends is not like one that a thread ends, however long they last.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Ending {
    Unseen,
    /// Any thread: in a pool, which one is a matter of chance.
    Thread,
    /// The name of a waker that is no thread of ours.
    Other(Rc<str>),
}

impl Wait {
    pub(super) fn new(since: u64, stack: Option<Rc<WaitStack>>) -> Self {
        Self {
            since,
            stack,
            wake: None,
            is_assumed: false,
            was_read: false,
            is_ready: false,
            found_running_at: None,
        }
    }

    pub(super) fn ending(&self) -> Ending {
        match &self.wake {
            Some(wake) if !self.is_ready && wake.waker.tid != 0 => Ending::Thread,
            Some(wake) if !self.is_ready => Ending::Other(wake.waker.name.clone()),
            _ => Ending::Unseen,
        }
    }

    /// The time until it was woken, and the time after that, of a wait that has lasted for `length`.
    pub(super) fn take_parts(&mut self, length: u64) -> impl Iterator<Item = Part> + use<> {
        let (blocked, waker, waker_stack) = match self.wake.take() {
            _ if self.is_ready => (0, None, None),
            // It has ended a wait from before the recording.
            Some(wake) if self.is_assumed && wake.time < self.since => (length, None, None),
            Some(wake) => (
                wake.time.saturating_sub(self.since).min(length),
                Some(wake.waker),
                wake.stack,
            ),
            None => (length, None, None),
        };
        let part = |phase, from, length, waker_stack| Part {
            phase,
            span: Span {
                start: self.since + from,
                length,
            },
            waker_stack,
        };
        let parts = [
            part(Phase::Blocked(waker), 0, blocked, waker_stack),
            part(Phase::Runnable, blocked, length - blocked, None),
        ];
        parts.into_iter().filter(|part| part.span.length > 0)
    }

    pub(super) fn can_be_read(&self) -> bool {
        self.stack.is_none() && !self.was_read && !self.is_ready
    }

    /// It is read only in a round that has had fewer reads than this.
    pub(super) fn reads_in_round(&self, now: u64) -> usize {
        let age = now.saturating_sub(self.since);
        if self.is_assumed || age >= LONG / 2 {
            READS
        } else if age >= WORTH_READING {
            SHORT_READS
        } else {
            0
        }
    }
}
