//! Stacks of every size and shape that compilers and the dynamic linker make.

use crate::harness::{CHAIN, KERNEL, Scratch, Truth, USER, WALKERS, assert_known_stacks};

const SMALL_FRAMES: &str = "$CC -DSIZE=1 $SRC/deep.c -o app";
const FRAMELESS: &str = "$CC $SRC/frameless.c -o app";
const PLT: &str = "$CC -fno-builtin -Wl,-z,lazy $SRC/plt.c -o app";

pub(crate) const THROW: &str = "g++ $CFLAGS -g $SRC/throw.cc -o app";
pub(crate) const THROW_STACKS: Truth = &[
    (
        90,
        "START;main;shop::Till<int>::retry();shop::attempt()_[i];...",
    ),
    (0, "START;main;shop::Till<int>::retry()"),
];

#[test]
fn stack_of_900_frames_and_250_kib_is_whole_unless_perf_copies_it() {
    let scratch = Scratch::new("$CC -DSIZE=256 $SRC/deep.c -o app");
    scratch
        .record(KERNEL, "./app 900")
        .assert_stacks(&[(100, "START;main;descend{900};bottom")]);
    scratch
        .record(USER, "./app 900")
        .assert_stacks(&[(100, "[truncated: stack not copied];descend{200,256};bottom")]);
}

#[test]
fn stack_of_exactly_1024_frames_is_complete() {
    // Below `bottom`, reading the clock goes past the limit.
    let truth = [
        (95, "START;main;descend{1019};bottom"),
        (0, "[truncated: over 1024 frames];...;bottom"),
    ];
    assert_known_stacks(SMALL_FRAMES, "./app 1019", &truth);
}

#[test]
fn stack_of_1025_frames_is_cut_with_the_reason() {
    let truth = [
        (
            95,
            "[truncated: over 1024 frames];*libc*{2};main;descend{1020};bottom",
        ),
        (0, "[truncated: over 1024 frames];...;bottom"),
    ];
    assert_known_stacks(SMALL_FRAMES, "./app 1020", &truth);
}

#[test]
fn frames_of_40_kib_and_2_mib_are_crossed_unless_perf_copies_them() {
    let scratch = Scratch::new("$CC $SRC/huge_frames.c -o app");
    scratch
        .record(KERNEL, "./app")
        .assert_stacks(&[(100, "START;main;two_mib;forty_kib;inner")]);
    let truth = [(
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
            (100, "START;main;ends_in_call;never_returns"),
            (0, "START;main;ends_in_call;never_returns;*exit*;..."),
        ],
    );
}

#[test]
fn realigned_frame_with_a_variable_array_is_crossed() {
    assert_known_stacks(
        "$CC $SRC/realigned.c -o app",
        "./app",
        &[(100, "START;main;variable;realigned;inner")],
    );
}

#[track_caller]
fn assert_plt_is_exact(flags: &str) {
    let truth = [
        (0, "START;main;outer;caller;labs@plt"),
        (100, "START;main;outer;caller;*{0,1}"),
        (0, "START;main;outer;caller;_dl_runtime_resolve*;..."),
    ];
    let scratch = Scratch::new(&format!("{PLT} {flags}"));
    for walker in WALKERS {
        let recording = scratch.record(&format!("{walker} -F 2999"), "./app");
        recording.assert_stacks(&truth);
        assert!(recording.count(truth[0].1) >= 5, "{recording}");
    }
}

#[test]
fn plt_stub_of_gnu_ld_is_named_and_crossed() {
    assert_plt_is_exact("");
}

#[test]
fn plt_stub_with_branch_tracking_is_named_and_crossed() {
    assert_plt_is_exact("-fcf-protection -Wl,-z,ibtplt");
}

#[test]
fn plt_stub_of_lld_is_crossed_without_cfi() {
    assert_plt_is_exact("-fuse-ld=lld");
}

#[test]
fn plt_stub_of_mold_is_crossed_without_cfi() {
    assert_plt_is_exact("-fuse-ld=mold");
}

