//! Finds the fields that the walker reads, on a kernel that has no BTF to describe them.
//!
//! `bpf/survey.h` shows us the `task_struct` of a thread that we have just started. Much of what is in there
//! is known from outside: its ids, when it began, the size of our code. Each field is found by its value, and
//! is looked for after the fields that Linux declares before it. If one is not found, the walker is not used.

use std::fs;
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use nix::libc::SYS_bpf;

use super::layout::{GLIMPSE_WORDS, Glimpse};
use super::restate::Field;
use super::syscall;
use crate::shared_memory::{ReadOnlyMemory, page_size};
use crate::{perf, procfs, this_thread};

/// More than a `task_struct` has before its floating-point registers, and than a kernel stack has in use.
const TASK_BYTES: usize = 24 << 10;
/// More than an `mm_struct`, a `pid` or a `pid_namespace` has.
const SMALL_BYTES: usize = 2 << 10;
const LARGEST_STACK: u64 = 128 << 10;

/// The part of `pt_regs` that the walker reads.
pub(super) const REGISTER_BYTES: usize = if cfg!(target_arch = "aarch64") {
    288
} else {
    168
};

/// The program of `bpf/survey.h`, and the map of its answer.
pub(super) struct Surveyor {
    pub(super) program: OwnedFd,
    pub(super) answer: ReadOnlyMemory,
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) fields: Vec<Field>,
    /// How far from the start of a kernel stack the saved registers end.
    pub(super) kernel_stack_bytes: u64,
}

/// The name of a field that was not found.
type Missing = &'static str;

impl Surveyor {
    pub(super) fn survey(self) -> Result<Survey, Missing> {
        let sibling = self.own_task();
        let before = perf::now();
        std::thread::scope(|threads| {
            let new_thread = threads.spawn(move || {
                let mut search = Search {
                    surveyor: &self,
                    task: self.own_task(),
                    sibling,
                    found: Survey::default(),
                };
                search.find_all(before)?;
                Ok(search.found)
            });
            new_thread.join().unwrap_or(Err("task_struct"))
        })
    }

    fn own_task(&self) -> Vec<u64> {
        self.read(
            self.answer_for_this_thread(offset_of!(Glimpse, task)),
            TASK_BYTES,
        )
    }

    fn answer_for_this_thread(&self, field: usize) -> u64 {
        self.read(0, 1);
        self.answer.load(field)
    }

    /// At least `bytes` of the kernel's memory. What cannot be read is zero.
    fn read(&self, address: u64, bytes: usize) -> Vec<u64> {
        let mut words = Vec::new();
        for offset in (0..bytes as u64).step_by(8 * GLIMPSE_WORDS) {
            let mut piece = [0; GLIMPSE_WORDS];
            if syscall::run_program(&self.program, address.wrapping_add(offset)).is_ok() {
                self.answer
                    .load_words(offset_of!(Glimpse, words), &mut piece);
            }
            words.extend(piece);
        }
        words
    }

    fn word(&self, structure: u64, offset: usize) -> u64 {
        self.read(structure.wrapping_add(offset as u64), 1)[0]
    }
}

struct Search<'a> {
    surveyor: &'a Surveyor,
    /// The words of the current thread's task, and of an older thread's in the same process.
    task: Vec<u64>,
    sibling: Vec<u64>,
    found: Survey,
}

