//! Stacks of every size and shape that compilers make.

use crate::harness::programs::{THROW, THROW_STACKS};
use crate::harness::scripts::{KERNEL, USER, WALKERS};
use crate::harness::{Scratch, allowed, assert_known_stacks, spends};

const SMALL_FRAMES: &str = "$CC -DSIZE=1 $SRC/deep.c -o app";

#[test]
fn stack_of_900_frames_and_250_kib_is_whole_unless_perf_copies_it() {
    let scratch = Scratch::new("$CC -DSIZE=256 $SRC/deep.c -o app");
    scratch
        .record(KERNEL, "./app 900")
        .assert_stacks(&[spends(100, "START;main;descend{900};bottom")]);
    scratch.record(USER, "./app 900").assert_stacks(&[spends(
        100,
        "[truncated: stack not copied];descend{200,256};bottom",
    )]);
}

#[test]
fn stack_of_exactly_1024_frames_is_complete() {
    // Below `bottom`, reading the clock goes past the limit.
    let truth = [
        spends(95, "START;main;descend{1019};bottom"),
        allowed("[truncated: over 1024 frames];...;bottom"),
    ];
    assert_known_stacks(SMALL_FRAMES, "./app 1019", &truth);
}

#[test]
fn stack_of_1025_frames_is_cut_with_the_reason() {
    let truth = [
        spends(
            95,
            "[truncated: over 1024 frames];*libc*{2};main;descend{1020};bottom",
        ),
        allowed("[truncated: over 1024 frames];...;bottom"),
    ];
    assert_known_stacks(SMALL_FRAMES, "./app 1020", &truth);
}

#[test]
fn frames_of_40_kib_and_2_mib_are_crossed_unless_perf_copies_them() {
    let scratch = Scratch::new("$CC $SRC/huge_frames.c -o app");
    scratch
        .record(KERNEL, "./app")
        .assert_stacks(&[spends(100, "START;main;two_mib;forty_kib;inner")]);
    let truth = [spends(
        100,
        "[truncated: stack not copied];two_mib{0,1};forty_kib;inner",
    )];
    scratch.record(USER, "./app").assert_stacks(&truth);
}

#[test]
fn call_that_ends_its_function_belongs_to_that_function() {
    let build = "$CC -falign-functions=1 -fno-toplevel-reorder $SRC/noreturn.c -o app";
    assert_known_stacks(
        build,
        "./app",
        &[
            spends(100, "START;main;ends_in_call;never_returns"),
            allowed("START;main;ends_in_call;never_returns;*exit*;..."),
        ],
    );
}

#[test]
fn realigned_frame_with_a_variable_array_is_crossed() {
    assert_known_stacks(
        "$CC $SRC/realigned.c -o app",
        "./app",
        &[spends(100, "START;main;variable;realigned;inner")],
    );
}

#[test]
fn sample_in_the_kernel_has_user_frames_and_then_kernel_frames() {
    let truth = [
        spends(90, "START;main;reader;*read*{1,3};*_[k]{1,6};vfs_read_[k]"),
        allowed("START;main;reader;..."),
    ];
    assert_known_stacks("$CC $SRC/syscall.c -o app", "./app", &truth);
}

#[test]
fn coroutine_is_complete_at_its_trampoline() {
    assert_known_stacks(
        "$CC $SRC/coroutine.c -o app",
        "./app",
        &[spends(100, "__start_context;coroutine;inner")],
    );
}

#[test]
fn fiber_of_boost_is_complete_at_its_trampoline_and_no_switch_mixes_two_stacks() {
    let scratch =
        Scratch::new("$CC $SRC/fiber.c -o app /usr/lib/x86_64-linux-gnu/libboost_context.so.1.*");
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app");
        recording
            .through("inner")
            .assert_stacks(&[spends(50, "make_fcontext;fiber;inner")]);
        let switching = recording.through("jump_fcontext");
        let whole = switching.count("make_fcontext;fiber;jump_fcontext")
            + switching.count("START;main;resume;jump_fcontext");
        assert!(
            whole >= 10 && whole + switching.cut() == switching.samples(),
            "{switching}"
        );
    }
}

#[test]
fn first_instructions_of_a_thread_are_its_root() {
    let scratch = Scratch::new("$CC $SRC/many_threads.c -o app");
    for walker in WALKERS {
        let recording = scratch
            .record(&format!("{walker} -F 4999"), "./app")
            .through("*clone3");
        assert!(
            recording.samples() >= 100 && recording.cut() == 0,
            "{recording}"
        );
    }
}

#[test]
fn longjmp_has_its_own_callers_or_is_cut_and_never_those_of_its_target() {
    let scratch = Scratch::new("$CC $SRC/long_jumps.c -o app");
    for walker in WALKERS {
        let jumping = scratch
            .record(&format!("{walker} -F 4999"), "./app")
            .through("__longjmp");
        let whole = jumping.count("START;main;attempt;middle;leave;*longjmp*;__longjmp");
        let cut = jumping.count("[truncated: non-local jump];__longjmp");
        assert!(whole >= 10 && whole + cut == jumping.samples(), "{jumping}");
    }
}

#[test]
fn cpp_is_demangled_and_walked_inside_the_exception_unwinder() {
    assert_known_stacks(THROW, "./app", THROW_STACKS);
}

#[test]
fn rust_is_demangled_with_its_inlined_frames() {
    let build = "rustc -O -g -Cforce-frame-pointers=no --crate-name app $SRC/inlined.rs -o app";
    assert_known_stacks(
        build,
        "./app",
        &[spends(
            95,
            "START;main;...;app::main;app::outer;app::folded_in_[i];app::inner;...",
        )],
    );
}

#[test]
fn a_split_stack_is_walked_across_its_segments_by_both_halves_of_the_kernel_walker() {
    let scratch = Scratch::new("$CC -fsplit-stack $SRC/split_stack.c -o app");
    let recording = crate::harness::cross_check(&scratch, "", "./app").through("spin");
    assert!(
        recording
            .through("down")
            .count("...;deep;...;__morestack;...;__morestack;...")
            > 0,
        "{recording}"
    );
    for (frames, _) in recording.stacks() {
        let levels = frames.iter().filter(|frame| *frame == "down").count();
        let has = |function| frames.iter().any(|frame| frame == function);
        assert!(
            has("work") && (has("deep") && levels == 60 || has("shallow") && levels == 3),
            "{frames:?}"
        );
    }
    assert_eq!(recording.cut(), 0, "{recording}");
}
