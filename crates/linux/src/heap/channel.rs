//! The memory through which the preloaded library is paced, and without the kernel walker reports
//! too. This module has `unsafe` code, since `nix` has no futexes.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::io;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use nix::libc;

use super::layout::{
    CHANNEL_ABANDONED, CHANNEL_MESSAGES, CHANNEL_OVER, CHANNEL_PROBE, CHANNEL_WINDOW, Message,
    Shared,
};
use super::preload::Preload;
use crate::perf;
use crate::shared_memory::SharedMemory;

const STATE: usize = offset_of!(Shared, state);
const ISSUED: usize = offset_of!(Shared, issued);
const HANDLED: usize = offset_of!(Shared, handled);
const BELL: usize = offset_of!(Shared, bell);

/// A thread that has had a ticket for this many nanoseconds, and not used it, has been killed.
const PATIENCE_FOR_MESSAGE: u64 = 2_000_000_000;

/// How the library reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reports {
    /// By its probe, which the kernel walker is attached to.
    ByProbe,
    /// By messages in the channel.
    ByMessage,
}

/// An open channel. Dropping it lets the library's processes run on by themselves.
pub struct Channel {
    memory: SharedMemory,
    reports: Reports,
    /// All reports up to this ticket have been read.
    read: u64,
    /// The later ones that have, while an earlier one is still being written.
    read_early: BTreeSet<u64>,
    /// Since when the next ticket has been known to be taken.
    awaited_since: Option<u64>,
    is_closed: Arc<AtomicBool>,
}

impl Channel {
    /// Has the library sample once in `interval` bytes. A thread calls `wake` whenever the library
    /// waits for us, or soon would.
    pub fn open(
        preload: &Preload,
        interval: u64,
        reports: Reports,
        wake: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        // By this the library tells that we have not been killed.
        preload.channel().lock()?;
        let memory = SharedMemory::of_file(preload.channel())?;
        memory
            .word(offset_of!(Shared, interval))
            .store(interval, Relaxed);
        let state = match reports {
            Reports::ByProbe => CHANNEL_PROBE,
            Reports::ByMessage => CHANNEL_MESSAGES,
        };
        memory.word(STATE).store(state, Release);

        let is_closed = Arc::new(AtomicBool::new(false));
        let is_to_end = is_closed.clone();
        let threads_own = SharedMemory::of_file(preload.channel())?;
        let listen = move || {
            let bell = threads_own.word(BELL);
            loop {
                let rings = bell.load(Acquire);
                if is_to_end.load(Relaxed) {
                    return;
                }
                wake();
                futex(bell, libc::FUTEX_WAIT, rings as u32);
            }
        };
        std::thread::Builder::new()
            .name("unspool-bell".into())
            .spawn(listen)?;
        Ok(Self {
            memory,
            reports,
            read: 0,
            read_early: BTreeSet::new(),
            awaited_since: None,
            is_closed,
        })
    }

    /// How the library has been told to report.
    pub fn reports(&self) -> Reports {
        self.reports
    }

    /// The last ticket that has been taken. This is to be read before the horizon of a round.
    pub fn issued(&self) -> u64 {
        self.memory.word(ISSUED).load(Acquire)
    }

    /// Passes on the new messages from before `horizon`. Gives the ticket up to which all have been
    /// passed on.
    pub fn read_messages(&mut self, horizon: u64, mut visit: impl FnMut(Message)) -> u64 {
        let last = self.issued().min(self.read + CHANNEL_WINDOW as u64);
        for ticket in self.read + 1..=last {
            if !self.read_early.contains(&ticket)
                && let Some(mut message) = self.message(ticket)
            {
                // A process in another time namespace may be ahead of us.
                if message.time > horizon && message.time > perf::now() {
                    message.time = horizon;
                }
                if message.time <= horizon {
                    self.read_early.insert(ticket);
                    visit(message);
                }
            }
        }
        while self.read < last {
            let awaited_since = *self.awaited_since.get_or_insert(horizon);
            let is_given_up = horizon > awaited_since + PATIENCE_FOR_MESSAGE;
            if !self.read_early.remove(&(self.read + 1)) && !is_given_up {
                break;
            }
            self.read += 1;
            self.awaited_since = None;
        }
        self.read
    }

    fn message(&self, ticket: u64) -> Option<Message> {
        let index = ticket as usize % CHANNEL_WINDOW;
        let offset = offset_of!(Shared, messages) + index * size_of::<Message>();
        if self.memory.word(offset).load(Acquire) != ticket {
            return None;
        }
        let mut message = [Message::default()];
        let words = bytemuck::cast_slice_mut(&mut message);
        self.memory.as_read_only().load_words(offset, words);
        Some(message[0])
    }

    /// Whether a ticket has been taken that [`Channel::release`] has not reached.
    pub fn is_behind(&self) -> bool {
        self.memory.word(HANDLED).load(Relaxed) < self.issued()
    }

    /// Says that we are done with all reports up to `ticket`.
    pub fn release(&self, ticket: u64) {
        let handled = self.memory.word(HANDLED);
        if handled.swap(ticket, Release) != ticket {
            futex(handled, libc::FUTEX_WAKE, i32::MAX as u32);
        }
    }

    /// Has each forked child wait for us, as each new program does.
    pub fn hold_forks(&self) {
        self.memory
            .word(offset_of!(Shared, holds_forks))
            .store(1, Relaxed);
    }

    /// Whether the library has given up waiting for us, and reports nothing any more.
    pub fn is_abandoned(&self) -> bool {
        self.memory.word(STATE).load(Relaxed) == CHANNEL_ABANDONED
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.memory.word(STATE).store(CHANNEL_OVER, Release);
        futex(self.memory.word(HANDLED), libc::FUTEX_WAKE, i32::MAX as u32);
        self.is_closed.store(true, Relaxed);
        self.memory.word(BELL).fetch_add(1, Release);
        futex(self.memory.word(BELL), libc::FUTEX_WAKE, 1);
    }
}

/// Waits on the low half of `word`, or wakes those who do. Callers look at the word again, so the
/// result does not matter.
fn futex(word: &AtomicU64, operation: i32, value: u32) {
    let no_timeout = std::ptr::null::<libc::timespec>();
    // SAFETY: the word is aligned and mapped, and these two operations at most read it.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, no_timeout) };
}
