//! The library and `dump` on emulated processors with shadow stacks. `make test-shadow-stacks` builds for
//! both architectures first.

use super::support::{HOST, Target, numbers, relays};
use crate::guest::{Guest, Outputs};
use crate::harness::{Scratch, assert_in_order};

const X86_64: Target = Target {
    variables: "LIB=$SCRIPTS/../target/release",
    preparation: "",
};

const ARM64: Target = Target {
    variables: r#"LIB=$SCRIPTS/../target/aarch64-unknown-linux-gnu/release; CC="aarch64-linux-gnu-gcc $CFLAGS""#,
    preparation: "",
};

/// Checks the stack that `shadow.c` has overwritten, as it is shown with a shadow stack and without.
#[track_caller]
fn assert_mended(with: &str, without: &str) {
    assert_in_order(
        with,
        &["overwrite_return_address", "outer", "main", "_start"],
    );
    assert!(!with.contains("[truncated"), "{with}");
    assert!(
        without.contains("[truncated") && !without.contains("outer"),
        "{without}"
    );
}

fn check_library(scratch: &Scratch, out: &Outputs<'_>, architecture: &str) {
    assert_eq!(out.text("on-traces.log"), "whole\n".repeat(3));
    assert_eq!(out.text("off-traces.log"), "short\n".repeat(3));

    // On x86-64 the handler can start no child to name the frames.
    let report = scratch.output("unspool symbolize - --debug-dir job <job/out/on-smash.log");
    assert_mended(&report, &out.text("off-smash.log"));
    let headline = "SIGSEGV (return address differs from the shadow stack's)";
    assert_in_order(&report, &[headline, "status 139"]);

    let [on, off] = ["on", "off"].map(|state| numbers(&out.text(&format!("{state}-cost.log")))[0]);
    println!(
        "{architecture}: 32 frames take {on} instructions with a shadow stack, and {off} without"
    );
}

#[test]
#[ignore = "runs under make test-shadow-stacks"]
fn shadow_stacks_of_x86_64_give_the_callers_that_a_walk_cannot() {
    let scratch = X86_64.scratch(
        "mkdir job; strip $LIB/libunspool.so -o job/libunspool.so
        $CC -pthread $DIR/shadow.c $DIR/shadow_entry.c -Wl,-e,shadow_entry,-rpath,/job -o job/shadow $SHARED",
    );
    let guest = Guest::x86_64("trixie-backports", "cloud-amd64");
    let out = guest.with_shadow_stacks().run(&scratch, "shadow_stacks.sh");
    check_library(&scratch, &out, "x86-64");
}

#[test]
#[ignore = "runs under make test-shadow-stacks"]
fn shadow_stacks_of_arm64_give_the_callers_that_a_walk_cannot() {
    // Debian 13's glibc turns them on, and has them follow its fibers.
    let scratch = ARM64.scratch(&format!(
        r#"mkdir -p job/lib; cd job
        glibc=$($SCRIPTS/guest-tree trixie arm64 libc6)/usr/lib/aarch64-linux-gnu
        cp $glibc/ld-linux-aarch64.so.1 $glibc/libc.so.6 $glibc/libm.so.6 $glibc/libgcc_s.so.1 lib
        aarch64-linux-gnu-strip $LIB/libunspool.so -o lib/libunspool.so
        aarch64-linux-gnu-strip $LIB/unspool -o unspool
        in_guest="-Wl,--dynamic-linker=/job/lib/ld-linux-aarch64.so.1,--disable-new-dtags,-rpath,/job/lib"
        {}
        $CC -pthread -DDYNAMIC -rdynamic $DIR/traces.c -o traces $in_guest $SHARED
        $CC -pthread $DIR/shadow.c -o shadow $in_guest $SHARED"#,
        relays(""),
    ));
    let guest = Guest::aarch64("trixie-backports", "cloud-arm64");
    let out = guest.with_shadow_stacks().run(&scratch, "shadow_stacks.sh");
    check_library(&scratch, &out, "arm64");
    assert_eq!(out.text("on-thread.log"), "whole\n");
    assert_eq!(out.text("off-thread.log"), "short\n");
    assert!(numbers(&out.text("on-usual.log"))[0] >= 13);
    assert_mended(&out.text("on-sleep.log"), &out.text("off-sleep.log"));
    assert_mended(&out.text("on-spin.log"), &out.text("off-spin.log"));
}

/// glibc would otherwise turn them off in a program that loads one.
#[test]
#[cfg(target_arch = "x86_64")]
fn both_libraries_that_are_preloaded_claim_to_work_with_them() {
    let script = HOST.script(
        "readelf -n $LIB/libunspool.so
        $RECORD --heap --walker user -- sh -c 'readelf -n $LD_PRELOAD'",
    );
    let notes = Scratch::new("true").output(&script);
    assert_eq!(notes.matches("x86 feature: SHSTK").count(), 2, "{notes}");
}
