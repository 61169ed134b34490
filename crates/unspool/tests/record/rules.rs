//! Unwind rules that only hand-written code has, right and wrong.

use crate::harness::{KERNEL, Scratch, USER, WALKERS, assert_known_stacks};

pub(crate) const RULES: &str = "$CC $SRC/rules.c $SRC/rules.s -o rules";
pub(crate) const OPENSSL: &str = "$CC $SRC/openssl.c -o openssl -lcrypto";
pub(crate) const VFORK: &str = "$CC $SRC/vfork.c -o vfork";
pub(crate) const WRONG_RULES: &str = "$CC $SRC/wrong_rules.c $SRC/rules.s -o wrong";

#[test]
fn cfa_and_return_address_are_found_in_any_register() {
    let truth = [
        (16, "START;main;drive;cfa_in_rax"),
        (16, "START;main;drive;cfa_in_r11_across_call;leaf{0,1}"),
        (
            16,
            "START;main;drive;cfa_in_rbx;clobbers_rbx{0,1};leaf{0,1}",
        ),
        (16, "START;main;drive;cfa_indexed"),
        (16, "START;main;drive;return_address_in_rsi"),
        (16, "START;main;drive;after_early_return;leaf{0,1}"),
    ];
    assert_known_stacks(RULES, "./rules", &truth);
}

#[test]
fn vfork_is_crossed_with_its_return_address_in_a_register() {
    let scratch = Scratch::new(VFORK);
    for walker in WALKERS {
        let recording = scratch.record(walker, "./vfork").through("*vfork");
        recording.assert_stacks(&[(10, "START;main;spawn;*vfork")]);
    }
}

#[test]
fn openssl_big_number_assembly_is_crossed() {
    assert_known_stacks(OPENSSL, "./openssl power", &[(100, "START;main;power;...")]);
}

#[test]
fn openssl_sha512_is_crossed_unless_perf_leaves_out_the_red_zone() {
    let scratch = Scratch::new(OPENSSL);
    let whole = "START;main;digest;...";
    scratch
        .record(KERNEL, "./openssl digest")
        .assert_stacks(&[(100, whole)]);
    // Which variant runs, and so where the CFA is kept, depends on the CPU.
    let cut = "[truncated: stack not copied];libcrypto.so*";
    let recording = scratch.record(USER, "./openssl digest");
    recording.assert_stacks(&[(0, whole), (0, cut)]);
    assert!(
        recording.count(whole) + recording.count(cut) >= 200,
        "{recording}"
    );
}

#[track_caller]
fn assert_cut_at(function: &str, decoy: &str) {
    let scratch = Scratch::new(WRONG_RULES);
    for walker in WALKERS {
        let recording = scratch
            .record(walker, &format!("./wrong {decoy}"))
            .through("leaf");
        recording.assert_stacks(&[(95, &format!("[truncated: *];{function};leaf"))]);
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