#[test]
fn lazy_binding_resolver_is_crossed_below_other_frames() {
    let in_fixup = "START;main;outer;caller;_dl_runtime_resolve*;_dl_fixup;...";
    let scratch = Scratch::new(PLT);
    for walker in WALKERS {
        let recording = scratch.record(walker, "env LD_BIND_NOT=1 ./app");
        recording.assert_stacks(&[(100, "START;main;outer;caller;...")]);
        recording
            .through("caller")
            .assert_stacks(&[(0, in_fixup), (0, "START;main;outer;caller;*{0,1}")]);
        assert!(recording.count(in_fixup) >= 20, "{recording}");
    }
}

#[test]
fn dynamic_linker_reaches_its_root_during_start_up() {
    let scratch = Scratch::new(&format!("{CHAIN} -Wl,--no-as-needed -lstdc++ -lcrypto"));
    for walker in WALKERS {
        let command =
            "env BURN_SECONDS=1e-9 LD_BIND_NOW=1 sh -c 'for i in $(seq 150); do ./app; done'";
        let recording = scratch.record(walker, command).thread("app");
        let relocating = recording.through("_dl_relocate_object");
        relocating.assert_stacks(&[(0, "*start*;_dl_start;...;dl_main;_dl_relocate_object;...")]);
        assert!(
            relocating.samples() >= 20 && recording.cut() <= 1 + recording.samples() / 50,
            "{recording}"
        );
    }
}

#[test]
fn vdso_is_crossed() {
    let truth = [
        (50, "START;main;outer;caller;*clock_gettime*;*{1,3}"),
        (100, "START;main;outer;caller;*{0,4}"),
    ];
    assert_known_stacks("$CC $SRC/vdso.c -o app", "./app", &truth);
}

#[test]
fn sample_in_the_kernel_has_user_frames_and_then_kernel_frames() {
    let truth = [
        (90, "START;main;reader;*read*{1,3};*_[k]{1,6};vfs_read_[k]"),
        (0, "START;main;reader;..."),
    ];
    assert_known_stacks("$CC $SRC/syscall.c -o app", "./app", &truth);
}

#[test]
fn coroutine_is_complete_at_its_trampoline() {
    assert_known_stacks(
        "$CC $SRC/coroutine.c -o app",
        "./app",
        &[(100, "__start_context;coroutine;inner")],
    );
}

#[test]
fn generated_code_with_a_frame_pointer_carries_the_stack_and_counts_as_inferred() {
    let stack = "START;main;enter;[anon]+0x*;callback";
    let scratch = Scratch::new("$CC $SRC/generated.c -o app");
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app");
        recording.assert_stacks(&[(100, stack)]);
        assert!(
            recording.stat("inferred") >= recording.count(stack),
            "{recording}"
        );
    }
}

#[test]
fn generated_code_without_a_frame_pointer_has_its_callers_whether_or_not_they_have_one() {
    for options in ["", "-fno-omit-frame-pointer"] {
        let truth = [(100, "START;main;dispatch;enter;[anon]+0x*{2};callback")];
        assert_known_stacks(&format!("{FRAMELESS} {options}"), "./app nested", &truth);
    }
}

#[test]
fn callers_that_a_frame_pointer_would_skip_are_found_where_generated_code_has_no_return() {
    let truth = [(100, "START;main;dispatch;enter;[anon]+0x*;callback")];
    assert_known_stacks(
        &format!("{FRAMELESS} -fno-omit-frame-pointer"),
        "./app jumping",
        &truth,
    );
}

#[test]
fn generated_code_is_left_to_the_kernel_once_it_has_shown_frame_pointers_but_then_skips_no_caller()
{
    let scratch = Scratch::new(&format!("{FRAMELESS} -fno-omit-frame-pointer"));
    let recording = scratch.record(KERNEL, "./app late");
    recording
        .through("earlier_callback")
        .assert_stacks(&[(200, "START;main;dispatch;enter;[anon]+0x*;earlier_callback")]);
    assert!(recording.stat("walked_in_kernel") >= 100, "{recording}");
    let late = recording.through("callback");
    let whole = late.count("START;main;dispatch;enter;[anon]+0x*;callback");
    let cut = late.count("[truncated: no unwind information];[anon]+0x*;callback");
    assert!(
        late.samples() >= 200 && whole + cut == late.samples(),
        "{late}"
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
            .assert_stacks(&[(50, "make_fcontext;fiber;inner")]);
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
        &[(
            95,
            "START;main;...;app::main;app::outer;app::folded_in_[i];app::inner;...",
        )],
    );
}
