//! The flame graph and its inverse.

use std::collections::BTreeSet;

use serde_json::json;
use unspool_profile::{Code, Language};

use super::user::{LIBFOO, MAIN, MARKER, NEXT, PARSE, Spot, VFS_READ, open};
use crate::fixture::{from_stacks, typical};

#[test]
fn the_pointer_describes_frames_and_zooms_in_either_direction() {
    let mut page = open(&typical());
    assert_eq!(page.text("title"), "app --fast");
    assert_eq!(
        page.text("totals"),
        "Samples 100 CPU time 100 ms Duration 2.50 s Lost samples 7 Cut 15.00%"
    );
    assert_eq!(
        page.hover(PARSE),
        "parse Total 60 samples (60.00%), 60.0 ms CPU Self 10 samples (10.00%), 10.0 ms CPU Kind native"
    );
    assert_eq!(page.name_at(MARKER), "[truncated: no rule]");
    assert_eq!(page.hover(Spot(0.8, 4)), "");

    page.zoom(LIBFOO);
    assert_eq!(page.name_at(NEXT), "vfs_read");
    assert_eq!(page.name_at(MARKER), "main");
    page.click_on("#reset");
    assert_eq!(page.name_at(NEXT), "<u8 as Read>::next");

    // Leaves run by cost: `next` has 50, and `parse` and `vfs_read` 25 each.
    page.click_on("#view-inverted");
    assert_eq!(
        page.hover(Spot(0.6, 1)),
        "parse Total 25 samples (25.00%), 25.0 ms CPU Kind native"
    );
    page.zoom(Spot(0.6, 1));
    assert_eq!(page.name_at(Spot(0.55, 2)), "[truncated: no rule]");
    assert_eq!(page.name_at(Spot(0.65, 3)), "app");
}

#[test]
fn the_keyboard_moves_zooms_and_searches() {
    let mut page = open(&typical());
    page.press("ArrowDown ArrowDown ArrowDown");
    assert_eq!(
        [page.text("details-name"), page.text("selection-name")],
        ["parse", "parse"]
    );
    page.press("ArrowLeft Enter");
    assert_eq!(page.name_at(PARSE), "libfoo.so+0x1a2b");
    page.press("Backspace");
    assert_eq!(page.name_at(MARKER), "main");
    page.press("Escape");
    assert_eq!(page.name_at(MARKER), "[truncated: no rule]");

    let plain = page.color(PARSE);
    assert_eq!(
        page.search("^parse$|read>::next"),
        "Matched 75 samples (75.00%)"
    );
    assert_eq!(page.color(PARSE), page.color(NEXT));
    assert_ne!(page.color(PARSE), page.color(MAIN));
    assert_eq!(page.search("Parse"), "Matched 0 samples (0%)");
    assert_eq!(page.search("("), "Not a valid regular expression");
    assert_eq!(page.color(PARSE), plain);

    page.press("?");
    assert!(page.text("help").contains("Zoom out by one frame"));
    page.press("Escape");
    assert_eq!(page.text("help"), "");
}

#[test]
fn each_kind_has_a_hue_of_its_own_in_light_and_dark() {
    let mut page = open(&typical());
    let [light, dark] = ["light", "dark"].map(|scheme| {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        page.call("Emulation.setEmulatedMedia", features);
        let colors = [MAIN, NEXT, VFS_READ, MARKER].map(|spot| page.color(spot));
        assert_eq!(
            BTreeSet::from(colors.map(|[r, g, b, _]| [r > g, g > b, r > b])).len(),
            4,
            "{scheme}"
        );
        colors[0]
    });
    assert!(dark[0] < light[0]);
    page.press("t");
    assert_eq!(page.color(MAIN), light);

    let colors = [
        (Code::NATIVE, "Native"),
        (Code::jit(Language::Unknown), "JIT"),
        (Code::interpreted(Language::Python), "Interpreted"),
    ]
    .map(|(code, kind)| {
        let mut profile = typical();
        profile.frames[3].code = code;
        page.show(&profile, "");
        assert!(page.text("legend").contains(kind));
        page.color(LIBFOO)
    });
    assert_eq!(BTreeSet::from(colors).len(), 3);
}

#[test]
fn the_leaf_of_a_very_deep_stack_can_be_reached_in_a_small_dense_window() {
    let names: Vec<_> = (0..=1200).map(|depth| format!("f{depth}")).collect();
    let mut page = open(&from_stacks(&[(&names, 1)]));
    page.resize(400, 500, 2);
    let leaf = Spot(0.5, 1201);
    assert_eq!(page.color(leaf)[3], 255);
    page.zoom(leaf);
    assert_eq!(page.name_at(leaf), "f1200");
    assert_eq!(
        page.eval("graph.width === 2 * graph.clientWidth && graph.height <= 2 * 500"),
        true
    );
    assert_eq!(
        page.eval("[document.body.scrollWidth, document.body.scrollHeight]"),
        json!([400, 500])
    );
}
