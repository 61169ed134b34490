//! The page as a whole: its address, and odd profiles.

use serde_json::json;
use unspool_profile::{Format, Measure, Profile};

use super::profiles::wall;
use super::user::{LIBFOO, MARKER, PARSE, Spot, open};
use crate::browser::Browser;
use crate::fixture::{HOSTILE, from_stacks, text, typical};

#[test]
fn the_address_keeps_the_view_and_back_undoes_a_step() {
    let mut page = open(&typical());
    page.zoom(LIBFOO);
    page.press("/");
    page.type_text("v");
    page.type_text("fs|&=#");
    page.press("Enter t");
    let fragment = page.eval("location.hash");
    let seen = page.eval("graph.toDataURL()");
    page.go_back();
    page.go_back();
    assert_eq!(
        [page.text("matched"), page.name_at(PARSE)],
        ["", "libfoo.so+0x1a2b"]
    );
    page.go_back();
    assert_eq!(page.name_at(PARSE), "parse");

    page.show(&typical(), fragment.as_str().unwrap());
    assert_eq!(page.eval("graph.toDataURL()"), seen);
    assert_eq!(page.text("matched"), "Matched 25 samples (25.00%)");
    assert_eq!(page.text("selection-name"), "libfoo.so+0x1a2b");

    let garbage = "#view=__proto__&zoom=99..&fn=0&pid=-1&thread=9&from=1e9&to=0&widths=before&sort=x&theme=%&%ff=&&";
    page.show(&wall(), garbage);
    assert_eq!(page.list("totals")[0], "wall 1.20 s");
    assert_eq!(page.name_at(MARKER), "[truncated: wait not sampled]");
    page.press("3");
    assert!(page.list("rows")[0].starts_with("main"));
}

#[test]
fn markup_in_any_text_is_text() {
    // Lists would shorten a function's name as long as the whole.
    let function = &HOSTILE[..55];
    let mut profile = from_stacks(&[(&[HOSTILE, function], 1), (&["~", function], 1)]);
    profile.title = HOSTILE.into();
    profile.measures = vec![Measure::events(HOSTILE)];
    profile.stacks[1].truncated = Some(HOSTILE.into());
    (
        profile.frames[0].lines[0].file,
        profile.frames[0].lines[0].line,
    ) = (Some(HOSTILE.into()), Some(1));
    profile.sources.insert((HOSTILE.into(), 1), HOSTILE.into());

    let mut page = open(&profile);
    assert_eq!(page.name_at(Spot(0.2, 2)), function);
    page.press("3");
    for id in ["title", "totals", "thread", "lines", "cuts", "headings"] {
        assert!(page.text(id).contains(HOSTILE), "{id}");
    }
    for id in ["hottest", "rows"] {
        assert!(page.text(id).contains(function), "{id}");
    }
    page.press("ArrowDown");
    assert_eq!(page.text("selection-name"), function);
    assert_eq!(
        page.search("onerror"),
        format!("Matched 2 {HOSTILE} (100%)")
    );
    assert_eq!(
        page.eval("[document.images.length, document.scripts.length]"),
        json!([0, 2])
    );
}

#[test]
fn an_empty_profile_is_a_page_that_says_so() {
    let mut page = open(&Profile::default());
    assert_eq!(page.search("f"), "Matched 0 samples (0%)");
    assert_eq!(page.hover(Spot(0.5, 0)), "");
    page.press("ArrowDown Enter 2 Backspace 3 End Enter r w b");
    assert_eq!(page.text("empty"), "No samples were recorded.");
}

#[test]
fn the_page_works_in_a_frame() {
    let inner = text(Format::Html, &wall())
        .replace('&', "&amp;")
        .replace('"', "&quot;");
    let outer = format!(
        r#"<meta charset="utf-8"><iframe width="900" height="500" srcdoc="{inner}"></iframe>"#
    );
    let mut page = Browser::open(outer.as_bytes());
    page.click([200.0, 400.0]);
    page.press("3 ArrowDown");
    assert_eq!(
        page.eval("frames[0].document.getElementById('selection-name').innerText"),
        "main"
    );
}
