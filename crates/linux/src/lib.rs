//! What the profiler needs of Linux, behind safe functions.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`target`] | What to profile: a command to launch, processes, a cgroup or the machine |
//! | [`perf`] | Opens perf events, and reads their rings |
//! | [`bpf`] | Loads the kernel walker, gives it tables and processes, and reads its ring |
//! | [`heap`] | Installs the library that samples a command's heap, and talks to it |
//! | [`stack_copy`] | The bytes of a stack, as either kind of ring brings them |
//! | [`shared_memory`] | The mappings under those rings and under BPF maps |
//! | [`procfs`], [`process_memory`] | Reads a process's state and its memory |
//! | [`trace`] | Stops a thread, or follows a command, with ptrace |
//! | [`file_status`], [`vdso`] | Identifies a mapped file; reads the one library that has none |
//! | [`page_cache`] | Reads a file without waiting for its file system |
//! | [`cpus`] | Which CPUs are online, and what a hypervisor took of them |
//! | [`privilege`], [`this_process`], [`this_thread`] | The profiler's own rights and settings |
//!
//! This is the home of `unsafe`. Each module that has any says so at its top.

pub mod bpf;
pub mod cpus;
pub mod error;
pub mod file_status;
pub mod heap;
pub mod page_cache;
pub mod perf;
pub mod privilege;
pub mod process_memory;
pub mod procfs;
pub mod shared_memory;
pub mod stack_copy;
pub mod target;
pub mod this_process;
pub mod this_thread;
pub mod trace;
pub mod vdso;
