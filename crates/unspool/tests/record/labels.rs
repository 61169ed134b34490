//! The labels that a program gives its threads: OpenTelemetry's thread context, and Go's pprof labels.

use crate::harness::scripts::{USER, toolchain};
use crate::harness::{Recording, Scratch, folded};

const FIRST_TRACE: &str = "0af70000000000000000000000000001";
const FIRST_SPAN: &str = "b700000000000002";

const SOURCES: &str = "sdk=$SRC/labels/context.c requests=$SRC/labels/requests.c";
pub(crate) const IN_EXECUTABLE: &str =
    "$CC $SRC/labels/*.c -Wl,--export-dynamic-symbol=otel_thread_ctx_v1 -o app";

fn first_labels() -> String {
    format!("trace_id={FIRST_TRACE} span_id={FIRST_SPAN} route=/cart")
}

#[track_caller]
pub(crate) fn assert_contexts(recording: &Recording) {
    recording.assert_labels("serve_first", &first_labels());
    let second = format!(
        "trace_id={:032x} span_id={:016x} exported_state=waiting user=ada",
        3, 4
    );
    recording.assert_labels("serve_second", &second);
    for function in ["never_attached", "while_invalid", "while_detached"] {
        recording.assert_labels(function, "");
    }
}

#[test]
fn a_thread_context_is_found_however_its_variable_is_reached() {
    let linked = |flags| {
        format!(
            "$CC -shared -fPIC {flags} $sdk -o sdk.so; $CC $requests -Wl,--no-as-needed ./sdk.so -o app"
        )
    };
    let loaded = |compiler, flags| {
        format!("{compiler} -shared -fPIC {flags} $sdk -o sdk.so; {compiler} $requests -o app")
    };
    for (build, command) in [
        (IN_EXECUTABLE.into(), "./app"),
        (linked("-mtls-dialect=gnu2"), "./app"),
        (linked("-ftls-model=initial-exec"), "./app"),
        (loaded("$CC", ""), "./app ./sdk.so"),
        (
            loaded("$CC", "-mtls-dialect=gnu2 -DPADDING=100000"),
            "./app ./sdk.so",
        ),
        (
            loaded("musl-gcc $CFLAGS", "-mtls-dialect=gnu2"),
            "./app ./sdk.so",
        ),
    ] {
        println!("{build}");
        assert_contexts(&Scratch::new(&format!("{SOURCES}; {build}")).record("", command));
    }
}

#[test]
fn a_wait_has_its_request_even_if_it_began_before_the_recording() {
    let scratch = Scratch::new(IN_EXECUTABLE);
    let mut target = scratch.start_gated("./app");
    target.await_asleep();
    let recording = scratch.run_recording(&format!("$RECORD --off-cpu -d 0.2 -p {}", target.pid()));
    assert_eq!(
        recording.labelled("await_reply", &first_labels()),
        recording.samples(),
        "{recording}"
    );

    let recording = scratch.record("--wall", "./app");
    assert!(
        recording.labelled("serve_second", "user=ada") > 0,
        "{recording}"
    );
}

#[test]
fn contexts_that_cannot_be_read_are_said_to_be_missing() {
    let scratch = Scratch::new(IN_EXECUTABLE);
    let outcome = scratch.run(&format!("$RECORD {USER} -- ./app"));
    outcome.assert_said(&["no trace_id", "kernel walker"]);
    scratch.recording(&outcome).assert_labels("serve_first", "");

    let outcome = scratch.run(&format!(
        r#"{IN_EXECUTABLE} -DSCHEMA='"tls_v9"'; $RECORD -- ./app"#
    ));
    outcome.assert_said(&["no trace_id", "tls_v9"]);
    scratch
        .recording(&outcome)
        .assert_labels("serve_second", "");
}

#[test]
fn samples_from_before_a_program_was_recognised_are_said_to_lack_labels() {
    // The profiler is stopped until the program has had 0.1 s of CPU time, all of it in its first request.
    let scratch = Scratch::new(IN_EXECUTABLE);
    scratch.write(
        "late.sh",
        r#"kill -STOP $PPID; BURN_SECONDS=999 ./app &
        ticks() { cut -d ' ' -f 14 /proc/$!/stat; }
        until [ $(ticks) -ge 10 ]; do sleep 0.02; done; kill -CONT $PPID
        until [ $(ticks) -ge 80 ]; do sleep 0.02; done; kill $!"#,
    );
    let outcome = scratch.run("$RECORD -- sh late.sh");
    outcome.assert_said_once("first samples lack its labels");
}

#[test]
fn the_store_gives_the_profile_of_one_request() {
    let scratch = Scratch::new(IN_EXECUTABLE);
    scratch.run("unspool agent -F 499 --data data -- ./app");
    let query =
        |matcher: &str| scratch.output(&format!("unspool query --data data {matcher} -o -"));
    let (all, one) = (query(""), query(&format!("--where trace_id={FIRST_TRACE}")));
    let served = folded::count(&one, ";serve_first");
    assert!(2 * served > folded::count(&all, ";serve_first"), "{one}");
    assert!(
        all.contains(";serve_second") && !one.contains(";serve_second"),
        "{one}"
    );
}

#[test]
fn a_goroutine_has_its_pprof_labels_from_a_map_or_a_slice_and_without_symbols() {
    let numbered = Vec::from_iter((0..14).map(|number| format!("k{number}={number}")));
    for go in [&format!("{}/bin/go", toolchain("go-1.18")), "go"] {
        let build = format!(
            "here=$PWD; cd $SRC/labels/go; env -u GOROOT {go} build -buildvcs=false -ldflags=-s -o $here/app"
        );
        let recording = Scratch::new(&build).record("", "./app");
        recording.assert_labels("main.one", "route=/cart");
        recording.assert_labels(
            "main.two",
            "exported_exported_state=own exported_state=waiting user=user7",
        );
        recording.assert_labels("main.many", &numbered.join(" "));
        recording.assert_labels("main.none", "");
    }
}
