//! Unwind rules that only hand-written code has, right and wrong.

use crate::harness::programs::{OPENSSL, RULES, VFORK, WRONG_RULES};
use crate::harness::scripts::{KERNEL, USER, WALKERS};
use crate::harness::{Scratch, assert_known_stacks, spends};

#[test]
fn cfa_and_return_address_are_found_in_any_register() {
    let truth = [
        spends(16, "START;main;drive;cfa_in_rax"),
        spends(16, "START;main;drive;cfa_in_r11_across_call;leaf{0,1}"),
        spends(
            16,
            "START;main;drive;cfa_in_rbx;clobbers_rbx{0,1};leaf{0,1}",
        ),
        spends(16, "START;main;drive;cfa_indexed"),
        spends(16, "START;main;drive;return_address_in_rsi"),
        spends(16, "START;main;drive;after_early_return;leaf{0,1}"),
    ];
    assert_known_stacks(RULES, "./rules", &truth);
}

#[test]
fn vfork_is_crossed_with_its_return_address_in_a_register() {
    let scratch = Scratch::new(VFORK);
    for walker in WALKERS {
        let recording = scratch.record(walker, "./vfork").through("*vfork");
        recording.assert_stacks(&[spends(10, "START;main;spawn;*vfork")]);
    }
}

#[test]
fn openssl_big_number_assembly_is_crossed() {
    assert_known_stacks(
        OPENSSL,
        "./openssl power",
        &[spends(100, "START;main;power;...")],
    );
}

#[test]
fn openssl_sha512_is_crossed_unless_perf_leaves_out_the_red_zone() {
    let scratch = Scratch::new(OPENSSL);
    let whole = "START;main;digest;...";
    scratch
        .record(KERNEL, "./openssl digest")
        .assert_stacks(&[spends(100, whole)]);
    // Which variant runs, and so where the CFA is kept, depends on the CPU.
    let cut = "[truncated: stack not copied];libcrypto.so*";
    let recording = scratch.record(USER, "./openssl digest");
    recording.assert_at_least(200, &[whole, cut]);
}

#[track_caller]
fn assert_cut_at(function: &str, decoy: &str) {
    let scratch = Scratch::new(WRONG_RULES);
    for walker in WALKERS {
        let recording = scratch
            .record(walker, &format!("./wrong {decoy}"))
            .through("leaf");
        recording.assert_stacks(&[spends(95, &format!("[truncated: *];{function};leaf"))]);
    }
}

#[test]
fn wrong_rule_that_finds_zero_is_a_cut_and_not_a_root() {
    assert_cut_at("hides_a_push", "zero");
}

#[test]
fn wrong_rule_that_finds_data_adds_no_frame() {
    assert_cut_at("hides_a_push", "data");
}

#[test]
fn wrong_rule_that_finds_code_after_no_call_adds_no_frame() {
    assert_cut_at("hides_a_push", "code");
}

#[test]
fn wrong_rule_that_finds_a_function_pointer_is_not_taken_for_a_coroutine() {
    assert_cut_at("hides_a_push", "function");
}

#[test]
fn rule_that_makes_a_frame_its_own_caller_is_a_cut() {
    assert_cut_at("impossible_rule", "itself");
}
