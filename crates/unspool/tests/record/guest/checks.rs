//! Judges what `programs/guest/run.sh` has left.

use unspool_profile::MeasureId;

use super::capabilities::assert_cap_sys_admin_is_confined;
use super::cases::{Case, TIMER_STACKS};
use super::machine::Outputs;
use crate::harness::programs::{CHAIN_FOLDED, CHAIN_STACKS};
use crate::harness::{Bounds, Timings, assert_in_order, folded, spends};
use crate::heap::truth;
use crate::{labels, wakers};

/// Linux gives up at a million.
const MOST_VERIFIED_INSTRUCTIONS: u64 = 500_000;

/// How far the length of a wait may be off, in percent. Under emulation a switch itself takes long,
/// and the scheduler and perf put its time on different sides of the wait's start.
const WAIT_TOLERANCE: u64 = 10;

/// What every guest must pass, besides the cases.
pub(super) const CHECKS: &[fn(&Outputs)] = &[
    the_kernel_walker_is_verified_and_does_most_of_the_work,
    the_walkers_agree,
    doctor_finds_nothing_missing,
    the_whole_machine_includes_kernel_threads,
    waits_have_their_lengths,
    a_wait_that_outlasts_the_recording_has_all_of_its_time,
    a_uprobe_counts_every_call,
    waits_have_their_wakers,
    kprobes_and_tracepoints_count_every_call,
    labels_are_read_without_btf,
    dumps_and_crashes_have_their_stacks,
    the_heap_has_every_allocation,
    a_cpu_that_comes_online_is_sampled,
    the_agent_stores_native_kernel_and_python_frames,
    the_agent_confines_cap_sys_admin,
    three_capabilities_do_for_all_but_a_uprobe,
    a_refusal_has_its_remedy,
    little_locked_memory_is_enough,
    no_privilege_is_enough_for_the_user_walker,
    hidden_kernel_names_get_one_warning,
];

pub(super) fn a_case_has_its_true_stacks(out: &Outputs, case: &Case) {
    let all = out.recording("cases").with_longer_burn(case.burn_factor);
    let own = all.thread(case.name);
    own.through(case.focus).assert_stacks(case.truth);
    assert!(own.cut() <= 2 + own.samples() / 50, "{own}");
}

pub(super) fn single_steps_agree_with_the_tables(out: &Outputs) {
    println!("{}", out.text("steps.log"));
    out.assert_has("steps.log", "ok. 2 passed");
}

/// Checks the stacks of the copy of `chain.c` that is called `thread`.
#[track_caller]
pub(super) fn assert_chain(out: &Outputs, recording: &str, thread: &str) {
    let own = out.recording(recording).thread(thread);
    own.through("main").assert_stacks(CHAIN_STACKS);
}

fn the_kernel_walker_is_verified_and_does_most_of_the_work(out: &Outputs) {
    let all = out.recording("cases");
    let verified = all.stat("verified_instructions");
    println!("{verified} instructions verified");
    assert!((1..=MOST_VERIFIED_INSTRUCTIONS).contains(&verified));
    assert!(all.stat("walked_in_kernel") > all.samples() / 2, "{all}");
}

fn the_walkers_agree(out: &Outputs) {
    let checked = out.recording("checked");
    assert!(checked.stat("cross_checked") >= 500, "{checked}");
    assert_eq!(checked.stat("cross_check_failures"), 0, "{checked}");
}

fn doctor_finds_nothing_missing(out: &Outputs) {
    let report = out.text("doctor.log");
    let has_no = report.lines().any(|line| line.starts_with("no "));
    assert!(!has_no && report.contains("the kernel walker"), "{report}");
}

fn the_whole_machine_includes_kernel_threads(out: &Outputs) {
    assert_chain(out, "all", "chain");
    let workers = out.recording("all").thread("kworker/*");
    workers.assert_all_match(1, &["*_[k]"]);
}

fn waits_have_their_lengths(out: &Outputs) {
    let timings = Timings::parse(&out.text("timings.log"));
    let recording = out.recording("waits");
    let pattern = "START;main;sleep_long;...";
    timings
        .sleep_long
        .assert_hold(&recording, pattern, WAIT_TOLERANCE);
}

fn a_wait_that_outlasts_the_recording_has_all_of_its_time(out: &Outputs) {
    let recording = out.recording("standing");
    let whole_recording = Bounds {
        least: 500_000,
        most: recording.profile.duration.as_micros() as u64,
    };
    for thread in ["START;main;stands;*pause*", "*{2};stands;*pause*"] {
        whole_recording.assert_hold(&recording, thread, WAIT_TOLERANCE);
    }
}

