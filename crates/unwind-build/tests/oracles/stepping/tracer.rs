//! Runs a program, its threads and its children under ptrace, and tells an observer what each of
//! them does.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::process::{Files, Process};
use super::{Instruction, Kind, State, machine};

/// How a thread came to its next instruction.
pub(crate) enum Arrival {
    /// It is new, or has been running freely.
    Unseen,
    Executed(Instruction),
    /// The kernel has set up a signal handler's frame.
    Handler,
    SignalReturn,
}

pub(crate) trait Observer {
    /// What is kept for each thread. A child that starts on its parent's stack gets a copy.
    type Thread: Clone + Default;

    fn before_instruction(
        &mut self,
        thread: &mut Self::Thread,
        process: &Process,
        how: Arrival,
        now: &State,
    );
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pace {
    /// Every instruction until the program exits.
    Whole,
    /// Bursts of steps at each new thread and each signal, until this many are taken. `SIGVTALRM`
    /// is not delivered.
    Bursts(usize),
}

const BURST: usize = 600;
/// Enough to get through Go's signal handler.
const SIGNAL_BURST: usize = if cfg!(target_arch = "aarch64") {
    6 * BURST
} else {
    3 * BURST
};

struct Task<T> {
    process: Process,
    state: T,
    last: Option<(State, Instruction)>,
    /// The stack pointer at the last stop that `state` reflects.
    sp: u64,
    delivering: Option<Signal>,
    steps_left: usize,
    steps_in_vdso: usize,
}

struct Tracer<'a, O: Observer> {
    observer: &'a mut O,
    pace: Pace,
    files: Files,
    tasks: HashMap<Pid, Task<O::Thread>>,
    steps: usize,
}

/// Traces `command` from the first instruction after its `exec`.
pub(crate) fn trace(folder: &Path, command: &str, pace: Pace, observer: &mut impl Observer) {
    // A step is two context switches, which cost far less on one CPU.
    let ourselves = Pid::from_raw(0);
    let mut one_cpu = CpuSet::new();
    let all_cpus = sched_getaffinity(ourselves).unwrap();
    one_cpu.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(ourselves, &one_cpu).unwrap();

    let mut shell = Command::new("/bin/sh");
    shell
        .args([
            "-c",
            &format!("echo; read -r go; exec {command} >/dev/null"),
        ])
        .env_clear()
        .current_dir(folder);
    #[allow(clippy::zombie_processes, reason = "`run` reaps it")]
    let mut child = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let pid = Pid::from_raw(child.id() as i32);
    let children =
        Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    ptrace::seize(
        pid,
        children | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_EXITKILL,
    )
    .expect("ptrace is refused");
    child.stdin.take().unwrap().write_all(b"\n").unwrap();

    let succeeded = Tracer {
        observer,
        pace,
        files: Files::default(),
        tasks: HashMap::new(),
        steps: 0,
    }
    .run(pid);
    sched_setaffinity(ourselves, &all_cpus).unwrap();
    assert!(succeeded, "{command} failed");
}

