//! The server's own page, in Chromium.

use serde_json::json;

use super::server::Server;
use super::store::{HOSTILE, write_last_hundred_seconds};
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
