//! Programs that are seen without the preloaded library: by their own probes, or by uprobes on their
//! allocators.

use std::io::Write;

use nix::sys::signal::Signal;

use super::truth::{self, EXACT, MIB, assert_within, of};
use crate::harness::scripts::{COPY_PROFILER, RECORD_AS_NOBODY};
use crate::harness::{Job, Scratch, await_that};

const ENTRY_POINTS: &str = "$CC -fno-builtin $SRC/heap/entry_points.c -o app";

/// `probes.c`, running, and the pipe that it takes its commands from.
pub(super) struct Probed {
    pub(super) job: Job,
    commands: std::fs::File,
    given: usize,
}

impl Probed {
    pub(super) fn start(scratch: &Scratch) -> Self {
        let mut job = scratch.start("exec ./app < commands");
        let commands = std::fs::File::create(scratch.path("commands")).unwrap();
        job.await_text("ready");
        Self {
            job,
            commands,
            given: 0,
        }
    }

    pub(super) fn build(flags: &str) -> Scratch {
        Scratch::new(&format!(
            "$CC {flags} $SRC/heap/probes.c -o app; mkfifo commands"
        ))
    }

    /// Returns when it has carried them out.
    pub(super) fn give(&mut self, commands: &str) {
        self.commands.write_all(commands.as_bytes()).unwrap();
        self.given += commands.len();
        await_that("it answers", || {
            self.job.stdout().matches("did").count() == self.given
        });
    }

    pub(super) fn end(self) {
        drop(self.commands);
        self.job.finish().expect_status(0);
    }
}

#[test]
fn opentelemetrys_probes_are_read_in_a_running_process_wherever_their_arguments_lie() {
    for flags in ["", "-O0 -static"] {
        let scratch = Probed::build(flags);
        let mut target = Probed::start(&scratch);
        target.give("k");
        let profiler = scratch.start_recording(&format!("--heap -p {}", target.job.pid()));
        assert!(
            profiler.stderr().contains("its own otel_memory probes"),
            "{}",
            profiler.stderr()
        );
        target.give("khrk");
        target.end();
        let recording = scratch.finish_recording(profiler);
        assert_eq!(
            of(&recording, "keeps"),
            [12_800, 819_200, 12_800, 819_200],
            "{recording}"
        );
        assert_eq!(of(&recording, "holds"), [400, 409_600, 0, 0], "{recording}");
        assert_eq!(
            recording.count("START;main;keeps;allocate"),
            819_200,
            "{recording}"
        );
    }
}

#[test]
fn a_commands_own_probes_are_attached_before_it_and_its_children_begin() {
    let scratch = Probed::build("");
    let recording = scratch.run_recording("printf kck | $RECORD --heap -- sh -c './app; true'");
    assert_eq!(of(&recording, "keeps")[3], 819_200, "{recording}");
}

