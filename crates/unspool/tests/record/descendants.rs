//! `-p` on a process that already has children, as the master of a prefork server has.

use std::collections::BTreeMap;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::agent::Agent;
use crate::harness::{CHAIN, CHAIN_STACKS, Scratch, Truth, USER, WALKERS};
use crate::walkers::{AS_NOBODY, COPY_PROFILER};

const PREFORK: &str = "$CC $SRC/prefork.c -o app";
const PREFORK_STACKS: Truth = &[
    (50, "START;main;in_worker"),
    (50, "START;main;in_grandchild"),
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
        let recording = scratch.recording(outcome);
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
    let folded = scratch.run("unspool query --data data -o -").stdout;
    assert!(
        folded.contains(";main;in_worker") && folded.contains(";main;in_grandchild"),
        "{folded}"
    );
}

#[test]
fn each_child_forked_while_attaching_is_counted_once() {
    const FAULTS: u64 = 3;
    let scratch = Scratch::new("$CC $SRC/forking.c -o app");
    for walker in WALKERS {
        let master = scratch.start_gated("./app");
        let profiler =
            scratch.start_recording(&format!("{walker} -e page-faults -p {}", master.pid()));
        // The user walker has a last look for children, and those born by then have two sets of
        // events.
        std::thread::sleep(std::time::Duration::from_millis(300));
        let workers: u64 = master
            .finish()
            .expect_status(0)
            .stdout
            .lines()
            .last()
            .unwrap()
            .parse()
            .unwrap();
        let recording = scratch.recording(profiler.finish().expect_status(0));

        let profile = &recording.profile;
        let mut faults = BTreeMap::<u32, u64>::new();
        for sample in &profile.samples {
            let frames = profile.stacks[sample.stack.0 as usize].frames.iter();
            let mut lines = frames.flat_map(|id| &profile.frames[id.0 as usize].lines);
            if lines.any(|line| line.function == "touch") {
                *faults
                    .entry(profile.threads[sample.thread.0 as usize].pid)
                    .or_default() += profile.value(sample);
            }
        }
        assert!(faults.values().all(|&count| count <= FAULTS), "{faults:?}");
        let found: u64 = faults.values().sum();
        assert!(
            found > 0 && found + recording.stat("lost") >= workers * FAULTS,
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
                "BURN_SECONDS=600 ./app >/dev/null & echo $!; {profiler} {walker} --wall -d 0.3 -p $$; true"
            );
            let outcome = scratch.start(&script).finish();
            kill(
                Pid::from_raw(outcome.stdout.trim().parse().unwrap()),
                Signal::SIGKILL,
            )
            .unwrap();
            let recording = scratch.recording(outcome.expect_status(0));
            assert!(recording.count(CHAIN_STACKS[0].1) > 0, "{recording}");
            assert_eq!(recording.thread("unspool*").samples(), 0, "{recording}");
        }
    }
    scratch
        .start("exec $RECORD -p $$")
        .finish()
        .expect_status(1)
        .assert_said(&["unspool itself"]);
}

#[test]
fn descendants_of_another_user_are_left_out_with_a_note() {
    let scratch = Scratch::new(COPY_PROFILER);
    let mut master =
        scratch.start("sleep 600 & exec setpriv --reuid 65534 --regid 65534 --clear-groups sh -c 'echo ready; cat'");
    master.await_text("ready");
    let outcome = scratch.run(&format!("{AS_NOBODY} {USER} -d 0.1 -p {}", master.pid()));
    outcome.assert_said(&["another user", "left out (1 of them", "sudo"]);
}

#[test]
fn a_target_that_only_waits_gets_a_hint_about_wall_and_a_busy_one_none() {
    let scratch = Scratch::new(CHAIN);
    scratch
        .run("$RECORD -- sleep 0.5")
        .assert_said(&["CPU time", "--wall"]);
    let busy = scratch.run("$RECORD -- ./app");
    assert!(!busy.stderr.contains("--wall"), "{busy:?}");
}
