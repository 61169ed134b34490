//! `--event uprobe:…`, against programs that make known numbers of calls.

use unspool_profile::Measure;

use crate::harness::scripts::{KERNEL, USER, WALKERS};
use crate::harness::{Recording, Scratch};

/// Builds `events.c`, whose function `often` makes this many calls.
fn build(calls: u64) -> Scratch {
    Scratch::new(&format!("$CC -DCALLS={calls} $SRC/events.c -o app"))
}

#[track_caller]
fn assert_calls(recording: &Recording, often: u64) {
    assert_eq!(
        recording.count("START;main;often;probed"),
        often,
        "{recording}"
    );
    assert_eq!(
        recording.count("THREAD;in_thread;probed"),
        300,
        "{recording}"
    );
    assert_eq!(
        recording.count("START;main;in_child;probed"),
        7,
        "{recording}"
    );
    assert_eq!(recording.samples(), often + 307, "{recording}");
    assert_eq!(recording.profile.measures, [Measure::events("calls")]);
}

#[test]
fn a_uprobe_counts_every_call_by_its_caller_in_threads_and_children() {
    assert_calls(
        &build(20_000).record(
            &format!("{KERNEL} -e uprobe:./app:probed"),
            "sh -c './app; true'",
        ),
        20_000,
    );
    assert_calls(
        &build(100).record(&format!("{USER} -e uprobe:./app:probed"), "./app"),
        100,
    );
}

#[test]
fn a_uprobe_leaves_out_other_processes_of_the_same_file() {
    let scratch = build(1000);
    let target = scratch.start_gated("./app");
    let profiler = scratch.start_recording(&format!("-e uprobe:./app:probed -p {}", target.pid()));
    scratch.run("./app");
    target.finish().expect_status(0);
    assert_calls(&scratch.finish_recording(profiler), 1000);
}

#[test]
fn a_period_takes_fewer_stacks_and_keeps_the_count() {
    let scratch = build(20_000);
    for walker in WALKERS {
        let recording = scratch.record(
            &format!("{walker} -e uprobe:./app:probed --period 101"),
            "taskset 1 ./app",
        );
        assert!(
            recording.samples().abs_diff(20_307) < 4 * 101 && recording.stat("samples") <= 201,
            "{recording}"
        );
    }
}

#[test]
fn a_cpp_function_is_found_by_the_name_that_a_profile_shows() {
    let source = "namespace a { [[gnu::noipa]] void f(int) {} [[gnu::noipa]] void f(char) {}
            [[gnu::noipa]] void g() {} }
        int main() { a::f(1); a::f(2); a::g(); }";
    let scratch = Scratch::new(&format!("echo '{source}' | g++ $CFLAGS -xc++ - -o app"));
    assert_eq!(
        scratch
            .record("-e 'uprobe:app:a::f(int)'", "./app")
            .count("START;main;a::f(int)"),
        2
    );
    assert_eq!(
        scratch
            .record("-e uprobe:app:a::g", "./app")
            .count("START;main;a::g()"),
        1
    );
    let refused = scratch.expect(1, "$RECORD -e uprobe:app:a::f -- ./app");
    refused.assert_said(&["2 functions", "a::f(char), a::f(int)"]);
    scratch
        .expect(1, "$RECORD -e uprobe:app:g -- ./app")
        .assert_said(&["but has a::g()"]);
}

#[test]
fn a_compilers_copy_of_a_function_is_offered_in_its_place() {
    let source = "volatile int sum;
        static __attribute__((noinline)) void scale(int x, int k) { while (k--) sum += x; }
        int main() { for (int i = 0; i < 20; i++) scale(i, 500); }";
    let scratch = Scratch::new(&format!("echo '{source}' | $CC -xc - -o app"));
    let copy = scratch.output(r"nm app | grep -o 'scale\..*'");
    scratch
        .expect(1, "$RECORD -e uprobe:app:scale -- ./app")
        .assert_said(&[copy.trim()]);
    assert_eq!(
        scratch
            .record(&format!("-e uprobe:app:{}", copy.trim()), "./app")
            .samples(),
        20
    );
}

#[test]
fn one_of_two_functions_of_the_same_name_is_picked_by_its_address() {
    let scratch = Scratch::new(
        r#"for name in one two; do
            echo "static __attribute__((noipa)) void same(void) {}
                void $name(void) { same(); }" >$name.c
        done
        echo 'void one(void), two(void); int main() { one(); two(); two(); }' >main.c
        $CC main.c one.c two.c -o app"#,
    );
    let names = scratch.output(r"nm -n app | sed -n 's/^0*\(.*\) t same$/same@0x\1/p'");
    let (first, second) = names.trim().split_once('\n').unwrap();
    let ambiguous = scratch.expect(1, "$RECORD -e uprobe:app:same -- ./app");
    ambiguous.assert_said(&[first, second]);

    let recording = scratch.record(&format!("-e uprobe:app:{second}"), "./app");
    assert_eq!(recording.samples(), 2, "{recording}");
    assert_eq!(recording.count("START;main;two;same"), 2, "{recording}");

    let astray = scratch.expect(1, &format!("$RECORD -e uprobe:app:{second}1 -- ./app"));
    astray.assert_said(&["none starts there", first]);
}
