//! A profile with a baseline.

use unspool_profile::{Comparison, Normalization, Profile};

use super::profiles::comparison;
use super::user::{Spot, open};

#[test]
fn a_comparison_shows_what_grew_shrank_and_vanished() {
    let mut page = open(&comparison());
    assert_eq!(page.text("title"), "old → new");
    assert_eq!(
        page.text("totals"),
        "Before 90 samples After 100 samples Change +10 samples (+11.1%) Baseline scaled ×2"
    );
    assert_eq!(
        page.hover(Spot(0.5, 2)),
        "grows Before 20 samples (22.22%) After 50 samples (50.00%) Change +30 samples (+150.0%) \
         Self 20 → 50, +30 samples (+150.0%) Kind native"
    );
    let [grows, same] = [Spot(0.5, 2), Spot(0.9, 2)].map(|spot| page.color(spot));
    assert!(
        grows[0] > grows[2] && same[0] == same[2],
        "{grows:?} {same:?}"
    );

    page.click_on("#widths-before");
    assert!(
        page.hover(Spot(0.5, 2))
            .starts_with("removed Before 40 samples (44.44%) After 0 samples")
    );
    let [red, _, blue, _] = page.color(Spot(0.5, 2));
    assert!(red < blue);

    page.zoom(Spot(0.5, 1));
    assert_eq!(
        page.list("callees"),
        [
            "grows 20 50 +30",
            "added 0 20 +20",
            "same 30 30 0",
            "removed 40 0 −40"
        ]
    );
    page.press("b 3");
    assert_eq!(
        page.list("rows")[..2],
        ["grows 20 50 +30 20 50 +30", "added 0 20 +20 0 20 +20"]
    );
    page.press("End Enter");
    assert_eq!(page.list("callers"), ["main 40 0 −40"]);
    assert_eq!(page.name_at(Spot(0.05, 2)), "removed");
}

#[test]
fn what_is_within_noise_is_marked_and_has_no_colour() {
    let [before, after] = ["t;f 500\nt;g 500", "t;f 700\nt;g 520"]
        .map(|text| Profile::read(text.as_bytes(), None).unwrap());
    let mut page = open(
        &Comparison::new(&before, &after, Normalization::None)
            .unwrap()
            .profile,
    );
    assert!(
        page.text("totals")
            .ends_with("Change +220 samples (+22.0%)"),
        "{}",
        page.text("totals")
    );
    assert_eq!(page.list("grew"), ["f 500 700 +200"]);
    assert!(
        page.hover(Spot(0.9, 1))
            .contains("Change +20 samples (+4.0%), within noise")
    );
    let [grown, noisy] = [Spot(0.3, 1), Spot(0.9, 1)].map(|spot| page.color(spot));
    assert!(
        grown[0] > grown[2] && noisy[0] == noisy[2],
        "{grown:?} {noisy:?}"
    );
    page.press("3");
    assert_eq!(
        page.list("rows"),
        ["f 500 700 +200 500 700 +200", "g 500 520 ~+20 500 520 ~+20"]
    );

    // The page and the terminal draw the line at the same count.
    for count in [590, 600] {
        let after = Profile::read(format!("t;f {count}\nt;g 500").as_bytes(), None).unwrap();
        let comparison = Comparison::new(&before, &after, Normalization::None).unwrap();
        page.show(&comparison.profile, "#view=table");
        assert_eq!(
            [
                comparison.changes[0].is_beyond_noise,
                !page.list("rows")[0].contains('~')
            ],
            [count == 600; 2]
        );
    }
}