impl<O: Observer> Tracer<'_, O> {
    fn run(&mut self, program: Pid) -> bool {
        let mut succeeded = false;
        let mut killed = false;
        // A new task can stop before its parent reports it.
        let mut early = Vec::new();
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) {
            match status {
                WaitStatus::Exited(pid, code) if pid == program => succeeded = code == 0,
                _ if killed => {}
                WaitStatus::PtraceEvent(pid, _, libc::PTRACE_EVENT_EXEC) => {
                    self.add(pid, O::Thread::default(), 0);
                    self.stopped(pid);
                }
                WaitStatus::PtraceEvent(pid, _, libc::PTRACE_EVENT_STOP)
                    if self.tasks.contains_key(&pid) =>
                {
                    self.stopped(pid);
                }
                WaitStatus::PtraceEvent(pid, _, libc::PTRACE_EVENT_STOP) => early.push(pid),
                WaitStatus::PtraceEvent(parent, ..) => {
                    let child = Pid::from_raw(ptrace::getevent(parent).unwrap() as i32);
                    self.add(
                        child,
                        self.tasks[&parent].state.clone(),
                        self.tasks[&parent].sp,
                    );
                    if let Some(position) = early.iter().position(|&pid| pid == child) {
                        early.remove(position);
                        self.stopped(child);
                    }
                    self.resume(parent, None);
                }
                WaitStatus::Stopped(pid, Signal::SIGTRAP) => self.stopped(pid),
                WaitStatus::Stopped(pid, signal) => self.signalled(pid, signal),
                _ => {}
            }
            if !killed && matches!(self.pace, Pace::Bursts(steps) if self.steps >= steps) {
                killed = kill(program, Signal::SIGKILL).is_ok();
            }
        }
        succeeded || killed
    }

    fn add(&mut self, pid: Pid, state: O::Thread, sp: u64) {
        let process = Process::new(pid, self.files.clone());
        let steps_left = if self.pace == Pace::Whole {
            usize::MAX
        } else {
            BURST
        };
        self.tasks.insert(
            pid,
            Task {
                process,
                state,
                last: None,
                sp,
                delivering: None,
                steps_left,
                steps_in_vdso: 0,
            },
        );
    }

    fn signalled(&mut self, pid: Pid, signal: Signal) {
        let task = self.tasks.get_mut(&pid).unwrap();
        // A thread that has been running freely has left its last instruction far behind.
        if task.steps_left == 0 {
            task.last = None;
        }
        task.steps_left = task.steps_left.max(if signal == Signal::SIGVTALRM {
            BURST
        } else {
            SIGNAL_BURST
        });
        self.resume(
            pid,
            Some(signal).filter(|&signal| signal != Signal::SIGVTALRM),
        );
    }

    fn stopped(&mut self, pid: Pid) {
        // Another thread may have ended the process.
        let Ok(now) = ptrace::getregs(pid).map(State) else {
            return;
        };
        let task = self.tasks.get_mut(&pid).unwrap();
        task.process.forget_memory();
        let in_handler = |signal| now.enters_handler(signal as u64) && now.sp() != task.sp;
        let how = match task.last {
            None => {
                if now.sp() != task.sp {
                    task.state = O::Thread::default();
                }
                Arrival::Unseen
            }
            Some(_) if task.delivering.is_some_and(in_handler) => Arrival::Handler,
            // A string instruction repeats, or a system call was restarted.
            Some((before, _)) if (before.pc(), before.sp()) == (now.pc(), now.sp()) => {
                return self.resume(pid, None);
            }
            Some((before, instruction)) => match (instruction.kind, before.system_call()) {
                (Kind::SystemCall, libc::SYS_rt_sigreturn) => Arrival::SignalReturn,
                (Kind::SystemCall, libc::SYS_mmap | libc::SYS_munmap) => {
                    task.process.forget_mappings();
                    Arrival::Executed(instruction)
                }
                _ => Arrival::Executed(instruction),
            },
        };
        let code = task.process.code_at(now.pc());
        let next = machine::decode(&code, now.pc()).next().unwrap();
        task.last = Some((now, next));
        task.sp = now.sp();
        self.observer
            .before_instruction(&mut task.state, &task.process, how, &now);
        task.steps_left = task.steps_left.saturating_sub(1);
        // The vDSO starts over if the clock has ticked, and emulated steps never get through in
        // time.
        let in_vdso = task
            .process
            .locate(now.pc())
            .is_some_and(|(file, _)| file.path == Path::new("[vdso]"));
        task.steps_in_vdso = if in_vdso { task.steps_in_vdso + 1 } else { 0 };
        if task.steps_in_vdso > BURST / 3 && self.pace != Pace::Whole {
            task.steps_left = 0;
            task.steps_in_vdso = 0;
        }
        self.steps += 1;
        if task.steps_left > 0 && now.emulate(pid, &task.process) {
            self.stopped(pid);
        } else {
            self.resume(pid, None);
        }
    }

    fn resume(&mut self, pid: Pid, signal: Option<Signal>) {
        let task = self.tasks.get_mut(&pid).unwrap();
        task.delivering = signal;
        let _ = if task.steps_left > 0 {
            ptrace::step(pid, signal)
        } else {
            ptrace::cont(pid, signal)
        };
    }
}
