//! The switch that folds a runtime's own frames away.

use unspool_profile::{Code, Comparison, Language, Mapping, MappingId, Normalization, Profile};

use super::user::{Spot, open};
use crate::fixture::{from_stacks, typical};

/// A script that calls zlib, and its interpreter as it starts. `Py…` and `main` are the interpreter's.
fn python() -> Profile {
    let mut profile = from_stacks(&[
        (
            &["t", "main", "PyEval", "pack", "PyCall", "deflate"][..],
            60,
        ),
        (&["t", "main", "PyEval", "pack", "PyAdd"], 30),
        (&["t", "main", "PyInit"], 10),
    ]);
    profile.mappings = ["/usr/bin/python3", "[python]", "/lib/libz.so"]
        .map(Mapping::unbounded)
        .into();
    for frame in &mut profile.frames {
        if frame.lines[0].function == "pack" {
            frame.mapping = MappingId(1);
            frame.code = Code::interpreted(Language::Python);
        } else if frame.lines[0].function == "deflate" {
            frame.mapping = MappingId(2);
        }
    }
    profile
}

#[test]
fn folding_leaves_the_script_and_the_native_code_that_it_calls_as_in_a_report() {
    let mut page = open(&python());
    assert_eq!(page.search("^Py"), "Matched 100 samples (100%)");
    page.click_on("#fold");
    assert_eq!(page.text("matched"), "Matched 10 samples (10.00%)");
    assert_eq!(
        [Spot(0.5, 2), Spot(0.5, 3), Spot(0.05, 3)].map(|spot| page.name_at(spot)),
        ["pack", "deflate", "PyInit"]
    );
    assert_eq!(
        page.list("hottest"),
        ["deflate 60.00% 60", "pack 30.00% 30", "PyInit 10.00% 10"]
    );
    page.press("o");
    assert_eq!(page.list("hottest")[1], "PyAdd 30.00% 30");

    page.show(&python(), "#view=table&runtime=folded");
    let switched = page.list("rows");
    let mut folded = python();
    folded.fold_runtimes();
    page.show(&folded, "#view=table");
    assert_eq!(page.list("rows"), switched);
    assert_eq!(page.text("fold"), "");

    let mut slower = python();
    slower.samples[1].values[0] = 300;
    let comparison = Comparison::new(&python(), &slower, Normalization::None).unwrap();
    page.show(&comparison.profile, "#runtime=folded");
    assert_eq!(page.list("grew"), ["pack 30 300 +270"]);

    page.show(&typical(), "#runtime=folded");
    assert_eq!(page.text("fold"), "");
}

#[test]
fn folding_undoes_a_zoom_whose_path_would_lead_to_other_code() {
    let mut page = open(&python());
    assert_eq!(page.name_at(Spot(0.5, 4)), "pack");
    page.zoom(Spot(0.5, 4));
    page.press("o");
    assert_eq!(page.name_at(Spot(0.5, 2)), "pack");
}
