//! What `report`, `diff`, the viewer and pprof make of a profile of the heap.

use std::fs::File;

use unspool_profile::Profile;

use super::truth::MIB;
use crate::browser::Browser;
use crate::harness::{Scratch, assert_in_order, folded};

fn recorded() -> Scratch {
    Scratch::new("$CC -g $SRC/heap/traffic.c -o app; unspool record --heap -- ./app 2048")
}

#[test]
fn the_report_opens_with_what_is_in_use_at_the_end_and_at_the_peak() {
    let scratch = recorded();
    let report = scratch.output("unspool report -n 2 profile.pb.gz");
    assert_in_order(
        &report,
        &[
            "In use at the end: ",
            "In use at the peak, after ",
            "Allocated: ",
            "In use at the end",
            " leak ",
            "malloc(1024)",
            "In use at the peak",
            "256 MiB",
            " spike ",
        ],
    );
    let at_peak = scratch.output("unspool report --sample-type peak_space -o - profile.pb.gz");
    assert_eq!(folded::count(&at_peak, "spike"), 256 * MIB);
    let at_end = scratch.output("unspool report --sample-type inuse_space -o - profile.pb.gz");
    assert!(folded::count(&at_peak, "leak") < folded::count(&at_end, "leak"));
    assert!(
        !at_end.contains("spike") && !at_end.contains(" 0\n"),
        "{at_end}"
    );
    for format in ["svg", "json", "html", "pb.gz"] {
        scratch.run(&format!(
            "unspool report --sample-type inuse_space profile.pb.gz -o again.{format}"
        ));
    }
    assert_eq!(scratch.output("unspool report -n 2 again.pb.gz"), report);
}

#[test]
fn pprof_reads_the_four_sample_types_and_a_history_does_not_outlive_its_samples() {
    let scratch = recorded();
    let top = scratch.output("go tool pprof -top -sample_index=inuse_objects profile.pb.gz");
    assert_in_order(&top, &["Type: inuse_objects", "leak"]);
    scratch.run("go tool pprof -proto -ignore small -output part.pb.gz profile.pb.gz");
    let report = scratch.output("unspool report part.pb.gz");
    assert!(
        report.contains("of alloc_space") && !report.contains("peak"),
        "{report}"
    );
}

#[test]
fn diff_finds_a_leak_that_has_grown_and_takes_sampling_for_noise() {
    let scratch = recorded();
    scratch.run(
        "unspool record --heap -o same.pb.gz -- ./app 2048
         sed 's/i < 30/i < 120/' $SRC/heap/traffic.c > worse.c; $CC -g worse.c -o app
         unspool record --heap -o worse.pb.gz -- ./app 2048",
    );
    scratch.run("unspool diff --threshold 5 profile.pb.gz same.pb.gz");
    let outcome = scratch.expect(
        1,
        "unspool diff --sample-type inuse_space --threshold 50 profile.pb.gz worse.pb.gz",
    );
    assert_in_order(&outcome.stdout, &["inuse_space", "MiB", "leak"]);
}

#[test]
fn diff_takes_a_heap_with_nothing_in_use_and_knows_that_a_large_block_is_no_guess() {
    let scratch = Scratch::new(
        "echo '#include <stdlib.h>
         void *volatile kept;
         int main(int count, char **sizes) {
           free(kept = malloc(1 << 24));
           while (--count) kept = malloc(atol(sizes[count]) << 20);
         }' | $CC -xc - -o app
         unspool record --heap -o clean.pb.gz -- ./app
         unspool record --heap -o 100.pb.gz -- ./app 100
         unspool record --heap -o 120.pb.gz -- ./app 120",
    );
    for (before, after, status) in [
        ("clean", "100", 1),
        ("100", "clean", 0),
        ("clean", "clean", 0),
        ("100", "120", 1),
    ] {
        let files = format!("{before}.pb.gz {after}.pb.gz -o diff.html");
        let diff = format!("unspool diff --sample-type inuse_space --threshold 10 {files}");
        let text = scratch.expect(status, &diff).stdout;
        assert!(!text.contains("NaN") && !text.contains("inf%"), "{text}");
    }
}

#[test]
fn the_viewer_switches_measures_and_a_drag_over_the_heap_shows_who_holds_it() {
    let scratch = Scratch::new(
        "$CC $SRC/heap/probes.c -o app
         give() { printf $1; until [ $(grep -c did said) = $2 ]; do sleep 0.01; done; sleep 0.4; }
         : > said; { give k 1; give hr 3; give h 4; } | unspool record --heap -- ./app > said",
    );
    let mut page = Browser::open(scratch.read("profile.html").as_bytes());
    assert_in_order(&page.text("totals"), &["inuse_space", "800 KiB"]);
    assert_eq!(page.text("highest"), "Peak 800 KiB");
    page.eval("document.querySelector('button[value=alloc_objects]').click()");
    assert_in_order(&page.text("totals"), &["alloc_objects", "7,200"]);
    page.eval("document.querySelector('button[value=alloc_space]').click()");
    assert_in_order(&page.text("totals"), &["alloc_space", "1.17 MiB"]);
    page.eval("document.querySelector('button[value=inuse_space]').click()");
    page.settle();

    // From just after the first rise to just after the last.
    let profile = Profile::read(File::open(scratch.path("profile.pb.gz")).unwrap(), None).unwrap();
    let changes = &profile.heap_history.as_ref().unwrap().changes;
    let last_rise = changes.iter().rfind(|change| change.bytes > 0).unwrap();
    let [from, to] = [changes[0].time + 200_000, last_rise.time + 200_000].map(|time| {
        let share = time as f64 / profile.duration.as_micros() as f64;
        let point = format!("{{ const box = document.getElementById('track').getBoundingClientRect(); [box.left + box.width * {share}, box.top + 20]; }}");
        serde_json::from_value(page.eval(&point)).unwrap()
    });
    page.drag(from, to);
    assert_in_order(&page.text("totals"), &["inuse_space", "800 KiB"]);
    page.eval("document.querySelector('button[value=gained]').click()");
    assert_in_order(&page.text("totals"), &["inuse_space", "400 KiB"]);
    page.press("3");
    let rows = page.text("rows");
    assert!(rows.contains("holds") && !rows.contains("keeps"), "{rows}");
}
