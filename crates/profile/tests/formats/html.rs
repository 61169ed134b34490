//! The HTML flame graph, used in a real browser by mouse and keyboard.

use std::collections::BTreeSet;

use serde_json::json;
use unspool_profile::{Format, Profile};

use crate::browser::Browser;
use crate::fixture::{HOSTILE, bytes, from_stacks, typical};

const ROW_HEIGHT: u32 = 20;

/// A place in the graph: a share of its width, and a row counted from the root.
#[derive(Clone, Copy)]
struct Spot(f64, u32);

// In `typical`, siblings run by name and a frame's own samples come before its callees'.
const MAIN: Spot = Spot(0.5, 2);
const LIBFOO: Spot = Spot(0.2, 3);
const PARSE: Spot = Spot(0.7, 3);
const VFS_READ: Spot = Spot(0.2, 4);
const NEXT: Spot = Spot(0.7, 4);
const MARKER: Spot = Spot(0.95, 2);

fn open(profile: &Profile) -> Browser {
    Browser::open(&bytes(Format::Html, profile))
}

/// The steps of a user. Scripts reach an element by its id, as a global.
impl Browser {
    /// Scrolls a spot into view and gives its place in the window.
    fn locate(&mut self, Spot(across, row): Spot) -> [f64; 2] {
        let y = row * ROW_HEIGHT + 2;
        let point = self.eval(&format!(
            "var pane = document.querySelector('main'); pane.scrollTop = {y} - 200;
             (box => [box.left + box.width * {across}, box.top + {y} - pane.scrollTop])(graph.getBoundingClientRect())"
        ));
        self.settle();
        serde_json::from_value(point).unwrap()
    }

    fn hover(&mut self, spot: Spot) -> String {
        let point = self.locate(spot);
        self.move_to(point);
        self.text("details")
    }

    fn name_at(&mut self, spot: Spot) -> String {
        self.hover(spot);
        self.text("details-name")
    }

    fn zoom(&mut self, spot: Spot) {
        let point = self.locate(spot);
        self.click(point);
    }

    /// The canvas's red, green, blue and alpha.
    fn color(&mut self, spot: Spot) -> [u8; 4] {
        let [x, y] = self.locate(spot);
        let pixel = self.eval(&format!(
            "(box => [...graph.getContext('2d').getImageData(({x} - box.left) * devicePixelRatio,
                 ({y} - box.top) * devicePixelRatio, 1, 1).data])(graph.getBoundingClientRect())"
        ));
        serde_json::from_value(pixel).unwrap()
    }

    fn search(&mut self, pattern: &str) -> String {
        self.eval("document.activeElement.blur()");
        self.press("/");
        self.type_text(pattern);
        self.text("matched")
    }
}

#[test]
fn the_page_shows_the_totals_and_the_frame_under_the_pointer() {
    let mut page = open(&typical());
    assert_eq!(page.text("title"), "app --fast");
    assert_eq!(page.text("totals"), "Samples 100 Duration 2.50 s Lost 7 Truncated 15.00%");
    assert_eq!(page.hover(PARSE), "parse Total 60 samples (60.00%) Self 10 samples (10.00%) Kind native");
    assert_eq!(page.hover(VFS_READ), "vfs_read Total 25 samples (25.00%) Self 25 samples (25.00%) Kind kernel");
    assert_eq!(page.name_at(MARKER), "[truncated: no rule]");
    assert_eq!(page.hover(Spot(0.3, 4)), "");
}

#[test]
fn a_click_zooms_and_the_button_or_escape_resets() {
    let mut page = open(&typical());
    page.zoom(LIBFOO);
    assert_eq!(page.name_at(NEXT), "vfs_read");
    assert_eq!(page.name_at(MARKER), "main");

    let button = page.eval("(box => [box.left + 9, box.top + 9])(reset.getBoundingClientRect())");
    page.click(serde_json::from_value(button).unwrap());
    assert_eq!(page.name_at(NEXT), "<u8 as Read>::next");

    page.zoom(PARSE);
    assert_eq!(page.name_at(LIBFOO), "parse");
    page.press("Escape");
    assert_eq!(page.name_at(LIBFOO), "libfoo.so+0x1a2b");
}

