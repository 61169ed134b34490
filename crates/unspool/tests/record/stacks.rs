//! Stacks of every size and shape that compilers and the dynamic linker make.

use crate::harness::{CHAIN, KERNEL, Scratch, Truth, USER, WALKERS, assert_known_stacks};

const SMALL_FRAMES: &str = "$CC -DSIZE=1 $SRC/deep.c -o app";
const PLT: &str = "$CC -fno-builtin -Wl,-z,lazy $SRC/plt.c -o app";

pub(crate) const THROW: &str = "g++ $CFLAGS -g $SRC/throw.cc -o app";
pub(crate) const THROW_STACKS: Truth =
    &[(90, "START;main;shop::Till<int>::retry();shop::attempt()_[i];..."), (0, "START;main;shop::Till<int>::retry()")];

#[test]
fn stack_of_900_frames_and_250_kib_is_whole_unless_perf_copies_it() {
    let scratch = Scratch::new("$CC -DSIZE=256 $SRC/deep.c -o app");
    scratch.record(KERNEL, "./app 900").assert_stacks(&[(100, "START;main;descend{900};bottom")]);
    scratch.record(USER, "./app 900").assert_stacks(&[(100, "[truncated: stack not copied];descend{200,256};bottom")]);
}

#[test]
fn stack_of_exactly_1024_frames_is_complete() {
    // Below `bottom`, reading the clock goes past the limit.
    let truth = [(95, "START;main;descend{1019};bottom"), (0, "[truncated: over 1024 frames];...;bottom")];
    assert_known_stacks(SMALL_FRAMES, "./app 1019", &truth);
}

#[test]
fn stack_of_1025_frames_is_cut_with_the_reason() {
    let truth = [
        (95, "[truncated: over 1024 frames];*libc*{2};main;descend{1020};bottom"),
        (0, "[truncated: over 1024 frames];...;bottom"),
    ];
    assert_known_stacks(SMALL_FRAMES, "./app 1020", &truth);
}

#[test]
fn frames_of_40_kib_and_2_mib_are_crossed_unless_perf_copies_them() {
    let scratch = Scratch::new("$CC $SRC/huge_frames.c -o app");
    scratch.record(KERNEL, "./app").assert_stacks(&[(100, "START;main;two_mib;forty_kib;inner")]);
    let truth = [(100, "[truncated: stack not copied];two_mib{0,1};forty_kib;inner")];
    scratch.record(USER, "./app").assert_stacks(&truth);
}

#[test]
fn call_that_ends_its_function_belongs_to_that_function() {
    let build = "$CC -falign-functions=1 -fno-toplevel-reorder $SRC/noreturn.c -o app";
    assert_known_stacks(
        build,
        "./app",
        &[(100, "START;main;ends_in_call;never_returns"), (0, "START;main;ends_in_call;never_returns;*exit*;...")],
    );
}

#[test]
fn realigned_frame_with_a_variable_array_is_crossed() {
    assert_known_stacks("$CC $SRC/realigned.c -o app", "./app", &[(100, "START;main;variable;realigned;inner")]);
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
        recording.through("caller").assert_stacks(&[(0, in_fixup), (0, "START;main;outer;caller;*{0,1}")]);
        assert!(recording.count(in_fixup) >= 20, "{recording}");
    }
}

#[test]
fn dynamic_linker_reaches_its_root_during_start_up() {
    let scratch = Scratch::new(&format!("{CHAIN} -Wl,--no-as-needed -lstdc++ -lcrypto"));
    for walker in WALKERS {
        let command = "env BURN_SECONDS=1e-9 LD_BIND_NOW=1 sh -c 'for i in $(seq 150); do ./app; done'";
        let recording = scratch.record(walker, command).thread("app");
        let relocating = recording.through("_dl_relocate_object");
        relocating.assert_stacks(&[(0, "*start*;_dl_start;...;dl_main;_dl_relocate_object;...")]);
        assert!(relocating.samples() >= 20 && recording.cut() <= 1 + recording.samples() / 50, "{recording}");
    }
}

#[test]
fn vdso_is_crossed() {
    let truth = [(50, "START;main;outer;caller;*clock_gettime*;*{1,3}"), (100, "START;main;outer;caller;*{0,4}")];
    assert_known_stacks("$CC $SRC/vdso.c -o app", "./app", &truth);
}

#[test]
fn sample_in_the_kernel_has_user_frames_and_then_kernel_frames() {
    let truth = [(90, "START;main;reader;*read*{1,3};*_[k]{1,6};vfs_read_[k]"), (0, "START;main;reader;...")];
    assert_known_stacks("$CC $SRC/syscall.c -o app", "./app", &truth);
}

#[test]
fn coroutine_is_complete_at_its_trampoline() {
    assert_known_stacks("$CC $SRC/coroutine.c -o app", "./app", &[(100, "__start_context;coroutine;inner")]);
}

#[test]
fn generated_code_with_a_frame_pointer_carries_the_stack_and_counts_as_inferred() {
    let stack = "START;main;enter;[anon]+0x*;callback";
    let scratch = Scratch::new("$CC $SRC/generated.c -o app");
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app");
        recording.assert_stacks(&[(100, stack)]);
        assert!(recording.stat("inferred") >= recording.count(stack), "{recording}");
    }
}

#[test]
fn generated_code_that_keeps_its_callers_frame_pointer_is_cut_and_skips_no_caller() {
    let build = "$CC -DFRAMELESS -fno-omit-frame-pointer $SRC/generated.c -o app";
    let scratch = Scratch::new(build);
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app").through("callback");
        recording.assert_stacks(&[(100, "[truncated: no unwind information];[anon]+0x*;callback")]);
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
        &[(95, "START;main;...;app::main;app::outer;app::folded_in_[i];app::inner;...")],
    );
}
