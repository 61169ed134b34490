//! SVG, as an XML parser reads it.

use std::collections::BTreeSet;

use roxmltree::{Document, ParsingOptions};
use unspool_profile::{Format, Profile};

use crate::fixture::{HOSTILE, from_stacks, text, typical, wall};

fn parse(svg: &str) -> Document<'_> {
    let document = Document::parse_with_options(
        svg,
        ParsingOptions {
            allow_dtd: true,
            ..Default::default()
        },
    )
    .unwrap();
    assert!(
        document
            .root_element()
            .has_tag_name(("http://www.w3.org/2000/svg", "svg"))
    );
    document
}

/// Each box's tooltip and fill, sorted.
fn boxes(profile: &Profile) -> Vec<(String, String)> {
    let svg = text(Format::Svg, profile);
    let document = parse(&svg);
    let titles = document
        .descendants()
        .filter(|node| node.has_tag_name("title"));
    let mut boxes: Vec<(String, String)> = titles
        .map(|title| {
            (
                title.text().unwrap().into(),
                title
                    .next_sibling_element()
                    .unwrap()
                    .attribute("fill")
                    .unwrap()
                    .into(),
            )
        })
        .collect();
    boxes.sort();
    boxes
}

fn titles(profile: &Profile) -> Vec<String> {
    boxes(profile).into_iter().map(|(title, _)| title).collect()
}

#[test]
fn every_frame_has_a_box_with_its_share() {
    assert_eq!(
        titles(&typical()),
        [
            "<u8 as Read>::next (50 samples, 50.00%)",
            "[truncated: no rule] (15 samples, 15.00%)",
            "all (100 samples, 100%)",
            "app (85 samples, 85.00%)",
            "libfoo.so+0x1a2b (25 samples, 25.00%)",
            "main (85 samples, 85.00%)",
            "parse (15 samples, 15.00%)",
            "parse (60 samples, 60.00%)",
            "vfs_read (25 samples, 25.00%)",
            "worker (15 samples, 15.00%)",
        ]
    );
}

#[test]
fn the_unit_is_stated() {
    assert!(titles(&wall()).contains(&"main (85 microseconds, 85.00%)".into()));
    assert!(text(Format::Svg, &wall()).contains("100 µs of wall time in 2.50s"));
}

#[test]
fn each_kind_has_a_hue_of_its_own() {
    let boxes = boxes(&typical());
    // Shades of one hue rank their red, green and blue alike.
    let hue = |name: &str| {
        let (_, fill) = boxes
            .iter()
            .find(|(title, _)| title.starts_with(name))
            .unwrap();
        let rgb: Vec<u8> = fill["rgb(".len()..fill.len() - 1]
            .split(',')
            .map(|part| part.parse().unwrap())
            .collect();
        [rgb[0] > rgb[1], rgb[1] > rgb[2], rgb[0] > rgb[2]]
    };
    assert_eq!(hue("main"), hue("parse"));
    assert_eq!(
        BTreeSet::from(["main", "<u8", "vfs_read", "[truncated"].map(hue)).len(),
        4
    );
}

#[test]
fn a_sibling_with_a_longer_name_does_not_split_a_box() {
    let profile = from_stacks::<&str>(&[
        (&["t", "f"], 1),
        (&["t", "f.cold"], 2),
        (&["t", "f", "g"], 1),
    ]);
    assert!(titles(&profile).contains(&"f (2 samples, 50.00%)".into()));
}

#[test]
fn markup_and_control_characters_in_names_are_text() {
    let profile = Profile {
        title: format!("{HOSTILE}\0"),
        ..from_stacks(&[(&["]]>\x01\u{ffff}", HOSTILE], 1)])
    };
    assert_eq!(
        titles(&profile)[0],
        format!("{HOSTILE} (1 samples, 100.00%)")
    );
    assert!(
        !parse(&text(Format::Svg, &profile))
            .descendants()
            .any(|node| node.has_tag_name("img"))
    );
}

#[test]
fn the_narrowest_stacks_are_left_out_of_an_image_that_would_have_too_many_boxes() {
    let stack = |name, count| format!("t;{name}{} {count}\n", ";f".repeat(999));
    let narrow: String = (0..300)
        .map(|index| stack(format!("narrow{index}"), 1))
        .collect();
    let profile = Profile::read((narrow + &stack("wide".into(), 100)).as_bytes(), None).unwrap();
    let titles = titles(&profile);
    assert_eq!(titles.len(), 1002);
    assert_eq!(
        titles[1000..],
        ["t (400 samples, 100.00%)", "wide (100 samples, 25.00%)"]
    );
}

#[test]
fn an_empty_profile_is_an_image_that_says_so() {
    let svg = text(Format::Svg, &Profile::default());
    assert!(
        parse(&svg)
            .descendants()
            .any(|node| node.text() == Some("No samples were recorded."))
    );
}
