//! Reads the state of a thread that is waiting, without disturbing it.

use std::fs::{self, File};
use std::io;

use unspool_unwind::{HOST, Registers, RuntimeAddress};

use unspool_linux::bpf::Program;
use unspool_linux::perf::Task;
use unspool_linux::process_memory::ProcessMemory;
use unspool_linux::procfs;
use unspool_linux::stack_copy::StackCopy;

/// As much as a hand-off has of a stack whose top is known, and of any other.
const KNOWN_STACK: u64 = 2 << 20;
const UNKNOWN_STACK: u64 = 128 << 10;

pub(crate) struct Stopped {
    /// Innermost first. Without `CAP_SYS_ADMIN` there is at most one.
    pub(crate) kernel_frames: Vec<String>,
    /// `None` for a thread of the kernel's.
    pub(crate) user: Option<UserState>,
}

pub(crate) struct UserState {
    pub(crate) pc: RuntimeAddress,
    /// Without the kernel walker, only the stack pointer is known.
    pub(crate) registers: Registers,
    pub(crate) thread_pointer: Option<u64>,
    pub(crate) stack: StackCopy,
    pub(crate) memory: ProcessMemory,
}

/// `None` if the thread is running, ready to, or done.
pub(crate) fn read(task: Task, program: Option<&Program>) -> io::Result<Option<Stopped>> {
    let folder = procfs::folder(task.tid);
    // The line ends with the stack pointer and the pc.
    let line = fs::read_to_string(folder.join("syscall"))?;
    let mut words = line
        .split_whitespace()
        .rev()
        .map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let (Some(pc), Some(sp)) = (words.next(), words.next()) else {
        return Ok(None);
    };

    let listed = fs::read_to_string(folder.join("stack"))
        .or_else(|_| fs::read_to_string(folder.join("wchan")));
    let name = |line: &str| Some(line.rsplit("] ").next()?.split('+').next()?.to_owned());
    let kernel_frames = listed
        .unwrap_or_default()
        .lines()
        .filter_map(name)
        .filter(|name| !name.starts_with('0'))
        .collect();
    if pc == 0 || sp == 0 {
        // A main thread that has exited stays listed for as long as the others run.
        let has_exited = matches!(
            procfs::status(task.tid, "State").as_deref(),
            None | Some("Z" | "X")
        );
        return Ok((!has_exited).then_some(Stopped {
            kernel_frames,
            user: None,
        }));
    }

    let (sp_number, opened) = (usize::from(HOST.sp.0), File::open(&folder)?);
    let saved = program.and_then(|program| program.registers_of(&opened));
    let saved = saved.filter(|saved| (saved.pc, saved.registers[sp_number]) == (pc, sp));
    let mut registers = Registers::some([0; Registers::COUNT], 1 << sp_number);
    registers.values[sp_number] = sp;
    let registers = saved.map_or(registers, |saved| Registers::all(saved.registers));
    let thread_pointer = saved.map(|saved| saved.thread_pointer);

    // The main thread's stack ends where reading fails, and another's at its control block.
    let to_top = thread_pointer
        .and_then(|top| top.checked_sub(sp))
        .filter(|&length| length < KNOWN_STACK);
    let length = to_top.unwrap_or(if task.pid == task.tid {
        KNOWN_STACK
    } else {
        UNKNOWN_STACK
    });
    let memory = ProcessMemory::open(task.tid)?;
    let stack = StackCopy::of(sp, &memory.up_to(sp, length as usize).unwrap_or_default());
    let user = UserState {
        pc: RuntimeAddress(pc),
        registers,
        thread_pointer,
        stack,
        memory,
    };
    Ok(Some(Stopped {
        kernel_frames,
        user: Some(user),
    }))
}