impl Search<'_> {
    /// The current thread was started after the time `before`.
    fn find_all(&mut self, before: u64) -> Result<(), Missing> {
        let lifetime = before..=perf::now();
        let ids = self
            .surveyor
            .answer_for_this_thread(offset_of!(Glimpse, ids));
        let [tid, tgid]: [u32; 2] = bytemuck::cast(ids);
        let pid = self.note(
            "task_struct",
            "pid",
            find_halves(&self.task, 0, &[tid, tgid]),
        )?;
        self.note("task_struct", "tgid", Some(pid + 4))?;

        let stack = self.find_stack()?;
        let flags = procfs::own_flags().and_then(|flags| find_halves(&self.task, stack, &[flags]));
        self.note("task_struct", "flags", flags)?;
        self.find_address_space()?;
        let leader = self.find_relatives(pid, tgid)?;
        self.find_namespace(leader, tid)?;
        let start_time = find_word(&self.task, leader, |_, word| lifetime.contains(&word));
        let start_time = self.note("task_struct", "start_time", start_time)?;

        let pointer = this_thread::pointer();
        let pointer = find_word(&self.task, start_time, |_, word| word == pointer);
        self.note("task_struct", "thread", pointer)?;
        self.note("thread_struct", "fsbase", Some(0))?;
        self.note("thread_struct", "uw", Some(0))?;
        Ok(())
    }

    fn note(
        &mut self,
        structure: &'static str,
        member: &'static str,
        offset: Option<usize>,
    ) -> Result<usize, Missing> {
        let offset = offset.ok_or(member)?;
        self.found.fields.push(Field {
            structure,
            member,
            offset,
        });
        Ok(offset)
    }

    /// The first pointer from `start` on that both threads have, and for which `is_wanted` holds.
    fn find_shared(&self, start: usize, is_wanted: impl Fn(usize, u64) -> bool) -> Option<usize> {
        find_word(&self.task, start, |offset, word| {
            is_kernel_address(word) && word == self.sibling[offset / 8] && is_wanted(offset, word)
        })
    }

    fn find_stack(&mut self) -> Result<usize, Missing> {
        let inside = self
            .surveyor
            .answer_for_this_thread(offset_of!(Glimpse, on_stack));
        let is_stack =
            |_, word: u64| word.is_multiple_of(4096) && inside.wrapping_sub(word) < LARGEST_STACK;
        let field = self.note("task_struct", "stack", find_word(&self.task, 0, is_stack))?;

        // Whenever the stack is read, it holds the registers of a call of `bpf`. Pieces that are aligned
        // can be read up to its very end.
        let start = inside & !(8 * GLIMPSE_WORDS as u64 - 1);
        let words = self.surveyor.read(start, TASK_BYTES);
        let mut candidates = words.windows(REGISTER_BYTES / 8);
        let index = candidates.position(is_call_of_bpf).ok_or("pt_regs")?;
        let end = start + (8 * index + REGISTER_BYTES) as u64;
        self.found.kernel_stack_bytes = end - self.task[field / 8];
        self.note("pt_regs", "syscallno", Some(ARM64_CALL_NUMBER * 8))?;
        Ok(field)
    }

    fn find_address_space(&mut self) -> Result<(), Missing> {
        let start_stack = procfs::start_of_stack(std::process::id()).ok_or("start_stack")?;
        let has_it = |_, word| self.surveyor.read(word, SMALL_BYTES).contains(&start_stack);
        // `active_mm` follows, and is the same.
        let is_mm = |offset: usize, word| {
            self.task.get(offset / 8 + 1) == Some(&word) && has_it(offset, word)
        };
        let field = self.find_shared(0, is_mm);
        let field = self.note("task_struct", "mm", field)?;
        let mm = self.surveyor.read(self.task[field / 8], SMALL_BYTES);
        self.note(
            "mm_struct",
            "start_stack",
            find_word(&mm, 0, |_, word| word == start_stack),
        )?;

        // `stack_vm` follows.
        let sizes = [own_pages("VmExe") + own_pages("VmLib"), own_pages("VmStk")];
        let exec_vm = mm.windows(2).position(|pair| pair == sizes);
        self.note("mm_struct", "exec_vm", exec_vm.map(|index| 8 * index))?;
        Ok(())
    }

    /// Gives the offset of `group_leader`.
    fn find_relatives(&mut self, pid: usize, tgid: u32) -> Result<usize, Missing> {
        let surveyor = self.surveyor;
        let leads_us = |offset, task| {
            surveyor.word(task, offset) == task && surveyor.word(task, pid) as u32 == tgid
        };
        let leader = self.find_shared(pid, leads_us);
        let leader = self.note("task_struct", "group_leader", leader)?;
        let is_another_task = |offset, task| {
            let its_leader = surveyor.word(task, leader);
            offset < leader
                && is_kernel_address(its_leader)
                && surveyor.word(its_leader, leader) == its_leader
        };
        let parent = self.find_shared(pid, is_another_task);
        self.note("task_struct", "real_parent", parent)?;
        Ok(leader)
    }

    /// A `struct pid` starts with a count and a level. It ends with a number and a namespace for each level,
    /// of which the first has `global_tid`, and the last is ours.
    fn find_namespace(&mut self, after: usize, global_tid: u32) -> Result<(), Missing> {
        let own_tid = nix::unistd::gettid().as_raw() as u32;
        let numbers_and_namespace = |address: u64| {
            let words = self.surveyor.read(address, SMALL_BYTES);
            let level = (words[0] >> 32) as usize;
            let first = words
                .windows(2)
                .position(|pair| pair[0] as u32 == global_tid && is_kernel_address(pair[1]))?;
            let last = words.get(first + 2 * level..)?.first_chunk::<2>()?;
            (last[0] as u32 == own_tid).then_some((8 * first, last[1]))
        };
        let is_pid = |_, word| is_kernel_address(word) && numbers_and_namespace(word).is_some();
        let field = find_word(&self.task, after, is_pid).ok_or("thread_pid")?;
        let (numbers, namespace) = numbers_and_namespace(self.task[field / 8]).ok_or("numbers")?;
        self.note("task_struct", "thread_pid", Some(field))?;
        self.note("pid", "level", Some(4))?;
        self.note("pid", "numbers", Some(numbers))?;
        self.note("upid", "nr", Some(0))?;
        self.note("upid", "ns", Some(8))?;

        let inode = fs::metadata("/proc/self/ns/pid").map_err(|_| "inum")?.ino() as u32;
        let words = self.surveyor.read(namespace, SMALL_BYTES);
        self.note("pid_namespace", "ns", find_halves(&words, 0, &[inode]))?;
        self.note("ns_common", "inum", Some(0))?;
        Ok(())
    }
}

