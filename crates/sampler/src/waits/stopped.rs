//! Takes a sample of a thread that is waiting, without disturbing it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use unspool_linux::bpf::{Program, RegisterReader};
use unspool_linux::perf::{self, Task};
use unspool_linux::process_memory::ProcessMemory;
use unspool_linux::procfs::{self, KernelEntry};
use unspool_linux::stack_copy::StackCopy;
use unspool_linux::trace::ThreadRegisters;
use unspool_runtimes::{ProcessRuntimes, Readings, TargetMemory};
use unspool_unwind::{HOST, Registers, RuntimeAddress, ShadowStack};

use crate::events::raw::{Cause, CopiedStack, KernelFrames, RawSample, UserStack};

/// As much as a hand-off has of a stack whose top is known, and of any other.
const KNOWN_STACK: u64 = 2 << 20;
const UNKNOWN_STACK: u64 = 128 << 10;
const USUAL_STACK: u64 = 64 << 10;

/// What a thread that was thought to be waiting turned out to be.
pub(crate) enum Stopped {
    /// The sample's time is when the reading had ended.
    Waiting(RawSample<'static>),
    /// It is running, ready to, or exiting.
    Running,
    /// We may not read it.
    Forbidden,
    Gone,
}

/// With the kernel walker's `program`, all the thread's registers can be read.
pub(crate) fn read_stopped(
    task: Task,
    program: Option<&Program>,
    runtimes: &ProcessRuntimes,
) -> Stopped {
    match read(task, program, runtimes) {
        Ok(stopped) => stopped,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Stopped::Forbidden,
        Err(_) => Stopped::Gone,
    }
}

fn read(task: Task, program: Option<&Program>, runtimes: &ProcessRuntimes) -> io::Result<Stopped> {
    let folder = procfs::folder(task.tid);
    let Some(entry) = procfs::kernel_entry(task.tid)? else {
        return Ok(Stopped::Running);
    };

    let kernel_frames = KernelFrames::Functions(kernel_functions(&folder));
    let user_stack = if entry.pc != 0 && entry.sp != 0 {
        UserStack::Copied(copy_stack(task, entry, program, runtimes)?.into())
    } else if matches!(
        procfs::status(task.tid, "State").as_deref(),
        None | Some("Z" | "X")
    ) {
        // A main thread that has exited stays listed for as long as the others run.
        return Ok(Stopped::Running);
    } else {
        UserStack::Absent
    };
    Ok(Stopped::Waiting(RawSample {
        time: perf::now(),
        task,
        cause: Cause::StillWaiting,
        kernel_frames,
        user_stack,
    }))
}

/// Innermost first. Without `CAP_SYS_ADMIN` there is at most one.
pub(crate) fn kernel_functions(thread: &Path) -> Vec<String> {
    let listed = fs::read_to_string(thread.join("stack"))
        .or_else(|_| fs::read_to_string(thread.join("wchan")));
    let mut functions = Vec::new();
    // A line is `[<0>] do_nanosleep+0x65/0x170`, or only a name.
    for line in listed.unwrap_or_default().lines() {
        let place = line.rsplit_once("] ").map_or(line, |(_, place)| place);
        let function = place
            .split_once('+')
            .map_or(place, |(function, _)| function);
        // An address stands where the kernel has no name to give.
        if !function.starts_with('0') {
            functions.push(function.to_owned());
        }
    }
    functions
}

fn copy_stack(
    task: Task,
    entry: KernelEntry,
    program: Option<&Program>,
    runtimes: &ProcessRuntimes,
) -> io::Result<CopiedStack> {
    let reader = program.and_then(|program| program.register_reader.as_ref());
    let saved = reader.and_then(|reader| saved_registers(task.tid, entry, reader));
    copy_waiting_stack(
        task,
        saved.unwrap_or_else(|| registers_in_proc(entry)),
        runtimes,
    )
}

/// The stack of a thread that stands still with these registers, and its runtimes' frames.
pub(crate) fn copy_waiting_stack(
    task: Task,
    all: ThreadRegisters,
    runtimes: &ProcessRuntimes,
) -> io::Result<CopiedStack> {
    let ThreadRegisters {
        pc,
        general: registers,
        thread_pointer,
        ..
    } = all;
    let sp = registers.sp();

    // The main thread's stack ends where reading fails, and another's at its control block.
    let length = match thread_pointer.and_then(|top| top.checked_sub(sp)) {
        Some(length) if length < KNOWN_STACK => length,
        _ if task.pid == task.tid => KNOWN_STACK,
        _ => UNKNOWN_STACK,
    };
    let memory: &dyn TargetMemory = &ProcessMemory::open(task.tid)?;
    // Most stacks are far shorter than that, and clearing a buffer for it would take longer than reading them.
    let mut bytes = memory
        .up_to(sp, length.min(USUAL_STACK) as usize)
        .unwrap_or_default();
    if bytes.len() as u64 == USUAL_STACK {
        bytes.extend(
            memory
                .up_to(sp + USUAL_STACK, (length - USUAL_STACK) as usize)
                .unwrap_or_default(),
        );
    }
    let stack = StackCopy::of(sp, &bytes);
    let readings = match thread_pointer {
        Some(thread_pointer) => runtimes.read_stopped(memory, thread_pointer, sp),
        None => Readings::default(),
    };
    Ok(CopiedStack {
        pc,
        registers,
        stack,
        shadow: None,
        readings,
    })
}

/// All the registers of a thread that is in the kernel at `entry`.
pub(crate) fn saved_registers(
    tid: u32,
    entry: KernelEntry,
    reader: &RegisterReader,
) -> Option<ThreadRegisters> {
    let saved = reader.registers_of(&File::open(procfs::folder(tid)).ok()?)?;
    let general = Registers::all(saved.registers);
    (saved.pc == entry.pc && general.sp() == entry.sp).then_some(ThreadRegisters {
        pc: RuntimeAddress(saved.pc),
        general,
        thread_pointer: Some(saved.thread_pointer),
        shadow: (saved.shadow_pointer != 0).then_some(ShadowStack {
            pointer: saved.shadow_pointer,
        }),
    })
}

/// The two that `/proc` shows.
pub(crate) fn registers_in_proc(entry: KernelEntry) -> ThreadRegisters {
    let mut general = Registers::some([0; Registers::COUNT], 1 << HOST.sp.0);
    general.values[usize::from(HOST.sp.0)] = entry.sp;
    ThreadRegisters {
        pc: RuntimeAddress(entry.pc),
        general,
        thread_pointer: None,
        shadow: None,
    }
}
