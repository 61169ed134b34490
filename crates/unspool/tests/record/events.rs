//! `--event`, against programs that make known numbers of calls and faults.

use unspool_profile::Measure;

use crate::harness::{KERNEL, Recording, Scratch, USER, WALKERS};

fn build(calls: u64) -> Scratch {
    Scratch::new(&format!("$CC -DCALLS={calls} $SRC/events.c -o app"))
}

#[track_caller]
fn assert_calls(recording: &Recording, often: u64) {
    let callers = [
        "START;main;often;probed",
        "THREAD;in_thread;probed",
        "START;main;in_child;probed",
    ];
    assert_eq!(
        callers.map(|pattern| recording.count(pattern)),
        [often, 300, 7],
        "{recording}"
    );
    assert_eq!(
        (recording.samples(), &recording.profile.measures[..]),
        (often + 307, &[Measure::events("calls")][..])
    );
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
    assert_calls(&scratch.recording(profiler.finish().expect_status(0)), 1000);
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
fn a_frequency_is_said_not_to_apply_where_no_clock_samples() {
    let scratch = Scratch::new("");
    scratch
        .run("$RECORD -F 99 -e page-faults -- true")
        .assert_said(&["-F does not apply", "--period"]);
    scratch
        .run("$RECORD -F 99 --off-cpu -- true")
        .assert_said(&["-F does not apply", "--off-cpu"]);
    for options in ["-F 99 --wall", "--off-cpu"] {
        let outcome = scratch.run(&format!("$RECORD {options} -- true"));
        assert!(!outcome.stderr.contains("-F"), "{outcome:?}");
    }
}

#[test]
fn a_cpp_function_is_found_by_the_name_that_a_profile_shows() {
    let source =
        "namespace a { [[gnu::noipa]] void f(int) {} [[gnu::noipa]] void f(char) {} [[gnu::noipa]] void g() {} }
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
    let refused = scratch
        .start("$RECORD -e uprobe:app:a::f -- ./app")
        .finish()
        .expect_status(1);
    refused.assert_said(&["2 functions", "a::f(char), a::f(int)"]);
    scratch
        .start("$RECORD -e uprobe:app:g -- ./app")
        .finish()
        .expect_status(1)
        .assert_said(&["but has a::g()"]);
}

#[test]
fn a_compilers_copy_of_a_function_is_offered_in_its_place() {
    let source = "volatile int sum; static __attribute__((noinline)) void scale(int x, int k) { while (k--) sum += x; }
        int main() { for (int i = 0; i < 20; i++) scale(i, 500); }";
    let scratch = Scratch::new(&format!("echo '{source}' | $CC -xc - -o app"));
    let copy = scratch.run(r"nm app | grep -o 'scale\..*'").stdout;
    scratch
        .start("$RECORD -e uprobe:app:scale -- ./app")
        .finish()
        .expect_status(1)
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
        "for name in one two; do echo \"static __attribute__((noipa)) void same(void) {} void $name(void) { same(); }\" >$name.c; done
        echo 'void one(void), two(void); int main() { one(); two(); two(); }' >main.c; $CC main.c one.c two.c -o app",
    );
    let addresses = scratch
        .run("nm -n app | sed -n 's/^0*\\(.*\\) t same$/same@0x\\1/p'")
        .stdout;
    let names: Vec<_> = addresses.lines().collect();
    scratch
        .start("$RECORD -e uprobe:app:same -- ./app")
        .finish()
        .expect_status(1)
        .assert_said(&names);
    let second = scratch.record(&format!("-e uprobe:app:{}", names[1]), "./app");
    assert_eq!(
        (second.samples(), second.count("START;main;two;same")),
        (2, 2),
        "{second}"
    );
    let astray = scratch
        .start(&format!("$RECORD -e uprobe:app:{}1 -- ./app", names[1]))
        .finish();
    astray
        .expect_status(1)
        .assert_said(&["none starts there", names[0]]);
}

#[test]
fn page_faults_are_counted_where_they_happen() {
    let scratch = build(1);
    for walker in WALKERS {
        let recording = scratch.record(&format!("{walker} --event page-faults"), "./app");
        assert_eq!(recording.count("START;main;touch"), 400, "{recording}");
        assert_eq!(recording.profile.measures, [Measure::events("page-faults")]);
    }
}

#[test]
fn a_hardware_counter_is_sampled_if_perf_can_and_else_refused_by_name() {
    let scratch = Scratch::new(crate::harness::CHAIN);
    let counted = scratch
        .run("perf stat -x, -e instructions true 2>&1 || true")
        .stdout;
    let outcome = scratch.start("$RECORD -e instructions -- ./app").finish();
    if counted.starts_with(|first: char| first.is_ascii_digit()) {
        let recording = scratch.recording(outcome.expect_status(0));
        assert!(
            recording.count("START;main;outer;middle;inner") > recording.samples() / 2,
            "{recording}"
        );
    } else {
        outcome
            .expect_status(1)
            .assert_said(&["instructions", "hardware counters"]);
    }
}

#[test]
fn an_event_that_cannot_be_had_is_refused_before_the_command_runs() {
    let scratch = build(1);
    for (event, words) in [
        ("faults", &["no event called faults", "page-faults"][..]),
        ("uprobe:./app", &["uprobe:./app:parse"]),
        ("uprobe:./absent:f", &["./absent", "no such file"]),
        ("uprobe:./app:absent", &["absent", "no such function"]),
        ("uprobe:$SRC/events.c:probed", &["events.c", "ELF"]),
        ("uprobe:libc:strlen", &["strlen", "variant"]),
    ] {
        scratch
            .start(&format!("$RECORD -e {event} -- touch ran"))
            .finish()
            .expect_status(1)
            .assert_said(words);
    }
    assert_eq!(scratch.files(), ["app"]);
}
