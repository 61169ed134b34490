//! `unspool diff`

use crate::shell::{Shell, assert_contains, rows};

#[test]
fn a_planted_regression_of_a_fifth_comes_first_across_builds_and_rates() {
    let shell = Shell::new();
    shell.run(
        "cc -O1 -g $SRC/work.c -o old; cc -O2 -g $SRC/work.c -o new
        unspool record -F 997 -o old.pb.gz -- ./old 500; unspool record -F 1499 -o new.pb.gz -- ./new 600",
    );
    // A busy machine stretches the two durations unevenly, so only the other two ways have a known answer.
    for by in ["none", "total"] {
        let outcome = shell.expect(1, &format!("unspool diff old.pb.gz new.pb.gz --normalize {by} --threshold 2"));
        assert!(rows(&outcome.stdout, "relative")[0].ends_with(&["planted", "work.c:22"]), "{}", outcome.stdout);
        assert_contains(&outcome.stderr, &["planted grew by"]);
    }
    shell.run("unspool diff old.pb.gz new.pb.gz --normalize none --threshold 20");
    let text = shell.run("unspool diff old.pb.gz new.pb.gz -o d.html -o d.svg -o d.folded");
    assert_contains(&text, &["before  ./old 500: ", "after   ./new 600: ", "scaled to the later duration"]);
    assert_contains(&shell.read("d.folded"), &["all threads;", ";main;planted "]);
    assert_contains(&shell.run("unspool diff new.pb.gz new.pb.gz --threshold 0"), &["no function's own cost changed"]);

    let report = shell.run("unspool report old.pb.gz");
    assert!(
        rows(&report, "source")[0].join(" ").ends_with("work.c:19 largest BURN(700); // the guilty line"),
        "{report}"
    );
}

const PAIR: &str = r"printf 't;f 50\nt;g 30\nt;h 20\n' >a; printf 'u;f 120\nu;g 56\nu;h 24\n' >b";

#[test]
fn folded_text_is_compared_by_shares_with_growth_first_and_then_falls() {
    let text = Shell::new().run(&format!("{PAIR}; unspool diff a - <b"));
    assert_contains(&text, &["scaled to the later total, as a profile has no duration"]);
    assert_eq!(
        rows(&text, "relative"),
        [
            ["+10.0%", "+20", "100", "120", "+20%", "+10.0%", "f"],
            ["-8.0%", "-16", "40", "24", "-40%", "-8.0%", "h"],
            ["-2.0%", "-4", "60", "56", "-7%", "-2.0%", "g"],
        ]
    );
}

#[test]
fn the_status_tells_growth_from_trouble() {
    let shell = Shell::new();
    shell.run(&format!("{PAIR}; unspool diff a b --threshold 10"));
    assert_contains(
        &shell.expect(1, "unspool diff a b --threshold 9.9% -o d.folded | true").stderr,
        &["f grew by 10.00%"],
    );
    assert_eq!(shell.read("d.folded"), "all threads;f 100 120\nall threads;g 60 56\nall threads;h 40 24\n");
    for (arguments, cause) in [
        ("a missing", "cannot read missing"),
        ("a d.folded", "two counts"),
        ("- -", "only one"),
        ("a b -o d.pb.gz", ".html, .svg or .folded"),
        ("a b --threshold nan", "percentage"),
    ] {
        assert_contains(&shell.expect(2, &format!("unspool diff {arguments}")).stderr, &[cause]);
    }
}