#[test]
fn search_highlights_matches_and_counts_each_sample_once() {
    let mut page = open(&typical());
    let plain = page.color(PARSE);
    assert_eq!(page.search("^parse$|::next"), "Matched 75 samples (75.00%)");
    assert_eq!(page.color(PARSE), page.color(NEXT));
    assert_ne!(page.color(PARSE), page.color(MAIN));
    assert_eq!(page.search("absent"), "Matched 0 samples (0%)");
    assert_eq!(page.search("("), "Not a valid regular expression");
    assert_eq!(page.color(PARSE), plain);
}

#[test]
fn each_kind_has_a_hue_of_its_own_in_light_and_dark() {
    let mut page = open(&typical());
    let [light, dark] = ["light", "dark"].map(|scheme| {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        page.call("Emulation.setEmulatedMedia", features);
        let colors = [MAIN, NEXT, VFS_READ, MARKER].map(|spot| page.color(spot));
        assert_eq!(BTreeSet::from(colors.map(|[r, g, b, _]| [r > g, g > b, r > b])).len(), 4, "{scheme}");
        colors[0]
    });
    assert!(dark[0] < light[0]);
}

#[test]
fn the_canvas_follows_the_window_and_its_pixel_ratio() {
    let mut page = open(&typical());
    page.resize(640, 480, 2);
    assert_eq!(page.eval("graph.clientWidth < 640 && graph.width === 2 * graph.clientWidth"), true);
    assert_eq!(page.name_at(MARKER), "[truncated: no rule]");
    assert_eq!(page.color(MARKER)[3], 255);
}

#[test]
fn markup_in_a_name_is_text() {
    let mut page = open(&Profile { title: HOSTILE.into(), ..from_stacks(&[(&[HOSTILE, HOSTILE], 1)]) });
    assert_eq!(page.text("title"), HOSTILE);
    assert_eq!(page.name_at(Spot(0.5, 2)), HOSTILE);
    assert_eq!(page.search("onerror"), "Matched 1 sample (100%)");
    assert_eq!(page.eval("[document.images.length, document.scripts.length]"), json!([0, 2]));
}

#[test]
fn the_leaf_of_a_very_deep_stack_can_be_reached() {
    let names: Vec<_> = (0..=1200).map(|depth| format!("f{depth}")).collect();
    let mut page = open(&from_stacks(&[(&names, 1)]));
    page.resize(1000, 600, 3);
    let leaf = Spot(0.5, 1201);
    assert_eq!(page.color(leaf)[3], 255);
    page.zoom(leaf);
    assert_eq!(page.name_at(leaf), "f1200");
    assert_eq!(page.eval("graph.height <= 600 * 3"), true);
}

#[test]
fn one_of_200_000_stacks_can_be_found_and_zoomed_to() {
    let names: Vec<_> =
        (0..200_000).map(|n| ["t".into(), format!("group{:03}", n / 500), format!("leaf{n:06}")]).collect();
    let mut page = open(&from_stacks(&names.iter().map(|names| (&names[..], 1)).collect::<Vec<_>>()));
    assert_eq!(page.search("leaf123456"), "Matched 1 sample (<0.01%)");
    page.zoom(Spot(0.5, 2));
    let group = page.name_at(Spot(0.1, 2));
    assert!(group == "group199" || group == "group200", "{group}");
    assert!(page.hover(Spot(0.5, 3)).contains("Self 1 sample"));
}

#[test]
fn an_empty_profile_is_a_page_that_says_so() {
    let mut page = open(&Profile::default());
    assert_eq!(page.text("empty"), "No samples were recorded.");
    assert_eq!(page.search("f"), "Matched 0 samples (0%)");
    assert_eq!(page.hover(Spot(0.5, 0)), "");
}