fn a_uprobe_counts_every_call(out: &Outputs) {
    let calls = out.recording("calls");
    assert_eq!(calls.samples(), 500 + 300 + 7, "{calls}");
    // Until the tables are built, each call is handed off with its stack. Those that find the ring
    // full are counted, but cut.
    let often = calls.count("START;main;often;probed");
    assert!(often <= 500 && often + calls.cut() >= 500, "{calls}");
    assert!(calls.cut() < 250, "{calls}");
}

fn waits_have_their_wakers(out: &Outputs) {
    wakers::assert_wakers(&out.recording("wakers"));
}

fn kprobes_and_tracepoints_count_every_call(out: &Outputs) {
    for name in ["kprobe", "copied_kprobe"] {
        let sleeps = out.recording(name);
        assert_eq!(
            sleeps.count("START;main;nap;...;do_nanosleep_[k]"),
            1,
            "{sleeps}"
        );
        assert_eq!(sleeps.samples(), 3, "{sleeps}");
    }
    assert_eq!(out.recording("kprobe").profile.total_of(MeasureId(1)), 3);
}

fn labels_are_read_without_btf(out: &Outputs) {
    let recording = out.recording("labels");
    labels::assert_contexts(&recording);
    recording.assert_labels("main.one", "route=/cart");
    recording
        .through("reader")
        .assert_stacks(&[spends(100, "START;main;reader;...")]);
}

fn the_heap_has_every_allocation(out: &Outputs) {
    let heap = out.recording("heap");
    truth::assert_three_of_ten(&heap, &[("by_malloc", 100), ("in_thread", 1100)]);
    truth::assert_mappings(&heap);
    truth::assert_children(&heap);
}

fn dumps_and_crashes_have_their_stacks(out: &Outputs) {
    let (standing, log) = (
        out.text("standing_now.folded"),
        out.text("standing_now.log"),
    );
    assert_eq!(folded::count(&standing, ";stands;"), 2, "{log}");
    assert!(!log.contains("[truncated"), "{log}");
    assert_in_order(
        &out.text("crash.log"),
        &["SIGSEGV", "#1  call_null", "main", "_start"],
    );
    let parts = [
        "killed by SIGSEGV",
        "those 2 frames repeat",
        "sleeping in futex",
        "main",
        "_start",
    ];
    assert_in_order(&out.text("overflow.log"), &parts);
}

fn a_cpu_that_comes_online_is_sampled(out: &Outputs) {
    assert_chain(out, "hotplug", "chain");
    assert_chain(out, "hotplug", "again");
}

fn the_agent_stores_native_kernel_and_python_frames(out: &Outputs) {
    // Each has half a second or more at 99 Hz.
    let stored = out.text("agent.folded");
    for frames in [CHAIN_FOLDED, ";vfs_read_[k]", "outer (bare.py)"] {
        let log = out.text("agent.log");
        let samples = folded::count(&stored, frames);
        assert!(samples >= 20, "{samples} in {frames}: {log}{stored:.2000}");
    }
}

fn the_agent_confines_cap_sys_admin(out: &Outputs) {
    assert_cap_sys_admin_is_confined(&out.text("threads.log"));
}

fn three_capabilities_do_for_all_but_a_uprobe(out: &Outputs) {
    assert_chain(out, "capable", "chain");
    out.assert_has("capable_calls.log", "a uprobe needs root");
}

fn a_refusal_has_its_remedy(out: &Outputs) {
    out.assert_has(
        "refused.log",
        "perf_event_paranoid is 3; run with sudo or with CAP_PERFMON and CAP_SYS_ADMIN",
    );
    out.assert_has(
        "advice.log",
        "setcap cap_bpf,cap_perfmon,cap_sys_admin=ep /job/unspool",
    );
}

fn little_locked_memory_is_enough(out: &Outputs) {
    assert_chain(out, "locked", "chain");
    // Before Linux 5.11, BPF maps count as locked memory.
    if out.recording("locked").stat("walked_in_kernel") == 0 {
        out.assert_has("locked.log", "ulimit -l");
    }
}

fn no_privilege_is_enough_for_the_user_walker(out: &Outputs) {
    assert_chain(out, "unprivileged", "chain");
    let timer = out.recording("unprivileged").thread("timer");
    timer.through("spinning").assert_stacks(TIMER_STACKS);
    out.assert_has("unprivileged.log", "using the user walker");
}

fn hidden_kernel_names_get_one_warning(out: &Outputs) {
    let reading = out.recording("restricted").through("main");
    reading.assert_stacks(&[spends(100, "START;main;reader;...")]);
    let log = out.text("restricted.log");
    let is_warning = |line: &&str| line.starts_with("unspool: ") && line.contains("kallsyms");
    assert_eq!(log.lines().filter(is_warning).count(), 1, "{log}");
}