/// The index of `syscallno` among the words of arm64's `pt_regs`.
const ARM64_CALL_NUMBER: usize = 35;

fn is_call_of_bpf(registers: &[u64]) -> bool {
    let call = SYS_bpf as u64;
    if cfg!(target_arch = "aarch64") {
        registers[8] == call && u64::from(registers[ARM64_CALL_NUMBER] as u32) == call
    } else {
        // `orig_ax`, and the segments of 64-bit code and of its stack.
        registers[15] == call && registers[17] as u16 == 0x33 && registers[20] as u16 == 0x2b
    }
}

fn is_kernel_address(word: u64) -> bool {
    word.cast_signed() < -4096 && word.is_multiple_of(8)
}

/// The offset of the first of `words`, from the offset `start` on, for which `is_wanted(offset, word)` holds.
fn find_word(words: &[u64], start: usize, is_wanted: impl Fn(usize, u64) -> bool) -> Option<usize> {
    let mut offsets = (start.div_ceil(8)..words.len()).map(|index| 8 * index);
    offsets.find(|&offset| is_wanted(offset, words[offset / 8]))
}

/// The same for a run of 32-bit fields.
fn find_halves(words: &[u64], start: usize, values: &[u32]) -> Option<usize> {
    let halves: &[u32] = bytemuck::cast_slice(words);
    let index = halves[start / 4..]
        .windows(values.len())
        .position(|run| run == values)?;
    Some(start + 4 * index)
}

/// A size in `/proc/PID/status`, which has it in KiB.
fn own_pages(name: &str) -> u64 {
    let numbers = procfs::status_numbers(std::process::id(), name);
    u64::from(numbers.first().copied().unwrap_or(0)) * 1024 / page_size() as u64
}
