//! What several files of tests share.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, OnceLock};

use unspool_replay::{
    Config, Machine, Process, Recording, Sample, Snapshot, StubKernel, assert_same, user_walker,
};
use unspool_unwind::Architecture;

/// Makes a module of the same name for each of these functions, with a test for each architecture.
macro_rules! on_both_machines {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            #[test]
            fn x86_64() {
                super::$test::<unspool_unwind::X86_64>();
            }

            #[test]
            fn aarch64() {
                super::$test::<unspool_unwind::Aarch64>();
            }
        })*
    };
}
pub(crate) use on_both_machines;

pub(crate) const FRAMES: &str = "gcc -O2 -Wl,-z,now frames.c";
pub(crate) const SIGNALS: &str = "gcc -O2 -Wl,-z,now signals.c";
pub(crate) const HANDWRITTEN: &str = "gcc -O2 handwritten.c handwritten.S";

/// Like [`Recording::of`], but each program is recorded once for all tests.
pub(crate) fn recording(machine: Machine, build: &'static str) -> &'static Recording {
    type Recordings = HashMap<(Machine, &'static str), &'static OnceLock<Recording>>;
    static RECORDINGS: LazyLock<Mutex<Recordings>> = LazyLock::new(Mutex::default);

    let mut recordings = RECORDINGS.lock().unwrap();
    let entry = recordings.entry((machine, build));
    let recording = *entry.or_insert_with(|| Box::leak(Box::default()));
    drop(recordings);
    recording.get_or_init(|| Recording::of(machine, build))
}

/// One snapshot, loaded into a kernel walker to which nothing has been published yet.
pub(crate) struct Case<A: Architecture> {
    pub(crate) process: &'static Process,
    pub(crate) snapshot: &'static Snapshot,
    pub(crate) kernel: StubKernel<A>,
}

impl<A: Architecture> Case<A> {
    /// The thread is at the first instruction of `function`, in its first call.
    pub(crate) fn new(recording: &'static Recording, function: &str, config: &Config) -> Self {
        let snapshot = recording.in_function(function)[0];
        let mut kernel = StubKernel::with_config(&recording.process, config);
        kernel.load(snapshot);
        Self {
            process: &recording.process,
            snapshot,
            kernel,
        }
    }

    /// A stack of a few small frames, in the program and in the C library.
    pub(crate) fn ordinary() -> Self {
        Self::ordinary_with(&Config::new(Machine::of::<A>()))
    }

    pub(crate) fn ordinary_with(config: &Config) -> Self {
        Self::new(recording(Machine::of::<A>(), FRAMES), "branches", config)
    }

    /// The kernel walker must have found the true stack on its own.
    #[track_caller]
    pub(crate) fn assert_walked(&self, sample: &Sample<A>) {
        let truth = self.snapshot.true_stack();
        assert_same(self.process, "the kernel walker", &sample.stack(), &truth);
    }

    /// The kernel walker must have handed off at the leaf, with all that the true stack needs.
    #[track_caller]
    pub(crate) fn assert_handed_off(&self, sample: &Sample<A>) {
        assert_eq!(sample.user_frames, self.snapshot.true_frames[..1]);
        let stack = user_walker::finish(self.process, sample);
        let truth = self.snapshot.true_stack();
        assert_same(self.process, "the hand-off", &stack, &truth);
    }

    #[track_caller]
    pub(crate) fn assert_next_is_walked(&mut self) {
        let sample = self.kernel.sample();
        self.assert_walked(&sample);
    }

    #[track_caller]
    pub(crate) fn assert_next_is_handed_off(&mut self) {
        let sample = self.kernel.sample();
        self.assert_handed_off(&sample);
    }
}
