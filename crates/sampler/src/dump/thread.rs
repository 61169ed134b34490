//! Gets at a thread's registers in the way that disturbs it least.

use unspool_linux::bpf::RegisterReader;
use unspool_linux::process_memory::ProcessMemory;
use unspool_linux::procfs::{self, Activity};
use unspool_linux::trace::{self, Held, ThreadRegisters};

use crate::waits::{kernel_functions, registers_in_proc, saved_registers};

/// arm64's instruction for a system call.
const SVC: [u8; 4] = 0xd400_0001_u32.to_le_bytes();

/// Whether threads are stopped for a dump.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stopping {
    /// One at a time, and only those that cannot be read otherwise.
    AsNeeded,
    /// The calling thread traces them, and has stopped them all.
    Done,
}

/// What was seen of a thread. `T` is what the caller has read while it stood still.
pub(super) struct Seen<T> {
    pub(super) status: &'static str,
    pub(super) system_call: Option<usize>,
    pub(super) kernel_functions: Vec<String>,
    /// `None` if it has no user stack, or would not stand still.
    pub(super) read: Option<T>,
}

fn status_of(activity: Activity) -> &'static str {
    match activity.state {
        'R' => "running",
        'D' => "uninterruptible",
        'T' | 't' => "stopped",
        _ => "sleeping",
    }
}

/// Before an arm64 thread stops, the kernel moves it back to the instruction of the call that it was in,
/// and `/proc` no longer shows that call. Its number is still in x8.
fn call_to_restart(tid: u32, registers: &ThreadRegisters) -> Option<usize> {
    if !cfg!(target_arch = "aarch64") {
        return None;
    }
    let mut instruction = [0; SVC.len()];
    ProcessMemory::open(tid)
        .ok()?
        .read_into(registers.pc.0, &mut instruction);
    (instruction == SVC).then_some(registers.general.values[8] as usize)
}

/// Calls `read` while thread `tid` stands still. `None` if it has exited.
pub(super) fn look_at<T>(
    tid: u32,
    stopping: Stopping,
    reader: Option<&RegisterReader>,
    mut read: impl FnMut(&ThreadRegisters) -> T,
) -> Option<Seen<T>> {
    let activity = procfs::activity(tid).filter(|activity| !matches!(activity.state, 'Z' | 'X'))?;
    let entry = procfs::kernel_entry(tid).ok()?;
    let mut seen = Seen {
        status: if entry.is_some() {
            status_of(activity)
        } else {
            "running"
        },
        system_call: entry.and_then(|entry| entry.system_call),
        kernel_functions: Vec::new(),
        read: None,
    };
    if stopping == Stopping::Done
        && let Ok(registers) = trace::registers_of(tid)
    {
        seen.system_call = seen
            .system_call
            .or_else(|| call_to_restart(tid, &registers));
        seen.status = if seen.system_call.is_some() {
            "sleeping"
        } else {
            "running"
        };
        seen.read = Some(read(&registers));
        return Some(seen);
    }
    // The system call says enough of an ordinary sleep. For any other, the kernel's frames say why.
    if entry.is_some() && activity.state == 'D' {
        seen.kernel_functions = kernel_functions(&procfs::folder(tid));
    }
    if entry.is_some_and(|entry| entry.sp == 0) {
        return Some(seen);
    }

    let is_unmoved = || activity.state != 'R' && procfs::activity(tid) == Some(activity);
    if let Some(registers) = entry.and_then(|entry| saved_registers(tid, entry, reader?)) {
        seen.read = Some(read(&registers)).filter(|_| is_unmoved());
    }
    if seen.read.is_none()
        && activity.can_be_stopped()
        && (matches!(activity.state, 'T' | 't') || entry.is_none_or(|entry| entry.survives_stop()))
        && let Ok(_held) = Held::stop(tid)
        && let Ok(registers) = trace::registers_of(tid)
    {
        seen.read = Some(read(&registers));
        // It may have gone on since it was first looked at.
        let next = match call_to_restart(tid, &registers) {
            Some(_) => registers.pc.0 + SVC.len() as u64,
            None => registers.pc.0,
        };
        if entry.is_some_and(|entry| (entry.pc, entry.sp) != (next, registers.general.sp())) {
            seen.system_call = procfs::kernel_entry(tid)
                .ok()?
                .and_then(|entry| entry.system_call);
            seen.status = "running";
            seen.kernel_functions.clear();
        }
    }
    // This is for a thread that a debugger has, that is in an uninterruptible sleep, or that a stop would disturb.
    if seen.read.is_none()
        && let Some(entry) = entry
    {
        seen.read = Some(read(&registers_in_proc(entry))).filter(|_| is_unmoved());
    }
    Some(seen)
}
