//! Stacks through code that was made at run time, and has neither names nor unwind information.

use crate::harness::scripts::{KERNEL, WALKERS};
use crate::harness::{Scratch, assert_known_stacks, spends};

const FRAMELESS: &str = "$CC $SRC/frameless.c -o app";

#[test]
fn generated_code_with_a_frame_pointer_carries_the_stack_and_counts_as_inferred() {
    let stack = "START;main;enter;[anon]+0x*;callback";
    let scratch = Scratch::new("$CC $SRC/generated.c -o app");
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app");
        recording.assert_stacks(&[spends(100, stack)]);
        assert!(
            recording.stat("inferred") >= recording.count(stack),
            "{recording}"
        );
    }
}

#[test]
fn generated_code_without_a_frame_pointer_has_its_callers_whether_or_not_they_have_one() {
    for options in ["", "-fno-omit-frame-pointer"] {
        let truth = [spends(
            100,
            "START;main;dispatch;enter;[anon]+0x*{2};callback",
        )];
        assert_known_stacks(&format!("{FRAMELESS} {options}"), "./app nested", &truth);
    }
}

#[test]
fn callers_that_a_frame_pointer_would_skip_are_found_where_generated_code_has_no_return() {
    let truth = [spends(100, "START;main;dispatch;enter;[anon]+0x*;callback")];
    assert_known_stacks(
        &format!("{FRAMELESS} -fno-omit-frame-pointer"),
        "./app jumping",
        &truth,
    );
}

#[test]
fn code_is_left_to_the_kernel_once_it_has_shown_frame_pointers_but_then_skips_no_caller() {
    let scratch = Scratch::new(&format!("{FRAMELESS} -fno-omit-frame-pointer"));
    let recording = scratch.record(KERNEL, "./app late");
    recording
        .through("earlier_callback")
        .assert_stacks(&[spends(
            200,
            "START;main;dispatch;enter;[anon]+0x*;earlier_callback",
        )]);
    assert!(recording.stat("walked_in_kernel") >= 100, "{recording}");
    let whole = "START;main;dispatch;enter;[anon]+0x*;callback";
    let cut = "[truncated: no unwind information];[anon]+0x*;callback";
    recording
        .through("callback")
        .assert_all_match(200, &[whole, cut]);
}
