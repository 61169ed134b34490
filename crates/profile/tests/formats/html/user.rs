//! The steps of a user. Scripts reach an element by its id, as a global.

use unspool_profile::{Format, Profile};

use crate::browser::Browser;
use crate::fixture::bytes;

const ROW_HEIGHT: u32 = 20;

/// A place in the graph: a share of its width, and a row counted from the root.
#[derive(Clone, Copy)]
pub(super) struct Spot(pub(super) f64, pub(super) u32);

// In `typical`, siblings run by name and a frame's own samples come after its callees'.
pub(super) const MAIN: Spot = Spot(0.5, 2);
pub(super) const LIBFOO: Spot = Spot(0.2, 3);
pub(super) const PARSE: Spot = Spot(0.7, 3);
pub(super) const VFS_READ: Spot = Spot(0.2, 4);
pub(super) const NEXT: Spot = Spot(0.7, 4);
pub(super) const MARKER: Spot = Spot(0.95, 2);

pub(super) fn open(profile: &Profile) -> Browser {
    Browser::open(&bytes(Format::Html, profile))
}

impl Browser {
    pub(super) fn show(&mut self, profile: &Profile, fragment: &str) {
        self.load(&bytes(Format::Html, profile), fragment);
    }

    /// Scrolls a spot into view and gives its place in the window.
    fn locate(&mut self, Spot(across, row): Spot) -> [f64; 2] {
        let y = row * ROW_HEIGHT + 3;
        let point = self.eval(&format!(
            "var pane = document.getElementById('viewport'); pane.scrollTop = {y} - 150;
             (box => [box.left + box.width * {across}, box.top + {y} - pane.scrollTop])(graph.getBoundingClientRect())"
        ));
        self.settle();
        serde_json::from_value(point).unwrap()
    }

    /// The point at a share of an element's width, halfway down.
    pub(super) fn point_in(&mut self, selector: &str, across: f64) -> [f64; 2] {
        let point = self.eval(&format!(
            "(box => [box.left + box.width * {across}, box.top + box.height / 2])
                 (document.querySelector('{selector}').getBoundingClientRect())"
        ));
        serde_json::from_value(point).unwrap()
    }

    pub(super) fn click_on(&mut self, selector: &str) {
        let point = self.point_in(selector, 0.5);
        self.click(point);
    }

    pub(super) fn hover(&mut self, spot: Spot) -> String {
        let point = self.locate(spot);
        self.move_to(point);
        self.text("details")
    }

    pub(super) fn name_at(&mut self, spot: Spot) -> String {
        self.hover(spot);
        self.text("details-name")
    }

    pub(super) fn zoom(&mut self, spot: Spot) {
        let point = self.locate(spot);
        self.click(point);
    }

    /// The graph's red, green, blue and alpha.
    pub(super) fn color(&mut self, spot: Spot) -> [u8; 4] {
        let point = self.locate(spot);
        self.pixel("graph", point)
    }

    pub(super) fn pixel(&mut self, canvas: &str, [x, y]: [f64; 2]) -> [u8; 4] {
        let pixel = self.eval(&format!(
            "(box => [...{canvas}.getContext('2d').getImageData(({x} - box.left) * devicePixelRatio,
                 ({y} - box.top) * devicePixelRatio, 1, 1).data])({canvas}.getBoundingClientRect())"
        ));
        serde_json::from_value(pixel).unwrap()
    }

    pub(super) fn search(&mut self, pattern: &str) -> String {
        self.press("/");
        self.type_text(pattern);
        self.press("Enter");
        self.text("matched")
    }

    /// Picks from a menu with the arrow keys.
    pub(super) fn choose(&mut self, menu: &str, keys: &str) {
        self.eval(&format!("document.getElementById('{menu}').focus()"));
        self.press(keys);
        self.eval("document.activeElement.blur()");
    }

    /// What a user can read in each child of an element.
    pub(super) fn list(&mut self, id: &str) -> Vec<String> {
        let script = format!(
            "[...document.getElementById('{id}').children].map(e => e.innerText.replace(/\\s+/g, ' '))"
        );
        serde_json::from_value(self.eval(&script)).unwrap()
    }

    pub(super) fn go_back(&mut self) {
        self.eval("new Promise(done => { addEventListener('hashchange', () => done()); history.back(); })");
    }
}
