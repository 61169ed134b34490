//! `-p` on a process that already has children, as the master of a prefork server has.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::programs::{CHAIN, CHAIN_PATTERN};
use crate::harness::scripts::{AS_NOBODY, COPY_PROFILER, RECORD_AS_NOBODY, USER, WALKERS};
use crate::harness::{Agent, Recording, Scratch, Truth, spends};

const PREFORK: &str = "$CC $SRC/prefork.c -o app";
const PREFORK_STACKS: Truth = &[
    spends(50, "START;main;in_worker"),
    spends(50, "START;main;in_grandchild"),
];

#[test]
fn workers_and_their_children_are_recorded_until_the_master_exits() {
    let scratch = Scratch::new(PREFORK);
    for walker in WALKERS {
        let master = scratch.start_gated("./app");
        let pid = master.pid();
        let profiler = scratch.start_recording(&format!("{walker} -p {pid}"));
        master.finish().expect_status(0);
        let outcome = profiler.finish().expect_status(0);
        outcome.assert_said(&[
            &format!("pid {pid} and 2 descendants"),
            &format!("until the end of pid {pid}"),
        ]);
        let recording = scratch.recording(&outcome);
        recording.assert_stacks(PREFORK_STACKS);
        assert!(!recording.profile.ran_to_end);
    }
}

#[test]
fn no_children_leaves_out_those_that_exist() {
    let scratch = Scratch::new(PREFORK);
    for walker in WALKERS {
        let recording = scratch.attach(
            &format!("{walker} --no-children"),
            vec![scratch.start_gated("./app")],
        );
        assert_eq!(recording.through("in_*").samples(), 0, "{recording}");
    }
}

#[test]
fn the_agent_takes_them_too() {
    let scratch = Scratch::new(PREFORK);
    let master = scratch.start_gated("./app");
    let agent = Agent::start(&scratch, &format!("--data data -p {}", master.pid()));
    master.finish().expect_status(0);
    agent.job.finish().expect_status(0);
    let folded = scratch.output("unspool query --data data -o -");
    assert!(
        folded.contains(";main;in_worker") && folded.contains(";main;in_grandchild"),
        "{folded}"
    );
}

/// The page faults that each process of `forking.c` has in `touch`.
fn faults_by_pid(recording: &Recording) -> BTreeMap<u32, u64> {
    let profile = &recording.profile;
    let mut faults = BTreeMap::new();
    for sample in &profile.samples {
        if recording.stack_has(&profile.stacks[sample.stack.0 as usize], "touch") {
            let pid = profile.threads[sample.thread.0 as usize].pid;
            *faults.entry(pid).or_default() += profile.value(sample);
        }
    }
    faults
}

#[test]
fn each_child_forked_while_attaching_is_counted_once() {
    const FAULTS: u64 = 3;
    let scratch = Scratch::new("$CC $SRC/forking.c -o app");
    for walker in WALKERS {
        let master = scratch.start_gated("./app");
        let profiler =
            scratch.start_recording(&format!("{walker} -e page-faults -p {}", master.pid()));
        // The user walker looks for children once more after 200 ms, and those born by then get two
        // sets of events. The pause lets that happen, and the checks hold whether or not it has.
        std::thread::sleep(Duration::from_millis(300));
        let printed = master.finish().expect_status(0).stdout;
        let workers: u64 = printed.lines().last().unwrap().parse().unwrap();
        let recording = scratch.finish_recording(profiler);

        let faults = faults_by_pid(&recording);
        assert!(faults.values().all(|&count| count <= FAULTS), "{faults:?}");
        let counted: u64 = faults.values().sum();
        assert!(counted > 0, "{recording}");
        let accounted = counted + recording.stat("lost");
        assert!(
            accounted >= workers * FAULTS,
            "{workers} workers: {recording}"
        );
    }
}

#[test]
fn our_own_shell_is_recorded_without_us() {
    let scratch = Scratch::new(CHAIN);
    for walker in WALKERS {
        // In the second, the shell becomes the profiler.
        for profiler in ["$RECORD", "exec $RECORD"] {
            let script = format!(
                "rm -f ready; GATE=1 BURN_SECONDS=600 ./app </dev/null >ready & echo $!
                until [ -s ready ]; do sleep 0.05; done
                {profiler} {walker} --wall -d 0.3 -p $$; true"
            );
            let outcome = scratch.start(&script).finish();
            let app = Pid::from_raw(outcome.stdout.trim().parse().unwrap());
            kill(app, Signal::SIGKILL).unwrap();
            let recording = scratch.recording(&outcome.expect_status(0));
            assert!(recording.count(CHAIN_PATTERN) > 0, "{recording}");
            assert_eq!(recording.thread("unspool*").samples(), 0, "{recording}");
        }
    }
    let alone = scratch.expect(1, "exec $RECORD -p $$");
    alone.assert_said(&["unspool itself"]);
}

#[test]
fn descendants_of_another_user_are_left_out_with_a_note() {
    let scratch = Scratch::new(COPY_PROFILER);
    let script = format!("sleep 600 & exec {AS_NOBODY} sh -c 'echo ready; cat'");
    let master = scratch.start_until("ready", &script);
    let outcome = scratch.run(&format!(
        "{RECORD_AS_NOBODY} {USER} -d 0.1 -p {}",
        master.pid()
    ));
    outcome.assert_said(&["another user", "left out (1 of them", "sudo"]);
}

#[test]
fn a_target_that_only_waits_gets_a_hint_about_wall_and_a_busy_one_none() {
    let scratch = Scratch::new(CHAIN);
    scratch
        .run("$RECORD -- sleep 0.5")
        .assert_said(&["CPU time", "--wall"]);

    // The hint is for a target that ran for a twentieth of the time or less. Its priority keeps an
    // overloaded machine from making that of this one.
    let busy = scratch.run("nice -n -20 $RECORD -- ./app");
    assert!(!busy.stderr.contains("--wall"), "{busy:?}");
}
