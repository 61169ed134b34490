//! Programs with a runtime.

use super::truth::{EXACT, MIB, assert_within, of};
use crate::harness::Scratch;
use crate::harness::scripts::{USER, toolchain};

#[test]
fn pythons_small_objects_count_as_tracemalloc_counts_them_with_any_of_its_allocators() {
    let scratch = Scratch::new("cp $SRC/heap/objects.py .");
    for (walker, python) in [
        ("", ""),
        (USER, ""),
        ("", "PYTHONMALLOC=malloc"),
        ("", "PYTHONMALLOC=pymalloc"),
        ("", "PYTHONDEVMODE=1"),
    ] {
        let python = format!("env {python} /usr/bin/python3 objects.py");
        let truth: u64 = scratch
            .output(&format!("{python} --oracle"))
            .trim()
            .parse()
            .unwrap();
        let recording = scratch.record(&format!("{walker} --heap --heap-interval 1K"), &python);
        assert_within(10, of(&recording, "keeps_small")[3], truth, &python);
        let [_, dropped, _, left] = of(&recording, "drops_small");
        assert_within(25, dropped, truth, &python);
        assert!(left < dropped / 100, "{recording}");
        assert_within(1, of(&recording, "keeps_large")[3], 8 * MIB, &python);
        assert_eq!(recording.cut(), 0, "{recording}");
    }
    let report = scratch.output("unspool report out.pb.gz");
    assert!(report.contains("return bytearray(8 << 20)"), "{report}");
}

#[test]
fn javas_native_memory_has_its_java_callers_and_its_own_heap_is_said_to_be_unseen() {
    let scratch = Scratch::new("");
    let java = toolchain("java-21") + "/bin/java";
    let outcome = scratch.run(&format!("$RECORD --heap -- {java} $SRC/heap/Native.java"));
    outcome.assert_said(&["Java objects", "cannot be seen"]);
    let recording = scratch.recording(&outcome);
    assert_within(
        5,
        recording.through("*Native.keepsBuffers*").samples(),
        64 * MIB,
        "buffers",
    );
    assert!(
        scratch
            .output("unspool report out.pb.gz")
            .contains("Note: java keeps its Java objects")
    );
}

#[test]
fn a_go_program_is_refused_before_it_runs() {
    let scratch = Scratch::new(
        r#"printf 'package main\nfunc main() { println("ran") }\n' > app.go; CGO_ENABLED=0 go build app.go"#,
    );
    let outcome = scratch.expect(1, &format!("$RECORD {EXACT} -- ./app"));
    outcome.assert_said(&["cannot record the heap", "Go objects"]);
    assert!(!outcome.stderr.contains("ran\n") && !scratch.path("out.pb.gz").exists());
}
