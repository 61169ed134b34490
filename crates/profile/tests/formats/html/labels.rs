//! Filtering and grouping by labels.

use serde_json::json;
use unspool_profile::{Comparison, Format, Labels, Normalization, Profile, Sample};

use super::profiles::wall;
use super::user::{Spot, open};
use crate::browser::Browser;
use crate::fixture::{HOSTILE, bytes, labels, typical};

/// [`wall`], with labels:
///
/// ```text
/// unit=app.service   next      200 ms  route=/cart
/// unit=app.service   vfs_read  700 ms  route=/pay   state=waiting
/// unit=app.service   parse     100 ms  route=/cart  state=waiting wait=runnable
/// unit=jobs.service  no stack  200 ms               state=waiting
/// ```
fn requests() -> Profile {
    let mut profile = wall();
    profile.thread_labels = vec![
        labels(&[("unit", "app.service")]),
        labels(&[("unit", "jobs.service")]),
    ];
    for (sample, own) in [
        (0, labels(&[("route", "/cart")])),
        (
            1,
            labels(&[
                ("route", "/cart"),
                ("state", "waiting"),
                ("wait", "runnable"),
            ]),
        ),
        (2, labels(&[("route", "/pay"), ("state", "waiting")])),
    ] {
        profile.samples[sample].labels = profile.label_sets.intern(own);
    }
    profile
}

/// One sample in `parse` for each of so many values of `trace_id`, but 5,000 for the value `7`.
fn traces(count: u32) -> Profile {
    let mut profile = typical();
    let in_parse = profile.samples[1].clone();
    profile.samples.clear();
    for number in 0..count {
        let own = Labels::from([("trace_id".into(), format!("{number:032}"))]);
        profile.samples.push(Sample {
            labels: profile.label_sets.intern(own),
            values: [if number == 7 { 5000 } else { 1 }].into(),
            ..in_parse
        });
    }
    profile
}

/// Opens the dialog, and goes down its menu of labels by so many steps.
fn open_picker(page: &mut Browser, steps: usize) {
    page.press(&format!("f Shift+Tab {}Tab", "ArrowDown ".repeat(steps)));
}

#[test]
fn a_label_groups_the_graphs_and_the_side_panel() {
    let mut page = open(&requests());
    assert_eq!(
        page.text("group"),
        "No grouping By pid By route By state By thread By tid By unit By wait"
    );
    page.choose("group", "ArrowDown ArrowDown");
    assert_eq!(page.eval("location.hash"), "#group=route");
    assert_eq!(
        page.hover(Spot(0.7, 1)),
        "route=/cart Total 300 ms (25.00%) Self 0 s (0%) Kind label"
    );
    assert_eq!(
        [Spot(0.3, 1), Spot(0.9, 1), Spot(0.9, 2), Spot(0.3, 5)].map(|spot| page.name_at(spot)),
        ["route=/pay", "[no route]", "worker", "vfs_read"]
    );
    assert_eq!(page.search("parse"), "Matched 300 ms (25.00%)");

    page.zoom(Spot(0.7, 4));
    assert_eq!(page.list("values"), ["/cart 25.00% 300 ms"]);
    page.press("Escape 2");
    assert_eq!(
        [Spot(0.3, 1), Spot(0.3, 2)].map(|spot| page.name_at(spot)),
        ["route=/pay", "vfs_read"]
    );

    // From 100 to 500 ms.
    page.show(&requests(), "#group=unit&from=200&to=1000");
    assert_eq!(
        page.list("values"),
        ["app.service 80.00% 400 ms", "jobs.service 20.00% 100 ms"]
    );
    page.click_on("#values > :last-child");
    assert_eq!(page.list("totals")[0], "wall 100 ms of 1.20 s");

    page.show(&requests(), "#group=pid");
    assert_eq!(page.name_at(Spot(0.9, 1)), "pid=42 (worker)");
}

