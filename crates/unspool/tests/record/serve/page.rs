//! The server's own page, in Chromium.

use std::time::UNIX_EPOCH;

use serde_json::json;

use super::server::Server;
use super::store::{HOSTILE, write_hundred_seconds, write_last_hundred_seconds};
use crate::browser::Browser;
use crate::harness::Scratch;

/// Waits until the profile below the chart shows `text`.
fn await_view(page: &mut Browser, text: &str) {
    let body = "document.getElementById('view').contentDocument.body";
    page.eval(&format!(
        "new Promise(done => setInterval(() => {body}?.innerText.includes('{text}') && done(), 20))"
    ));
}

/// The point of the chart that lies `share` of the way along its time axis.
fn point_in_chart(page: &mut Browser, share: f64) -> [f64; 2] {
    let point = page.eval(&format!(
        "{{
            const box = document.getElementById('chart').getBoundingClientRect();
            const margin = 68;
            [box.left + margin + (box.width - margin) * {share}, box.top + 50];
        }}"
    ));
    serde_json::from_value(point).unwrap()
}

fn drag_in_chart(page: &mut Browser, from: f64, to: f64) {
    let from = point_in_chart(page, from);
    let to = point_in_chart(page, to);
    page.drag(from, to);
}

#[test]
fn a_range_that_is_dragged_out_is_shown_and_can_be_compared_with_another() {
    let scratch = Scratch::new("");
    let start = write_last_hundred_seconds(&scratch);
    let server = Server::start(&scratch, "--data data");
    let mut page = Browser::open(b"");
    let end = start + 100;
    page.visit(&format!("{}/?since=@{start}&until=@{end}", server.url));
    await_view(&mut page, "240");
    assert_eq!(page.text("legend"), format!("/opt/web 0.20 {HOSTILE} 0.04"));

    drag_in_chart(&mut page, 0.05, 0.45);
    await_view(&mut page, "70");
    page.eval(
        "document.getElementById('pin').click(); document.querySelector('#legend button').click()",
    );
    drag_in_chart(&mut page, 0.55, 0.95);
    await_view(&mut page, "150");

    let filters = page.text("filters");
    assert!(filters.starts_with("executable=/opt/web × Baseline"));
    let shown = page.eval("document.getElementById('view').contentWindow.location.pathname");
    assert_eq!(shown, json!("/diff.html"));
    assert_eq!(page.eval("document.images.length"), json!(0));
}

/// The percentage of the time axis that the bars span.
fn filled_percent(page: &mut Browser) -> u64 {
    let width = |tag| format!("document.querySelector('#chart {tag}').getBBox().width");
    let (bars, axis) = (width("path"), width("line"));
    let percent = page.eval(&format!("Math.round(100 * {bars} / {axis})"));
    percent.as_u64().unwrap()
}

#[test]
fn the_page_opens_on_the_time_that_has_data_unless_its_address_has_a_range() {
    let scratch = Scratch::new("");
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let last_week = now - now % 10 - 7 * 86_400;
    write_hundred_seconds(&scratch, last_week);
    let server = Server::start(&scratch, "--data data");
    let mut page = Browser::open(b"");
    page.visit(&server.url);
    await_view(&mut page, "Samples");
    assert_eq!(page.text("message"), "");
    assert_eq!(filled_percent(&mut page), 100);

    // A filter leaves the choice of times to the page.
    page.eval("document.getElementById('where').focus()");
    page.type_text("thread=web");
    page.press("Enter");
    await_view(&mut page, "Samples 200");
    assert_eq!(page.eval("location.search"), "?where=thread%3Dweb");

    // The agent has come back.
    write_last_hundred_seconds(&scratch);
    page.visit(&server.url);
    await_view(&mut page, "Samples 240");
    assert_eq!(filled_percent(&mut page), 100);

    let (since, until) = (last_week - 300, last_week + 100);
    page.visit(&format!("{}/?since=@{since}&until=@{until}", server.url));
    await_view(&mut page, "Samples 240");
    assert_eq!(filled_percent(&mut page), 25);
}
