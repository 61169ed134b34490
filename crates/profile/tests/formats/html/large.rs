//! 200,000 distinct stacks.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::json;
use unspool_profile::Format;

use super::profiles::{LARGE_STACKS, large};
use super::user::{Spot, open};
use crate::browser::Browser;
use crate::fixture::{bytes, labels};

#[test]
fn one_of_200_000_stacks_can_be_found_and_zoomed_to() {
    let profile = large(1);
    assert_eq!(
        profile.stacks.iter().collect::<HashSet<_>>().len(),
        LARGE_STACKS as usize
    );
    let mut page = open(&profile);
    page.press("3 End");
    assert!(page.list("rows").len() < 40);
    assert_eq!(page.search("needle"), "Matched 1 sample (<0.01%)");
    page.press("ArrowDown Enter");
    let depth = profile.stacks[123_456].frames.len() as u32;
    assert_eq!(
        page.hover(Spot(0.5, depth + 1)),
        "needle Total 1 sample (<0.01%) Self 1 sample (<0.01%) Kind native"
    );
}

/// Prints the figures in `docs/viewer.md`: the median time until the frame after each step has been
/// drawn.
#[test]
#[ignore = "a measurement"]
fn speed() {
    const ROUNDS: usize = 5;
    const STEPS: [(&str, &str); 9] = [
        ("zoom", "zoom=0"),
        ("select a function", "fn=8"),
        ("search", "search=module1"),
        ("filter by thread", "thread=1"),
        (
            "filter by label",
            "where.trace_id=00000000000000000000000000000007",
        ),
        ("group by label", "group=trace_id"),
        ("select a range", "from=10"),
        ("invert", "view=inverted"),
        ("table", "view=table"),
    ];
    let mut profile = large(5);
    for (index, sample) in profile.samples.iter_mut().enumerate() {
        let own = labels(&[("trace_id", &format!("{:032}", index / 2))]);
        sample.labels = profile.label_sets.intern(own);
    }
    let html = bytes(Format::Html, &profile);
    let mut page = Browser::open(b"");
    page.call("Performance.enable", json!({}));
    let mut times = vec![Vec::new(); STEPS.len() + 1];
    for _ in 0..ROUNDS {
        page.load(&html, "");
        let since_navigation =
            Duration::from_secs_f64(page.eval("performance.now() / 1000").as_f64().unwrap());
        times[0].push([since_navigation, cpu_time(&mut page)]);
        assert_eq!(page.list("totals")[0], "Samples 1,000,000");
        for (times, (_, fragment)) in times[1..].iter_mut().zip(STEPS) {
            let step = format!(
                "new Promise(done => {{
                     addEventListener('hashchange', () => requestAnimationFrame(() => setTimeout(done)));
                     location.hash = '{fragment}';
                 }})"
            );
            let cpu_start = cpu_time(&mut page);
            let start = Instant::now();
            page.eval(&step);
            times.push([start.elapsed(), cpu_time(&mut page) - cpu_start]);
            page.go_back();
            page.settle();
        }
    }
    println!("{:.1} MB", html.len() as f64 / 1e6);
    for (name, times) in ["open"]
        .into_iter()
        .chain(STEPS.map(|(name, _)| name))
        .zip(&mut times)
    {
        let [elapsed, cpu] = [0, 1].map(|clock| {
            times.sort_unstable_by_key(|time| time[clock]);
            times[ROUNDS / 2][clock].as_millis()
        });
        println!("{name}: {elapsed} ms elapsed, {cpu} ms of CPU");
    }
}

/// What the main thread has used since the page began to load.
fn cpu_time(page: &mut Browser) -> Duration {
    let reply = page.call("Performance.getMetrics", json!({}));
    let metric = reply["metrics"]
        .as_array()
        .unwrap()
        .iter()
        .find(|metric| metric["name"] == "ThreadTime");
    Duration::from_secs_f64(metric.unwrap()["value"].as_f64().unwrap())
}
