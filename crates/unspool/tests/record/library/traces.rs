//! `unspool_backtrace`, against glibc's `backtrace` and against the calls that a program has made.

use super::support::{HOST, Target, numbers, relays};
use crate::harness::assert_in_order;

/// Builds `traces.c` with `options`, and runs it.
#[track_caller]
pub(super) fn check_traces(target: &Target, before: &str, options: &str) {
    let scratch = target.scratch(&format!(
        "{before}\n$CC -pthread $DIR/traces.c -o traces {options}"
    ));
    for argument in [target.preparation, "prepare"] {
        let printed = scratch.output(&target.script(&format!("$RUN ./traces {argument}")));
        assert!(numbers(&printed)[0] >= 13, "{printed}");
    }
}

#[test]
fn traces_equal_glibcs_in_handlers_fibers_malloc_and_libraries_that_come_and_go() {
    let lazy = "$CC $INCLUDE -shared -fPIC -DSIZE=8 -DRESOLVER $DIR/relay.c -o lazy.so";
    let options = "-DDYNAMIC -DRESOLVER -rdynamic ./lazy.so $SHARED -Wl,-z,lazy";
    check_traces(&HOST, &format!("{}\n{lazy}", relays("")), options);
}

#[test]
fn libraries_without_a_build_id_do_not_get_each_others_rules() {
    check_traces(
        &HOST,
        &relays("-Wl,--build-id=none"),
        "-DDYNAMIC -rdynamic -no-pie $SHARED",
    );
}

#[test]
fn a_static_program_without_an_index_has_whole_traces() {
    check_traces(&HOST, "", "-static $STATIC 2>/dev/null");
}

#[test]
fn code_without_unwind_information_ends_a_trace_unless_it_has_a_table() {
    let scratch = HOST
        .scratch("$CC -fno-asynchronous-unwind-tables -pthread $DIR/traces.c -o traces $SHARED");
    let outcome = scratch.expect(1, "./traces");
    assert_in_order(&outcome.stderr, &["a caller is missing\n#0  check in"]);
    assert!(!outcome.stderr.contains("#1"), "{outcome:?}");
    // With a table it has all its callers, where glibc has none.
    for script in ["./traces prepare", "unspool embed traces; ./traces"] {
        let outcome = scratch.expect(1, script);
        assert_in_order(
            &outcome.stderr,
            &["glibc has the trace above", "recurse", "main", "_start"],
        );
    }
}

pub(super) fn check_damage(target: &Target, linking: &str) {
    let scratch = target.scratch(&format!("$CC -pthread $DIR/damage.c -o damage {linking}"));
    let printed = scratch.output(&target.script("$RUN ./damage"));
    assert!(numbers(&printed)[0] >= 10_000, "{printed}");
}

#[test]
fn a_damaged_stack_gives_a_short_trace_and_no_fault() {
    check_damage(&HOST, "$SHARED");
}

fn check_storm(extent: i64) {
    let build = format!(
        "{}\n$CC -pthread -rdynamic $DIR/storm.c -o storm $SHARED",
        relays("")
    );
    let scratch = HOST.scratch(&build);
    let job = scratch.start(&format!("exec ./storm {extent}"));
    let job = job.allow(std::time::Duration::from_secs(4000));
    let printed = job.finish().expect_status(0).stdout;
    println!("{printed}");
    let [captures, cut, wrong] = numbers(&printed)[..] else {
        panic!("{printed}");
    };
    // A library's start files have no unwind information.
    assert!(wrong == 0 && 10 * cut < captures, "{printed}");
}

#[test]
fn a_timers_signal_has_true_traces_under_malloc_and_dlopen() {
    check_storm(3000);
}

#[test]
#[ignore = "takes an hour; runs under make test-library-hour"]
fn an_hour_of_signals_has_true_traces() {
    check_storm(-3600);
}

/// The instructions that were stepped, those whose trace was cut, and those with a wrong frame.
#[cfg(target_arch = "x86_64")]
fn step(build: &str, environment: &str) -> [u64; 3] {
    let scratch = HOST.scratch(&format!(
        "$CC -shared -fPIC $DIR/stepper.c -o stepper.so $SHARED
        FIXTURES=$SCRIPTS/../crates/unwind-build/tests/fixtures; {build} -o app"
    ));
    let said = scratch
        .run(&format!("{environment} LD_PRELOAD=./stepper.so ./app"))
        .stderr;
    println!("{build} {environment}: {said}");
    let last = said.lines().last().unwrap_or_default();
    numbers(last).try_into().expect(&said)
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_instruction_has_its_true_trace_or_a_short_one() {
    for (build, environment) in [
        (
            "gcc -O2 -fstack-clash-protection -Wl,-z,lazy $FIXTURES/frames.c",
            "",
        ),
        (
            "clang -O3 -fuse-ld=lld -Wl,-z,lazy $FIXTURES/frames.c",
            "PREPARE=1",
        ),
        (
            "gcc -O2 -fno-asynchronous-unwind-tables $FIXTURES/frames.c",
            "PREPARE=1",
        ),
        ("g++ -O2 $FIXTURES/exceptions.cc", "PREPARE=1"),
    ] {
        let [steps, cut, wrong] = step(build, environment);
        assert!(steps > 10_000 && 50 * cut < steps && wrong == 0);
    }
    // Without a table, a trace ends in lld's PLT and in the unwinder of exceptions.
    for build in [
        "clang -O3 -fuse-ld=lld -Wl,-z,lazy $FIXTURES/frames.c",
        "g++ -O2 $FIXTURES/exceptions.cc",
    ] {
        let [steps, _, wrong] = step(build, "");
        assert!(steps > 10_000 && wrong == 0);
    }
}

#[test]
fn the_example_builds_with_pkg_config_and_prints_its_inlined_call() {
    let scratch = HOST.scratch(
        "flags=$(pkg-config --define-variable=libdir=$LIB --define-variable=includedir=$SCRIPTS/../include \
            --cflags --libs $SCRIPTS/../include/unspool.pc)
        cp $SCRIPTS/../crates/backtrace/examples/print.c .
        $CC -g -std=c99 -pedantic print.c -o print $flags -Wl,-rpath,$LIB",
    );
    let folder = scratch.path("print.c").display().to_string();
    let expected = format!("#0  where_am_i (inlined) at {folder}:6\n    main at {folder}:12\n#1 ");
    assert_in_order(&scratch.output("./print"), &[&expected, "_start"]);
    let version = scratch.output("pkg-config --modversion $SCRIPTS/../include/unspool.pc");
    assert_eq!(version.trim(), env!("CARGO_PKG_VERSION"));
}
