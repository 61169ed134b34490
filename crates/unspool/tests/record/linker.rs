//! Stacks through what the linkers add: PLT stubs, lazy binding, start-up and the vDSO.

use crate::harness::programs::CHAIN;
use crate::harness::scripts::WALKERS;
use crate::harness::{Scratch, allowed, assert_known_stacks, spends};

const PLT: &str = "$CC -fno-builtin -Wl,-z,lazy $SRC/plt.c -o app";

#[track_caller]
fn assert_plt_is_exact(flags: &str) {
    let in_stub = "START;main;outer;caller;labs@plt";
    let truth = [
        allowed(in_stub),
        spends(100, "START;main;outer;caller;*{0,1}"),
        allowed("START;main;outer;caller;_dl_runtime_resolve*;..."),
    ];
    let scratch = Scratch::new(&format!("{PLT} {flags}"));
    for walker in WALKERS {
        let recording = scratch.record(&format!("{walker} -F 2999"), "./app");
        recording.assert_stacks(&truth);
        assert!(recording.count(in_stub) >= 5, "{recording}");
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
        recording.assert_stacks(&[spends(100, "START;main;outer;caller;...")]);
        recording.through("caller").assert_stacks(&[
            spends(12, in_fixup),
            allowed("START;main;outer;caller;*{0,1}"),
        ]);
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
        relocating.assert_at_least(
            20,
            &["*start*;_dl_start;...;dl_main;_dl_relocate_object;..."],
        );
        assert!(
            recording.cut() <= 1 + recording.samples() / 50,
            "{recording}"
        );
    }
}

#[test]
fn vdso_is_crossed() {
    let truth = [
        spends(50, "START;main;outer;caller;*clock_gettime*;*{1,3}"),
        spends(100, "START;main;outer;caller;*{0,4}"),
    ];
    assert_known_stacks("$CC $SRC/vdso.c -o app", "./app", &truth);
}
