//! Targets that are already running: `-p` and `--cgroup`.

use std::path::PathBuf;

use nix::sys::signal::Signal;

use crate::harness::{
    BLUE, CHAIN, CHAIN_STACKS, Job, RED, Scratch, WALKERS, assert_known_stacks_on_attaching,
};
use crate::processes::{BEFORE_EXEC, FORK, FORK_STACK, MAIN_EXITS, MAIN_EXITS_STACKS, THREAD_EXEC};

/// Prints the folder of the shell's cgroup in the version 2 tree.
pub(crate) const OWN_CGROUP: &str =
    r#"echo $(findmnt -nf -t cgroup2 -o TARGET)$(sed -n "s/^0:://p" /proc/self/cgroup)"#;

/// A cgroup below ours with one child, `inner`.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(scratch: &Scratch) -> Self {
        let parent = PathBuf::from(scratch.run(OWN_CGROUP).stdout.trim());
        let cgroup = Self(parent.join(format!(
            "test{}",
            scratch.path("").file_name().unwrap().display()
        )));
        std::fs::create_dir_all(cgroup.0.join("inner")).unwrap();
        cgroup
    }

    fn add(&self, folder: &str, job: &Job) {
        std::fs::write(
            self.0.join(folder).join("cgroup.procs"),
            job.pid().to_string(),
        )
        .unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ =
            std::fs::remove_dir(self.0.join("inner")).and_then(|()| std::fs::remove_dir(&self.0));
    }
}

/// Starts `./app`, which then burns until it is dropped.
fn start_endless(scratch: &Scratch) -> Job {
    let mut job = scratch.start_gated("env BURN_SECONDS=600 ./app");
    job.release();
    job
}

#[test]
fn several_pids_are_recorded_until_the_last_exits_and_no_other_process_is() {
    let scratch = Scratch::new(&format!("colours red blue; {CHAIN}"));
    let _bystander = start_endless(&scratch);
    for walker in WALKERS {
        let targets = vec![scratch.start_gated("./red"), scratch.start_gated("./blue")];
        let pids: Vec<_> = targets
            .iter()
            .map(|target| target.pid().as_raw() as u32)
            .collect();
        let recording = scratch.attach(walker, targets);
        recording.assert_stacks(&[RED, BLUE]);
        let threads = &recording.profile.threads;
        assert!(
            threads.iter().all(|thread| pids.contains(&thread.pid)),
            "{threads:?}"
        );
    }
}

#[test]
fn child_started_after_attaching_is_followed() {
    assert_known_stacks_on_attaching(FORK, "./app", &[FORK_STACK]);
}

#[test]
fn thread_and_exec_after_attaching_are_followed() {
    assert_known_stacks_on_attaching(THREAD_EXEC, "./app ./red", &[BEFORE_EXEC, RED]);
}

#[test]
fn process_whose_main_thread_has_gone_can_be_attached_to() {
    assert_known_stacks_on_attaching(MAIN_EXITS, "./app", &MAIN_EXITS_STACKS);
}

#[test]
fn cgroup_is_recorded_with_those_below_it_until_it_empties_and_no_other_process_is() {
    let scratch = Scratch::new(&format!("colours red blue; {CHAIN}"));
    let cgroup = Cgroup::new(&scratch);
    let _bystander = start_endless(&scratch);
    for walker in WALKERS {
        let (resident, newcomer) = (scratch.start_gated("./red"), scratch.start_gated("./blue"));
        cgroup.add("inner", &resident);
        let profiler =
            scratch.start_recording(&format!("{walker} --cgroup {}", cgroup.0.display()));
        cgroup.add(".", &newcomer);
        for target in [resident, newcomer] {
            target.finish().expect_status(0);
        }
        let recording = scratch.recording(profiler.finish().expect_status(0));
        recording.assert_stacks(&[RED, BLUE]);
        assert_eq!(recording.thread("app").samples(), 0, "{recording}");
    }
}

#[test]
fn a_target_that_never_runs_loses_no_sample() {
    let scratch = Scratch::new(CHAIN);
    let target = scratch.start_gated("./app");
    let outcome = scratch.run(&format!(
        "until grep -q '^State:.S' /proc/{0}/status; do sleep 0.01; done; $RECORD --walker kernel -F 9999 -d 1 -p {0}",
        target.pid()
    ));
    outcome.assert_said(&["used no CPU time"]);
    assert_eq!(scratch.recording(outcome).stat("lost"), 0);
}

#[test]
fn duration_ends_the_recording_and_leaves_the_target_running() {
    let scratch = Scratch::new(CHAIN);
    let mut target = start_endless(&scratch);
    let recording =
        scratch.recording(scratch.run(&format!("$RECORD -d 500ms -p {}", target.pid())));
    recording.assert_stacks(&[(0, "START;main;outer;middle;inner")]);
    assert!(
        recording.samples() > 0 && recording.profile.duration.as_millis() >= 500,
        "{recording}"
    );
    assert!(target.is_running());
}

#[test]
fn interrupt_and_termination_each_leave_a_profile_and_the_target_running() {
    let scratch = Scratch::new(CHAIN);
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut target = scratch.start("read line || ./app; echo burnt; exec sleep 600");
        let profiler = scratch.start_recording(&format!("-p {}", target.pid()));
        target.release();
        target.await_text("burnt");
        profiler.signal(signal);
        scratch
            .recording(profiler.finish().expect_status(0))
            .assert_stacks(CHAIN_STACKS);
        assert!(target.is_running());
    }
}

#[test]
fn samples_dropped_at_the_very_end_are_counted() {
    let scratch = Scratch::new(CHAIN);
    let target = scratch.start_gated("./app");
    let profiler = scratch.start_recording(&format!("--walker user -p {}", target.pid()));
    profiler.signal(Signal::SIGSTOP);
    target.finish().expect_status(0);
    profiler.signal(Signal::SIGCONT);
    let recording = scratch.recording(profiler.finish().expect_status(0));
    let (samples, lost) = (recording.samples(), recording.stat("lost"));
    assert!(
        lost > 0 && samples + lost >= recording.stat("due") * 3 / 4,
        "{recording}"
    );
}