#[test]
fn labels_filter_together_and_stay_in_the_address() {
    let mut page = open(&requests());
    open_picker(&mut page, 1);
    assert_eq!(
        page.list("picker-values"),
        [
            "/pay 58.33% 700 ms",
            "/cart 25.00% 300 ms",
            "[no route] 16.67% 200 ms"
        ]
    );
    page.type_text("CAR");
    page.press("Enter");
    assert_eq!(page.list("totals")[0], "wall 300 ms of 1.20 s");
    open_picker(&mut page, 1);
    page.press("ArrowDown ArrowDown Enter 3");
    assert_eq!(page.list("filters"), ["route=/cart ×", "state=waiting ×"]);
    assert_eq!(page.list("rows")[0], "parse 100% 100 ms 100% 100 ms");

    let fragment = page.eval("location.hash");
    page.show(&requests(), fragment.as_str().unwrap());
    assert_eq!(page.list("totals")[0], "wall 100 ms of 1.20 s");
    page.click_on("#filters > :last-child");
    assert_eq!(page.list("totals")[0], "wall 300 ms of 1.20 s");

    for (fragment, total) in [
        ("#where.route=", "wall 200 ms of 1.20 s"),
        ("#where.route=/absent", "wall 0 s of 1.20 s"),
        ("#where.absent=1", "wall 0 s of 1.20 s"),
        ("#where.absent=&group=__proto__", "wall 1.20 s"),
        ("#where.thread=app&from=1000", "wall 500 ms of 1.20 s"),
        ("#activity=running", "wall 200 ms of 1.20 s"),
    ] {
        page.show(&requests(), fragment);
        assert_eq!(page.list("totals")[0], total, "{fragment}");
    }
    assert_eq!(page.text("activity"), "All Running Runnable Waiting");
    page.press("w");
    assert_eq!(page.list("hottest"), ["parse 100% 100 ms"]);
    let [x, y] = page.point_in("#track", 0.95);
    let [red, green, blue, _] = page.pixel("chart", [x, y + 20.0]);
    assert!(red > blue && blue > green, "{red} {green} {blue}");
    page.press("w");
    assert_eq!(page.list("totals")[0], "wall 900 ms of 1.20 s");

    let mut hostile = typical();
    let own = labels(&[(HOSTILE, &format!("{HOSTILE}\n"))]);
    hostile.samples[0].labels = hostile.label_sets.intern(own);
    page.show(&hostile, "");
    page.choose("group", "ArrowDown");
    page.press("f");
    let value = format!("{HOSTILE}\\n");
    assert!(page.text("picker-values").contains(&value));
    page.type_text(&value);
    page.press("Enter");
    let fragment = page.eval("location.hash");
    page.show(&hostile, fragment.as_str().unwrap());
    assert_eq!(page.text("filters"), format!("{HOSTILE}={value} ×"));
    assert_eq!(page.name_at(Spot(0.9, 1)), format!("{HOSTILE}={value}"));
    assert_eq!(page.list("values"), [format!("{value} 100% 50")]);
    assert_eq!(
        page.eval("[document.images.length, document.scripts.length]"),
        json!([0, 2])
    );
}

#[test]
fn of_100_000_values_the_heaviest_are_listed_and_any_can_be_typed() {
    let html = bytes(Format::Html, &traces(100_000));
    // A value has 32 characters.
    assert!(html.len() < 100_000 * 64, "{}", html.len());
    let mut page = Browser::open(b"");
    page.load(&html, "#group=trace_id");
    assert_eq!(page.name_at(Spot(0.02, 1)), format!("trace_id={:032}", 7));
    assert_eq!(
        [Spot(0.5, 1), Spot(0.5, 4)].map(|spot| page.name_at(spot)),
        ["[99,900 other values of trace_id]", "parse"]
    );

    page.press("f");
    let listed = page.list("picker-values");
    assert_eq!(listed.len(), 100);
    assert_eq!(listed[0], format!("{:032} 4.76% 5,000", 7));
    assert_eq!(page.text("picker-note"), "99,900 more. Type to find one.");
    page.type_text("98765");
    page.press("Enter");
    assert_eq!(page.list("totals")[0], "Samples 1 of 104,999");
    assert_eq!(
        page.name_at(Spot(0.5, 1)),
        format!("trace_id={:032}", 98_765)
    );
}

#[test]
fn a_comparison_has_the_labels_of_which_both_sides_have_a_value() {
    let side = |counts: [u64; 4], trace: &str| {
        let mut profile = typical();
        let routes = ["/cart", "/pay", "/pay", ""];
        for (index, sample) in profile.samples.iter_mut().enumerate() {
            let own = labels(&[("route", routes[index]), ("trace_id", trace)]);
            sample.labels = profile.label_sets.intern(own);
            sample.values[0] = counts[index];
        }
        profile
    };
    let before = side([500, 100, 200, 50], "a");
    let after = side([500, 700, 200, 50], "b");
    let comparison = Comparison::new(&before, &after, Normalization::None).unwrap();
    let mut page = open(&comparison.profile);
    assert_eq!(page.text("group"), "No grouping By route By thread");
    page.choose("group", "ArrowDown");
    assert_eq!(
        page.list("values"),
        ["/pay 300 900 +600", "[no route] 50 50 0", "/cart 500 500 0"]
    );
    assert_eq!(
        [Spot(0.3, 1), Spot(0.3, 2)].map(|spot| page.name_at(spot)),
        ["route=/pay", "main"]
    );
    page.show(&comparison.profile, "#where.thread=worker");
    assert!(
        page.text("totals")
            .starts_with("Before 50 samples After 50 samples")
    );
}
