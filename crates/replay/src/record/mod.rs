//! Builds a program from `tests/fixtures`, and records it instruction by instruction.

mod emulator;
mod live_memory;
mod recorder;
mod shadow_stack;

use std::process::Command;

use crate::command;
use crate::machine::Machine;
use crate::snapshot::{Process, Snapshot};
use emulator::Stop;
use recorder::Recorder;

/// A program's run, from the first instruction of `main` until that returns or the program exits.
pub struct Recording {
    /// Its mappings and tables.
    pub process: Process,
    /// In the order in which they were taken.
    pub snapshots: Vec<Snapshot>,
}

impl Recording {
    /// Takes a snapshot before every instruction. `build` is a command line for `gcc` or `clang`
    /// without the output, such as `gcc -O2 frames.c`. The program must have one thread, and handle
    /// its signals in a function named `on_signal`.
    pub fn of(machine: Machine, build: &str) -> Self {
        Self::at_depths(machine, build, |_| true)
    }

    /// Like [`Recording::of`], but only where `is_wanted` accepts the number of frames.
    pub fn at_depths(machine: Machine, build: &str, is_wanted: impl Fn(usize) -> bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("program");
        command::run(compiler(machine, build).arg("-o").arg(&program));

        let mut recorder = Recorder::start(machine, &program);
        recorder.run_to_main();
        let depth_of_main = recorder.depth();
        let mut snapshots = Vec::new();
        while recorder.depth() >= depth_of_main {
            if is_wanted(recorder.depth() + 1) {
                snapshots.push(recorder.snapshot());
            }
            if recorder.advance() == Stop::Exited {
                break;
            }
        }
        Self {
            process: recorder.process,
            snapshots,
        }
    }

    /// The snapshots at the instructions of one function, of which there must be some.
    pub fn in_function(&self, name: &str) -> Vec<&Snapshot> {
        let mut snapshots = Vec::new();
        for snapshot in &self.snapshots {
            if self.process.function_of(snapshot.true_frames[0]) == Some(name) {
                snapshots.push(snapshot);
            }
        }
        assert!(!snapshots.is_empty(), "{name} was never run");
        snapshots
    }
}

/// The command for `build`, with the compiler that it names made to compile for `machine`.
fn compiler(machine: Machine, build: &str) -> Command {
    let target = format!("{}-linux-gnu", machine.name());
    let mut words = build.split_whitespace();
    let mut command;
    match words.next() {
        Some("gcc") => command = Command::new(format!("{target}-gcc")),
        Some("clang") => {
            command = Command::new("clang-19");
            command.args(["-target", &target]);
        }
        _ => panic!("`{build}` starts with neither gcc nor clang"),
    }
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"));
    command.args(["-Wall", "-Werror"]).args(words);
    command
}