#[test]
fn a_rust_program_with_the_wrapper_is_counted_once_and_may_be_static() {
    let scratch = Scratch::new(
        "crate=$SCRIPTS/../crates/heap
         rustc -O -g --edition 2024 --crate-type rlib --crate-name unspool_heap $crate/src/lib.rs
         build() { rustc -O -g --edition 2024 -L . --extern unspool_heap $crate/examples/leak.rs \"$@\"; }
         build -o dynamic; build -o static -C target-feature=+crt-static",
    );
    for program in ["./dynamic", "./static"] {
        let recording = scratch.record(EXACT, &format!("{program} 500"));
        assert_eq!(
            of(&recording, "leak::leak"),
            [500, 500_000, 500, 500_000],
            "{recording}"
        );
        assert_eq!(
            of(&recording, "leak::churn"),
            [1000, 4_500_000, 0, 0],
            "{recording}"
        );
    }
    let recording = scratch.record("--heap", "./static 250000");
    let [objects, bytes, _, in_use] = of(&recording, "leak::churn");
    assert_within(10, bytes, 250_000 * 9000, "bytes");
    assert_within(10, objects, 500_000, "objects");
    assert_eq!(in_use, 0);
    assert_within(25, of(&recording, "leak::leak")[3], 250_000_000, "leak");
}

#[test]
fn a_running_process_with_no_probes_gets_uprobes_and_no_other_does() {
    let scratch = Scratch::new(ENTRY_POINTS);
    let target = scratch.start_gated("./app");
    let profiler = scratch.start_recording(&format!("{EXACT} -p {}", target.pid()));
    assert!(
        profiler.stderr().contains("µs for each allocation"),
        "{}",
        profiler.stderr()
    );
    // The kernel maps this into a process when that first meets a probe.
    assert_eq!(
        scratch.output("grep -c uprobes /proc/self/maps || true"),
        "0\n"
    );
    target.finish().expect_status(0);
    let recording = scratch.finish_recording(profiler);
    truth::assert_entry_points(&recording);
    truth::assert_mappings(&recording);
}

#[test]
fn an_allocator_in_the_executable_is_probed_from_the_start_and_counted_once() {
    let scratch = Scratch::new(&format!(
        "{ENTRY_POINTS} -l:libjemalloc_pic.a -lm; {ENTRY_POINTS}-static -static"
    ));
    let recording = scratch.record(EXACT, "./app");
    truth::assert_entry_points(&recording);
    truth::assert_children(&recording);
    truth::assert_entry_points(&scratch.record(EXACT, "./app-static"));
}

#[test]
fn uprobes_sample_without_bias() {
    let scratch = Scratch::new("$CC -static $SRC/heap/traffic.c -o app");
    let recording = scratch.record("--heap --heap-interval 1K", "./app 4");
    assert_within(10, of(&recording, "small")[1], 4 * MIB, "small");
    assert_within(10, of(&recording, "small")[0], 4 * 8192, "small");
    assert_eq!(of(&recording, "medium"), [512, 4 * MIB, 0, 0]);
}

#[test]
fn an_allocators_own_operator_new_can_still_throw_under_uprobes_and_never_seems_to_leak() {
    let scratch = Scratch::new(
        "g++ $CFLAGS $SRC/heap/operators.cc -o app
         g++ $CFLAGS -DPLUG_IN -shared -fPIC $SRC/heap/operators.cc -o plug-in.so",
    );
    let target = scratch.start_gated("env LD_PRELOAD=libtcmalloc_minimal.so.4 ./app ./plug-in.so");
    let profiler = scratch.start_recording(&format!("{EXACT} -p {}", target.pid()));
    assert!(target.finish().expect_status(0).stdout.contains("caught"));
    let recording = scratch.finish_recording(profiler);
    assert_eq!(of(&recording, "by_sized"), [10, 3000, 0, 0], "{recording}");
    assert!(recording.profile.caveats[0].contains("operator new"));
}

/// The agent's ring has 8 MiB, which the flood fills while the agent is stopped.
#[test]
fn a_free_that_finds_the_ring_full_is_counted_and_its_block_is_no_leak() {
    let scratch = Probed::build("");
    let mut target = Probed::start(&scratch);
    let script = format!(
        "exec unspool agent --heap --interval 1h --data store -p {}",
        target.job.pid()
    );
    let agent = scratch.start_until("unspool: recording", &script);
    target.give("kh");
    agent.signal(Signal::SIGSTOP);
    await_that("the agent stops", || {
        scratch
            .output(&format!("ps -o state= -p {}", agent.pid()))
            .trim()
            == "T"
    });
    target.give("fr");
    agent.signal(Signal::SIGCONT);
    target.end();
    agent
        .finish()
        .expect_status(0)
        .assert_said(&["frees", "unseen"]);
    let in_use = scratch.output("unspool query --data store --sample-type inuse_space -o -");
    assert!(
        in_use.contains("keeps") && !in_use.contains("holds"),
        "{in_use}"
    );
}

#[test]
fn where_nothing_can_be_seen_it_says_so_before_the_command_runs() {
    let scratch = Scratch::new(&format!(
        "{ENTRY_POINTS} -static; strip app -o stripped; {COPY_PROFILER}"
    ));
    let outcome = scratch.expect(1, "$RECORD --heap -- ./stripped");
    outcome.assert_said(&["stripped is linked statically", "cannot be seen"]);
    assert_eq!(outcome.stdout, "");
    let outcome = scratch.expect(
        1,
        &format!("TMPDIR=$PWD {RECORD_AS_NOBODY} --heap -- ./app"),
    );
    outcome.assert_said(&["uprobes on its allocator", "need root"]);
}
