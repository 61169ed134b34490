//! What the walker can learn from the kernel about the sample that it is run for.

use unspool_linux::bpf::layout::Stamp;

/// The sampled thread, and the circumstances of its sample.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    /// The id of its process.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
    /// The id of its process's parent.
    pub parent_pid: u32,
    /// The `PF_*` flags of its `task_struct`.
    pub flags: u32,
    /// The number of the system call that it is in, or -1.
    pub system_call: i64,
    /// What the walker compares with a published process, to see if that is out of date.
    pub stamp: Stamp,
    /// The nanoseconds of the time at which its executable was last written.
    pub program_written_at: u32,
    /// The top of the main thread's stack.
    pub start_stack: u64,
    /// The base of its thread-local storage, which the C library puts above a thread's stack.
    pub thread_pointer: u64,
    /// The length of its scalable vectors.
    pub vector_bytes: u64,
    /// The CPU that it runs on. Each has its own rule cache.
    pub cpu: u32,
    /// The period of the event that samples it.
    pub period: u64,
    /// How many frames its kernel stack has, when it is sampled in the kernel.
    pub kernel_frames: u64,
    /// The kernel that it runs on.
    pub release: Release,
}

/// The walker takes other paths on a kernel that lacks some helpers and fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// One that has them all.
    Current = 0,
    /// Linux 5.10, which has none.
    Oldest = 1,
}

/// How the walker comes to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A perf event has interrupted the thread's own code.
    UserMode = 0,
    /// A perf event has interrupted the kernel while it worked for the thread.
    KernelMode = 1,
    /// The thread has come to a uprobe.
    Probe = 2,
}

impl Task {
    /// The main thread of an ordinary process.
    pub(super) fn main_thread(start_stack: u64, vector_bytes: u64) -> Self {
        Self {
            pid: 100,
            tid: 100,
            parent_pid: 99,
            flags: 0,
            system_call: -1,
            stamp: Stamp {
                start_time: 7_000_000,
                exec_id: 3,
                exec_vm: 400,
                lock_sequence: 50,
            },
            program_written_at: 0,
            start_stack,
            thread_pointer: 0,
            vector_bytes,
            cpu: 0,
            period: 1_000_000,
            kernel_frames: 3,
            release: Release::Current,
        }
    }

    /// The fields, by the names of the variables in `c/main.c`.
    pub(super) fn variables(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("pid", self.pid.into()),
            ("tid", self.tid.into()),
            ("parent_pid", self.parent_pid.into()),
            ("flags", self.flags.into()),
            ("system_call", self.system_call as u64),
            ("start_time", self.stamp.start_time),
            ("exec_id", self.stamp.exec_id),
            ("exec_vm", self.stamp.exec_vm),
            ("lock_sequence", self.stamp.lock_sequence),
            ("program_written_at", self.program_written_at.into()),
            ("start_stack", self.start_stack),
            ("thread_pointer", self.thread_pointer),
            ("vector_bytes", self.vector_bytes),
            ("cpu", self.cpu.into()),
            ("period", self.period),
            ("kernel_frames", self.kernel_frames),
            ("is_oldest_release", self.release as u64),
        ]
    }
}
