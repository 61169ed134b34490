//! Go, whose frame sizes come from `.gopclntab` and whose runtime switches stacks.

use crate::harness::programs::{CGO, GO};
use crate::harness::scripts::{KERNEL, USER};
use crate::harness::{Recording, Scratch, allowed, assert_known_stacks, spends};

const MAIN: &str = "runtime.goexit*;runtime.main;main.main";

#[track_caller]
fn assert_chain(flags: &str) {
    assert_known_stacks(
        &format!("{GO} {flags}"),
        "./goapp chain",
        &[spends(90, &format!("{MAIN};main.outer;main.inner;..."))],
    );
}

/// Checks the stacks that have the frame `marker`, which runs on the system stack. perf's copy
/// holds that stack alone, so the user walker must stop at the switch, and say so.
#[track_caller]
fn assert_switch_is_crossed(
    scratch: &Scratch,
    workload: &str,
    marker: &str,
    before: &str,
    after: &str,
) -> Recording {
    let command = format!("./goapp {workload}");
    let whole = format!("{before};{after}");
    let cut = format!("[truncated: stack not copied];{after}");
    scratch
        .record(USER, &command)
        .through(marker)
        .assert_stacks(&[allowed(&whole), spends(10, &cut)]);
    let recording = scratch.record(KERNEL, &command);
    recording
        .through(marker)
        .assert_stacks(&[spends(10, &whole)]);
    assert!(
        recording.cut() <= 1 + recording.samples() / 100,
        "{recording}"
    );
    recording
}

#[test]
fn goroutine_is_walked_to_its_root() {
    assert_chain("");
}

#[test]
fn stripped_program_is_walked_and_named() {
    assert_chain("-ldflags='-s -w'");
}

#[test]
fn position_independent_program_is_walked_and_named() {
    assert_chain("-buildmode=pie -ldflags='-s -w'");
}

#[test]
fn vdso_call_leads_back_to_its_goroutine() {
    let before = format!("{MAIN};main.readClock;time.Now*;time.runtimeNow*{{0,1}}");
    assert_switch_is_crossed(
        &Scratch::new(GO),
        "clock",
        "*clock_gettime",
        &before,
        "time.now*;...",
    );
}

#[test]
fn morestack_leads_back_to_the_goroutine_that_grows() {
    let after = "runtime.morestack*;runtime.newstack;runtime.copystack;...";
    let scratch = Scratch::new(GO);
    let recording = assert_switch_is_crossed(
        &scratch,
        "grow",
        "runtime.copystack",
        "runtime.goexit*;...",
        after,
    );
    let growing = "runtime.goexit*;main.growStacks*{0,1};main.grower;\
                   main.descend{0,301};runtime.morestack*;...";
    recording
        .through("main.descend")
        .through("runtime.copystack")
        .assert_stacks(&[spends(10, growing)]);
}

#[test]
fn systemstack_leads_back_to_the_garbage_collectors_goroutine() {
    let before = "runtime.goexit*;runtime.gcBgMarkStartWorkers*{0,1};runtime.gcBgMarkWorker";
    let after = "runtime.systemstack*;runtime.gcBgMarkWorker.func*;...;runtime.gcDrain;...";
    assert_switch_is_crossed(
        &Scratch::new(GO),
        "collect",
        "runtime.gcDrain",
        before,
        after,
    );
}

#[test]
fn cgo_call_and_its_callback_lead_back_to_their_goroutine() {
    let scratch = Scratch::new(CGO);
    let before = format!("{MAIN};main.callC;main._Cfunc_c_outer;runtime.cgocall");
    let recording = assert_switch_is_crossed(
        &scratch,
        "cgo",
        "c_inner",
        &before,
        "runtime.asmcgocall*;_cgo_*{0,1};c_outer;c_inner;...",
    );
    let callback = format!(
        "{before};runtime.asmcgocall*;_cgo_*{{0,1}};c_outer;goCallback;crosscall2;\
         runtime.cgocallback*{{1,4}};*goCallback*{{1,2}};main.inner;..."
    );
    recording
        .through("main.inner")
        .assert_stacks(&[spends(10, &callback)]);
}
