//! Walks a snapshot in every way that the profiler can, and fails if two of them differ.

use unspool_linux::bpf::Publication;
use unspool_unwind::{Architecture, Cut, End, Frame, RegisterSet};

use crate::kernel::{Sample, StubKernel, TableState};
use crate::snapshot::{Mapping, Process, Snapshot, Stack};
use crate::user_walker;

/// The rule cache of this CPU keeps what it has learned from all earlier snapshots.
const BUSY_CPU: u32 = 0;
/// This one is reset for each snapshot.
const FRESH_CPU: u32 = 1;

/// With this pid, the process is published with all its tables.
const COMPLETE_PID: u32 = 100;
/// With this one it is not published.
const UNKNOWN_PID: u32 = 101;
/// With this one plus the index of a mapping, it is published without that mapping's table.
const FIRST_INCOMPLETE_PID: u32 = 102;

/// Both walkers, set up for one process.
pub struct Comparison<'a, A: Architecture> {
    process: &'a Process,
    kernel: StubKernel<A>,
    _publications: Vec<Publication>,
}

impl<'a, A: Architecture> Comparison<'a, A> {
    /// Starts a kernel walker, and publishes `process` to it.
    pub fn new(process: &'a Process) -> Self {
        let mut kernel = StubKernel::new(process);
        kernel.task.pid = COMPLETE_PID;
        let mut publications = vec![kernel.publish()];
        for (pid, lacking) in (FIRST_INCOMPLETE_PID..).zip(&process.mappings) {
            let mappings = kernel.mappings(|mapping| state_without(lacking, mapping));
            kernel.task.pid = pid;
            publications.push(kernel.publish_with(kernel.header(), &mappings));
        }
        Self {
            process,
            kernel,
            _publications: publications,
        }
    }

    /// Checks that the walkers find exactly the snapshot's true frames and then the root, alone
    /// and through every hand-off.
    pub fn assert_true(&mut self, snapshot: &Snapshot) {
        self.assert_finds(snapshot, &snapshot.true_stack());
    }

    /// Like [`Comparison::assert_true`], for a snapshot whose walk must give something else.
    pub fn assert_finds(&mut self, snapshot: &Snapshot, expected: &Stack) {
        let stack = self.agreed_stack(snapshot);
        assert_same(self.process, "both walkers", &stack, expected);
        self.assert_hand_offs_find(snapshot, expected);
    }

    /// The stack that the user walker finds. The kernel walker must find the same on its own: with
    /// an empty rule cache, with one that has seen this stack, and with one that has seen others.
    pub fn agreed_stack(&mut self, snapshot: &Snapshot) -> Stack {
        let by_user_walker = user_walker::walk::<A>(self.process, snapshot);
        self.kernel.load(snapshot);
        self.kernel.task.cpu = FRESH_CPU;
        self.kernel.reset_cpu();
        for (cpu, way) in [
            (FRESH_CPU, "the kernel walker with a cold cache"),
            (FRESH_CPU, "the kernel walker with a warm cache"),
            (BUSY_CPU, "the kernel walker after other stacks"),
        ] {
            self.kernel.task.cpu = cpu;
            let sample = self.sample(COMPLETE_PID);
            assert_same(self.process, way, &sample.stack(), &by_user_walker);
            self.assert_same_registers(snapshot, &sample);
        }
        by_user_walker
    }

    /// Has the loaded snapshot handed off at its leaf, and at the first frame in each mapping.
    fn assert_hand_offs_find(&mut self, snapshot: &Snapshot, expected: &Stack) {
        self.assert_hands_off(snapshot, UNKNOWN_PID, 0, expected);
        for (pid, lacking) in (FIRST_INCOMPLETE_PID..).zip(&self.process.mappings) {
            let is_within = |frame: &Frame| lacking.addresses.contains(&frame.lookup_address().0);
            if let Some(index) = expected.frames.iter().position(is_within) {
                self.assert_hands_off(snapshot, pid, index, expected);
            }
        }
    }

    fn assert_hands_off(&mut self, snapshot: &Snapshot, pid: u32, index: usize, expected: &Stack) {
        let sample = self.sample(pid);
        let so_far = Stack {
            frames: expected.frames[..=index].to_vec(),
            end: End::Cut(Cut::UnknownMapping),
        };
        let way = "the kernel walker without a table";
        assert_same(self.process, way, &sample.stack(), &so_far);
        self.assert_same_registers(snapshot, &sample);
        let stack = user_walker::finish(self.process, &sample);
        let way = format!("a hand-off at frame {index}");
        assert_same(self.process, &way, &stack, expected);
    }

    /// A hand-off must have just the registers that the user walker knows at its last frame.
    fn assert_same_registers(&self, snapshot: &Snapshot, sample: &Sample<A>) {
        let Some(hand_off) = &sample.hand_off else {
            return;
        };
        let index = sample.user_frames.len() - 1;
        let expected = user_walker::registers_at::<A>(self.process, snapshot, index);
        assert!(
            known_registers(&hand_off.registers) == known_registers(&expected),
            "the kernel walker has the registers {:x?} instead of {:x?} after\n{}",
            known_registers(&hand_off.registers),
            known_registers(&expected),
            self.process.describe(&sample.stack(), 0..index + 1),
        );
    }

    fn sample(&mut self, pid: u32) -> Sample<A> {
        self.kernel.task.pid = pid;
        self.kernel.task.tid = pid;
        self.kernel.sample()
    }
}

/// The name and value of each register that holds.
fn known_registers<A: Architecture>(registers: &RegisterSet<A>) -> Vec<(&'static str, u64)> {
    let mut known = Vec::new();
    for (number, &value) in registers.values.as_ref().iter().enumerate() {
        if registers.known & 1 << number != 0 {
            known.push((A::ABI.names[number], value));
        }
    }
    known
}

fn state_without(lacking: &Mapping, mapping: &Mapping) -> TableState {
    if mapping.addresses == lacking.addresses {
        TableState::NotLoaded
    } else {
        TableState::Loaded
    }
}

/// Fails if two stacks differ, and shows their frames around the first difference. `way` says how
/// `stack` was found.
#[track_caller]
pub fn assert_same(process: &Process, way: &str, stack: &Stack, expected: &Stack) {
    if stack == expected {
        return;
    }
    let pairs = stack.frames.iter().zip(&expected.frames);
    let alike = pairs
        .take_while(|(found, expected)| found == expected)
        .count();
    let shown = alike.saturating_sub(12)..alike + 12;
    panic!(
        "on {}, {way} found\n{}instead of\n{}",
        process.machine.name(),
        process.describe(stack, shown.clone()),
        process.describe(expected, shown),
    );
}
