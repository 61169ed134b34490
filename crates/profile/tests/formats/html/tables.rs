//! The table and the side panel.

use unspool_profile::{Measure, Profile};

use super::user::{MARKER, open};
use crate::fixture::{from_stacks, typical};

#[test]
fn the_table_sorts_and_leads_to_the_graph() {
    let mut page = open(&typical());
    page.press("3");
    assert_eq!(
        page.text("headings"),
        "Function Self % Self samples Self CPU Total % Total samples Total CPU"
    );
    let rows = [
        "<u8 as Read>::next 50.00% 50 50.0 ms 50.00% 50 50.0 ms",
        "parse 25.00% 25 25.0 ms 75.00% 75 75.0 ms",
        "vfs_read [kernel] 25.00% 25 25.0 ms 25.00% 25 25.0 ms",
        "main 0% 0 0 s 85.00% 85 85.0 ms",
    ];
    assert_eq!(page.list("rows")[..4], rows);
    page.click_on("#sort-total");
    assert_eq!(page.list("rows")[..2], [rows[3], rows[1]]);
    page.click_on("#sort-total");
    assert!(page.list("rows")[0].starts_with("[truncated: no rule]"));
    page.search("vfs|^main");
    assert_eq!(page.list("rows"), [rows[2], rows[3]]);

    page.click_on("#rows > :last-child");
    assert_eq!(page.text("selection-name"), "main");
    page.press("ArrowUp Enter");
    assert_eq!(page.name_at(MARKER), "main");
    assert_eq!(page.text("selection-name"), "vfs_read [kernel]");

    // Recursion counts once, an inlined use joins the called one, and the kernel's namesake stays
    // apart.
    let mut profile = typical();
    profile.frames[1].lines[0].function = "parse".into();
    profile.frames[4].lines[0].function = "parse".into();
    page.show(
        &Profile {
            measures: vec![Measure::events("page-faults")],
            ..profile
        },
        "#view=table&search=parse",
    );
    assert_eq!(
        page.list("rows"),
        [
            "parse 75.00% 75 75.00% 75",
            "parse [kernel] 25.00% 25 25.00% 25"
        ]
    );
    assert_eq!(page.text("matched"), "Matched 100 page-faults (100%)");
}

#[test]
fn the_panel_leads_from_the_overview_to_lines_callers_and_callees() {
    let mut profile = typical();
    profile
        .sources
        .insert(("app.rs".into(), 14), "    total += digit;".into());
    profile.mappings[1].path = "/usr/lib/libfoo.so".into();
    profile.stacks[3].truncated = Some("bad return address".into());
    let mut page = open(&profile);
    assert_eq!(
        page.list("hottest"),
        [
            "<u8 as Read>::next 50.00% 50",
            "parse 25.00% 25",
            "vfs_read [kernel] 25.00% 25"
        ]
    );
    assert_eq!(
        page.list("lines")[1..],
        [
            "app.rs:3 main 25.00% 25",
            "app.rs:14 parse 25.00% 25 total += digit;"
        ]
    );
    assert_eq!(
        page.list("cuts"),
        ["bad return address 15.00% 15 The rule gave something that no call pushed."]
    );

    page.click_on("#hottest > :nth-child(2)");
    assert_eq!(page.list("lines"), ["app.rs:14 25.00% 25 total += digit;"]);
    assert_eq!(
        page.list("callers"),
        [
            "main 60.00% 60",
            "[truncated: bad return address] 15.00% 15"
        ]
    );
    assert_eq!(page.list("callees"), ["<u8 as Read>::next 50.00% 50"]);
    assert_eq!(page.list("calls"), ["app.rs:12 50.00% 50"]);
    page.press("p Tab Tab Tab Tab Enter");
    assert_eq!(
        page.list("callees"),
        ["parse 60.00% 60", "libfoo.so+0x1a2b 25.00% 25"]
    );

    let measure = Measure {
        name: "alloc_space".into(),
        unit: "bytes".into(),
    };
    page.show(
        &Profile {
            measures: vec![measure],
            ..from_stacks(&[(&["t", "f"], 3 << 20), (&["t", "g"], 512)])
        },
        "",
    );
    assert_eq!(page.list("hottest"), ["f 99.98% 3.00 MiB", "g 0.02% 512 B"]);
}

#[test]
fn an_unknown_line_is_said_to_be_and_long_names_are_told_apart() {
    let mut profile = typical();
    profile.frames[1].lines[0].line = None;
    let mut page = open(&profile);
    assert_eq!(
        page.list("lines"),
        [
            "app.rs, line unknown <u8 as Read>::next 50.00% 50",
            "app.rs:14 parse 25.00% 25",
            "line unknown libfoo.so+0x1a2b 25.00% 25"
        ]
    );

    let name = |method| format!("Table<{}>::{method}()", "std::allocator<char>, ".repeat(9));
    let find = name("find");
    let insert = name("insert");
    page.show(
        &from_stacks(&[(&["t", &find], 3), (&["t", &insert], 1)]),
        "",
    );
    assert_eq!(
        page.list("hottest"),
        ["Table<…>::find() 75.00% 3", "Table<…>::insert() 25.00% 1"]
    );
    page.click_on("#hottest > :first-child");
    assert_eq!(page.text("selection-name"), find);

    page.show(&Profile::read(&b"t;f 1.5\nt;g 0.5"[..], None).unwrap(), "");
    assert_eq!(page.list("hottest"), ["f 75.00% 1.5", "g 25.00% 0.5"]);
}

#[test]
fn every_documented_reason_for_a_cut_is_explained() {
    let manual = include_str!("../../../../../docs/accuracy.md");
    let section = manual
        .split("\n## ")
        .find(|section| section.starts_with("Reasons for a cut"))
        .unwrap();
    let reasons: Vec<_> = section
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
        .collect();
    assert!(reasons.contains(&"unreadable stack"));
    for reason in reasons {
        assert!(
            include_str!("../../../viewer/reasons.js").contains(&format!("\"{reason}\"")),
            "{reason}"
        );
    }
}
