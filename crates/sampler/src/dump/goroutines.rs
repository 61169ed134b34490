//! The goroutines that are on no thread (`runtime/runtime2.go`, Go 1.18 to 1.27).
//!
//! The runtime lists all in `allgs`. A stripped program has no symbol for that, so it is found among
//! the program's data, as a slice that starts with the main goroutine.

use std::ops::Range;

use unspool_linux::trace::ThreadRegisters;
use unspool_runtimes::TargetMemory;
use unspool_unwind::{HOST, Registers, RuntimeAddress};
use unspool_unwind_build::{LONGEST_CALL, ends_with_call};

/// The first words of a `g`, and the indices of `stack.hi`, `sched.sp`, `sched.pc` and `sched.g`.
type Words = [u64; 21];
const STACK_TOP: usize = 1;
const SP: usize = 7;
const PC: usize = 8;
const ITSELF: usize = 9;
/// `sched.lr` is the first of these from Go 1.25, and before that the second, with 0 in the first.
const LINK: [usize; 2] = [11, 12];
/// `goid` is the first of these in Go 1.23 and 1.24, and else the second. The status comes just before.
const ID: [usize; 2] = [20, 19];
/// The collector sets this bit of a status while it scans the stack.
const SCANNED: u32 = 0x1000;

const MAX_GOROUTINES: u64 = 1 << 24;
const MAX_DATA_BYTES: u64 = 256 << 20;
const ATTEMPTS: usize = 3;

pub(super) struct Goroutine<T> {
    pub(super) id: u64,
    pub(super) status: &'static str,
    /// What the caller has read while it stayed parked.
    pub(super) read: T,
}

pub(super) struct Goroutines<'a> {
    memory: &'a dyn TargetMemory,
    pub(super) addresses: Vec<u64>,
    /// One of [`ID`].
    id: usize,
}

/// The words of the goroutine at `address`, if one is there.
fn words_at(memory: &dyn TargetMemory, address: u64) -> Option<Words> {
    memory
        .get::<Words>(address)
        .filter(|words| words[ITSELF] == address)
}

impl<'a> Goroutines<'a> {
    /// Searches `data`, the writable segments of a Go program.
    pub(super) fn find(memory: &'a dyn TargetMemory, data: &[Range<u64>]) -> Option<Self> {
        let mut best: Option<(u64, u64, usize)> = None;
        for range in data {
            let size = (range.end - range.start).min(MAX_DATA_BYTES);
            let bytes = memory
                .up_to(range.start.next_multiple_of(8), size as usize)
                .unwrap_or_default();
            let words: Vec<u64> = bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_ne_bytes)
                .collect();
            for &[list, length, capacity] in words.array_windows() {
                let is_slice = list > MAX_GOROUTINES
                    && list % 8 == 0
                    && length <= capacity
                    && capacity <= MAX_GOROUTINES;
                let at = |index: u64| words_at(memory, memory.get(list.wrapping_add(8 * index))?);
                if is_slice
                    && length > best.map_or(0, |(_, longest, _)| longest)
                    && let Some(main) = at(0)
                    && let Some(id) = ID.into_iter().find(|&index| main[index] == 1)
                    && memory
                        .pointer(list.wrapping_add(8 * (length - 1)))
                        .is_some()
                {
                    best = Some((list, length, id));
                }
            }
        }
        let (list, length, id) = best?;
        let bytes = memory.up_to(list, 8 * length as usize)?;
        Some(Self {
            memory,
            addresses: bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_ne_bytes)
                .collect(),
            id,
        })
    }

    /// Calls `read` with the registers and the top of the stack of the goroutine at `address`. `None`
    /// if that is on a thread or dead, or keeps moving.
    pub(super) fn look_at<T>(
        &self,
        address: u64,
        mut read: impl FnMut(&ThreadRegisters, u64) -> T,
    ) -> Option<Goroutine<T>> {
        for _ in 0..ATTEMPTS {
            let words = words_at(self.memory, address)?;
            let status = match words[self.id - 1] as u32 & !SCANNED {
                1 | 9 => "runnable",
                4 | 10 => "waiting",
                _ => return None,
            };
            let read = read(&self.registers_in(&words), words[STACK_TOP]);
            if words_at(self.memory, address) == Some(words) {
                return Some(Goroutine {
                    id: words[self.id],
                    status,
                    read,
                });
            }
        }
        None
    }

    fn registers_in(&self, words: &Words) -> ThreadRegisters {
        let mut general = Registers::some([0; Registers::COUNT], 1 << HOST.sp.0);
        general.values[usize::from(HOST.sp.0)] = words[SP];
        if HOST.has_link_register {
            let link = LINK
                .into_iter()
                .map(|index| words[index])
                .find(|&word| word != 0);
            general.values[usize::from(HOST.extra.0)] = link.unwrap_or(0);
            general.known |= 1 << HOST.extra.0;
        }
        // One that has run waits in a call, and has the line of that. A new one is at its first instruction.
        let before = self
            .memory
            .up_to(words[PC].wrapping_sub(LONGEST_CALL as u64), LONGEST_CALL);
        let is_in_call = before.is_some_and(|code| ends_with_call(&code));
        ThreadRegisters {
            pc: RuntimeAddress(words[PC] - u64::from(is_in_call)),
            general,
            thread_pointer: None,
            shadow: None,
        }
    }
}
