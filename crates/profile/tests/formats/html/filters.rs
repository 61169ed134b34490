//! Processes, threads, waits and ranges of time.

use unspool_profile::{Format, Moment, Profile, Sample};

use super::profiles::wall;
use super::user::{Spot, open};
use crate::fixture::{bytes, typical};

#[test]
fn filters_select_processes_threads_and_waits() {
    let mut page = open(&wall());
    assert_eq!(page.list("totals")[0], "wall 1.20 s");
    // The wait in the kernel and the C library is `main`'s, but the graph has it where it was.
    assert_eq!(page.list("hottest")[0], "main 58.33% 700 ms");
    assert_eq!(page.list("lines")[0], "app.rs:3 main 58.33% 700 ms");
    assert_eq!(
        page.hover(Spot(0.2, 4)),
        "vfs_read Total 700 ms (58.33%) Self 700 ms (58.33%) Kind kernel"
    );
    assert!(
        page.text("cuts")
            .ends_with("200 ms The wait's length is known, but no stack was taken.")
    );

    page.click_on("#activity-waiting");
    assert_eq!(page.list("totals")[0], "wall 900 ms of 1.20 s");
    page.choose("process", "ArrowDown ArrowDown");
    assert_eq!(page.list("thread"), ["All threads", "worker 42 (16.67%)"]);
    assert_eq!(
        page.hover(Spot(0.1, 1)),
        "worker Total 200 ms (100%) Self 0 s (0%) Kind thread"
    );
    page.press("w w");
    assert_eq!(page.text("empty"), "No samples are in this selection.");

    page.show(&typical(), "");
    assert_eq!(
        ["timeline", "activity", "process", "widths"].map(|id| page.text(id)),
        [""; 4]
    );
    page.choose("thread", "ArrowDown ArrowDown");
    assert_eq!(page.list("hottest"), ["parse 100% 15"]);
}

#[test]
fn a_range_takes_its_overlap_with_what_lasts() {
    let mut page = open(&wall());
    let [from, to] = [0.1, 0.5].map(|across| page.point_in("#track", across));
    let [running, waiting] = [from, to].map(|[x, y]| page.pixel("chart", [x, y + 20.0]));
    assert!(
        running[0] > running[2] && waiting[0] < waiting[2],
        "{running:?} {waiting:?}"
    );

    page.drag(to, from);
    assert_eq!(page.text("range-text"), "0.1 s to 0.5 s (400 ms)");
    assert_eq!(page.list("totals")[0], "wall 500 ms of 1.20 s");
    assert_eq!(page.list("hottest")[0], "main 60.00% 300 ms");
    page.click(from);
    assert_eq!(page.list("totals")[0], "wall 1.20 s");

    page.press("r ArrowRight ArrowRight Shift+ArrowRight");
    assert_eq!(page.text("range-text"), "0.02 s to 0.14 s (120 ms)");
    assert_eq!(page.list("hottest"), ["<u8 as Read>::next 100% 120 ms"]);
    page.press("Escape");
    assert_eq!(page.list("totals")[0], "wall 1.20 s");

    // Slices are 500 µs long, and this wait is from 300 to 1,999 µs.
    let samples = vec![Sample {
        values: [1699].into(),
        ..wall().samples[2]
    }];
    let short = Profile {
        samples,
        timeline: vec![Moment {
            time: 300,
            sample: 0,
            count: 1699,
        }],
        ..wall()
    };
    for (range, expected) in [
        ("#to=1", "200 µs"),
        ("#from=1&to=3", "1.00 ms"),
        ("#from=3", "499 µs"),
    ] {
        page.show(&short, range);
        assert_eq!(page.list("hottest"), [format!("main 100% {expected}")]);
    }

    // Two million samples in 2 s, by turns of each stack.
    let mut busy = typical();
    for sample in &mut busy.samples {
        sample.values[0] = 500_000;
    }
    busy.timeline = (0..2_000_000)
        .map(|time| Moment {
            time,
            sample: time as u32 % 4,
            count: 1,
        })
        .collect();
    let html = bytes(Format::Html, &busy);
    assert!(html.len() < 200_000, "{}", html.len());
    page.load(&html, "#from=250");
    assert_eq!(page.text("range-text"), "0.5 s to 2.5 s (2.00 s)");
    assert_eq!(page.list("totals")[0], "Samples 1,500,000 of 2,000,000");
}
