//! Stacks that pass through signal frames, in glibc and in musl.

use crate::harness::programs::{MUSL, SIGNALS};
use crate::harness::scripts::{KERNEL, USER};
use crate::harness::{Scratch, allowed, assert_known_stacks, spends};

/// From a call of `raise` to the trampoline that its handler returns to.
const RAISE: &str = "*raise*;*{0,3};__restore_rt";

#[test]
fn handler_leads_back_to_the_instruction_that_was_interrupted() {
    assert_known_stacks(
        SIGNALS,
        "./signals timer",
        &[
            spends(100, "START;main;spinning;__restore_rt;handler;inner"),
            allowed("START;main;spinning;__restore_rt{0,1};handler{0,1}"),
        ],
    );
}

#[test]
fn nested_handlers_are_crossed() {
    let stack = format!("START;main;interrupted;{RAISE};first_handler;{RAISE};handler;inner");
    assert_known_stacks(SIGNALS, "./signals nested", &[spends(100, &stack)]);
}

#[test]
fn alternate_stack_leads_back_to_the_threads_own_unless_perf_copies_it() {
    let scratch = Scratch::new(SIGNALS);
    let whole = format!("START;main;interrupted;{RAISE};handler;inner");
    scratch
        .record(KERNEL, "./signals alternate")
        .assert_stacks(&[spends(100, &whole)]);
    let cut = "[truncated: stack not copied];*pthread_kill*;__restore_rt;handler;inner";
    scratch
        .record(USER, "./signals alternate")
        .assert_stacks(&[spends(100, cut)]);
}

#[test]
fn trampoline_without_cfi_is_crossed() {
    let stack = "START;main;interrupted;*raise*;*{0,3};bare_restorer;handler;inner";
    assert_known_stacks(SIGNALS, "./signals bare", &[spends(100, stack)]);
}

#[test]
fn static_musl_is_complete_through_a_signal_on_the_main_thread() {
    let stack = format!("_start;*start*{{1,3}};main;interrupted;{RAISE};handler;inner");
    assert_known_stacks(MUSL, "./musl plain", &[spends(100, &stack)]);
}

#[test]
fn static_musl_is_complete_through_a_signal_on_another_thread() {
    let stack = format!("*clone;start;worker;interrupted;{RAISE};handler;inner");
    assert_known_stacks(MUSL, "./musl thread", &[spends(100, &stack)]);
}
