//! The library with musl, and on arm64 under QEMU. `make test-library` builds it for those first.

use super::crashes::{check_reports, expectations};
use super::support::{Target, relays};
use super::traces::{check_damage, check_traces};
use crate::guest::Guest;
use crate::harness::assert_in_order;

/// musl's own code has no unwind information, so it needs tables.
const MUSL: Target = Target {
    variables: r#"LIB=$SCRIPTS/../target/x86_64-unknown-linux-musl/debug; CC="musl-gcc $CFLAGS"; RUN=
        UNWINDER=$(rustc --print target-libdir --target x86_64-unknown-linux-musl)/self-contained/libunwind.a"#,
    preparation: "prepare",
};

const ARM64: Target = Target {
    variables: r#"LIB=$SCRIPTS/../target/aarch64-unknown-linux-gnu/debug
        CC="aarch64-linux-gnu-gcc $CFLAGS -mbranch-protection=standard"
        CXX="aarch64-linux-gnu-g++ $CFLAGS -mbranch-protection=standard"
        RUN="qemu-aarch64 -cpu max,pauth-impdef=on -L /usr/aarch64-linux-gnu""#,
    preparation: "",
};

#[test]
#[ignore = "runs under make test-library"]
fn other_targets_musl_has_whole_traces_and_names_a_crash_through_its_own_code() {
    check_traces(&MUSL, "", "-static $STATIC");
    check_traces(&MUSL, "", "$STATIC");
    let scratch = MUSL.scratch(
        "printf '#include <stdlib.h>\\n#include <unspool.h>\\nint stop(const void *a, const void *b) { abort(); }
        int main() { unspool_install_crash_handler(); qsort((int[]){2, 1}, 2, 4, stop); }' >sort.c
        $CC -g -static sort.c -o sort $STATIC",
    );
    let outcome = scratch.expect(134, "ulimit -c 0; ./sort");
    assert_in_order(
        &outcome.stderr,
        &["SIGABRT", "abort", "stop at", "qsort", "main at"],
    );
}

#[test]
#[ignore = "runs under make test-library"]
fn other_targets_arm64_has_whole_traces_and_reports_each_crash() {
    check_traces(&ARM64, &relays(""), "-DDYNAMIC -rdynamic $SHARED");
    check_traces(&ARM64, "", "-static $STATIC 2>/dev/null");
    check_damage(&ARM64, "$SHARED");

    // QEMU's user mode fails when a program sends itself the signal of a fault, so this needs a kernel.
    let scratch = ARM64.scratch(
        "mkdir job; cd job; cp $LIB/libunspool.so .; $CXX -g -pthread $DIR/crashes.cc -o plain
        $CXX -g -pthread $DIR/crashes.cc -DINSTALL -o crashes $SHARED; unspool embed --strip crashes",
    );
    let ways: String = expectations()
        .iter()
        .map(|(way, _)| format!("{way}\n"))
        .collect();
    scratch.write("job/ways", &ways);
    let out = Guest::aarch64("bookworm", "cloud-arm64").run(&scratch, "crashes.sh");
    check_reports(|program, way| {
        let status = out.text(&format!("{program}-{way}.status"));
        (
            status.trim().parse().unwrap(),
            out.text(&format!("{program}-{way}.log")),
        )
    });
}
