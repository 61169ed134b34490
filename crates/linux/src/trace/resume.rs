//! Carries on a system call that an ignored signal has cut short.
//!
//! The kernel wakes a traced thread even for a signal that it ignores, such as `SIGCHLD`. A blocked
//! `write` then returns a part of its bytes, and `epoll_wait` fails. So the thread is made to call again
//! for the rest, and gets its own registers back with the whole result. That needs x86-64: on arm64 the
//! result has replaced the first argument by then.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use nix::libc;

use super::request::{Words, index, set_words, words_of};
use crate::process_memory::ProcessMemory;

const SYSCALL_BYTES: i64 = 2;
const INTERRUPTED: i64 = -libc::EINTR as i64;

/// A call that a thread makes for us.
struct Call {
    /// The thread's own registers, with the result so far.
    own: Words,
    /// How many bytes this call is to write; 0 for a wait.
    bytes: i64,
    has_begun: bool,
}

/// The calls that are being carried on, by thread.
#[derive(Default)]
pub(super) struct Resumer {
    calls: HashMap<u32, Call>,
    /// When each wait is to time out. Its start is not known, so this counts from its first signal.
    deadlines: HashMap<u32, Instant>,
}

impl Resumer {
    /// Has a stopped thread call for the rest, if it has been cut short. It must then be stopped at
    /// that call's start and end, for [`Resumer::at_system_call`].
    pub(super) fn resume(&mut self, tid: u32) -> io::Result<bool> {
        let own = words_of(tid)?;
        let [first, second, third, fourth, fifth, sixth] = index::ARGUMENTS.map(|at| own[at]);
        let (number, done) = (own[index::SYSTEM_CALL], own[index::RESULT]);
        let piece = match number {
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait
                if done == INTERRUPTED && fourth as i32 > 0 =>
            {
                let timeout = Duration::from_millis((fourth as i32) as u64);
                let deadline = self
                    .deadlines
                    .entry(tid)
                    .or_insert(Instant::now() + timeout);
                let left = deadline.saturating_duration_since(Instant::now());
                let left = left.as_micros().div_ceil(1000) as i64;
                return self.call(
                    tid,
                    own,
                    0,
                    number,
                    [first, second, third, left, fifth, sixth],
                );
            }
            _ if done <= 0 => None,
            libc::SYS_write | libc::SYS_sendto => {
                (done < third).then(|| [second + done, third - done])
            }
            libc::SYS_writev => piece_after(done, tid, [second, third]),
            // The vector and its length follow a message's address and the length of that.
            libc::SYS_sendmsg => {
                pair_at(tid, second + 16).and_then(|vector| piece_after(done, tid, vector))
            }
            _ => None,
        };
        let Some([start, bytes]) = piece else {
            return Ok(false);
        };
        let (number, flags) = match number {
            libc::SYS_sendto => (number, fourth),
            libc::SYS_sendmsg => (libc::SYS_sendto, third),
            _ => (libc::SYS_write, 0),
        };
        self.call(tid, own, bytes, number, [first, start, bytes, flags, 0, 0])
    }

    fn call(
        &mut self,
        tid: u32,
        own: Words,
        bytes: i64,
        number: i64,
        arguments: [i64; 6],
    ) -> io::Result<bool> {
        let mut words = own;
        words[index::PC] -= SYSCALL_BYTES;
        words[index::RESULT] = number;
        for (at, argument) in index::ARGUMENTS.into_iter().zip(arguments) {
            words[at] = argument;
        }
        set_words(tid, words)?;
        self.calls.insert(
            tid,
            Call {
                own,
                bytes,
                has_begun: false,
            },
        );
        Ok(true)
    }

    /// Takes a stop at the start or the end of such a call. True if more of those stops are needed.
    pub(super) fn at_system_call(&mut self, tid: u32) -> io::Result<bool> {
        let Some(mut call) = self.calls.remove(&tid) else {
            return Ok(false);
        };
        if !call.has_begun {
            call.has_begun = true;
            self.calls.insert(tid, call);
            return Ok(true);
        }
        let result = words_of(tid)?[index::RESULT];
        if call.bytes == 0 {
            call.own[index::RESULT] = result;
        } else {
            call.own[index::RESULT] += result.max(0);
        }
        set_words(tid, call.own)?;
        if result != INTERRUPTED {
            self.deadlines.remove(&tid);
        }
        // A vector may have more pieces. After a shorter write, the next stop shows what has cut it.
        Ok(call.bytes > 0 && result == call.bytes && self.resume(tid)?)
    }

    /// Takes any other stop. A call that has not begun is not made.
    pub(super) fn cancel(&mut self, tid: u32) -> io::Result<()> {
        match self.calls.remove(&tid) {
            Some(call) => set_words(tid, call.own),
            None => Ok(()),
        }
    }

    /// For a thread that has ended, or whose call a signal rightly interrupts.
    pub(super) fn forget(&mut self, tid: u32) {
        self.calls.remove(&tid);
        self.deadlines.remove(&tid);
    }
}

fn pair_at(tid: u32, address: i64) -> Option<[i64; 2]> {
    let mut pair = [0; 2];
    let memory = ProcessMemory::open(tid).ok()?;
    let length = memory.read_into(address as u64, bytemuck::bytes_of_mut(&mut pair));
    (length == size_of_val(&pair)).then_some(pair)
}

/// The start and the length of what follows `done` bytes, within one element of an array of `iovec`.
fn piece_after(mut done: i64, tid: u32, [elements, count]: [i64; 2]) -> Option<[i64; 2]> {
    for element in 0..count {
        let [start, length] = pair_at(tid, elements + 16 * element)?;
        if done < length {
            return Some([start + done, length - done]);
        }
        done -= length;
    }
    None
}
