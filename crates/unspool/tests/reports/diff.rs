//! `unspool diff`

use crate::shell::{Shell, assert_contains, rows};

#[test]
fn a_planted_regression_of_a_tenth_comes_first_across_builds_and_rates() {
    let shell = Shell::new();
    shell.run(
        "cc -O1 -g $SRC/work.c -o old; cc -O2 -g $SRC/work.c -o new
        unspool record -F 997 -o old.pb.gz -- ./old 500
        unspool record -F 1499 -o new.pb.gz -- ./new 640",
    );
    let gated = shell.expect(1, "unspool diff old.pb.gz new.pb.gz --threshold 5");
    gated.assert_said("planted grew by");
    let text = &gated.stdout;
    let first = &rows(text, "relative")[0];
    assert!(first.ends_with(&["planted", "work.c:22"]), "{text}");
    assert!(!text.contains("largest"), "{text}");
    shell.run("unspool diff old.pb.gz new.pb.gz --threshold 20");

    let text = shell.run("unspool diff old.pb.gz new.pb.gz -o d.html -o d.svg -o d.folded");
    assert_contains(&text, &["before  ./old: ", "after   ./new: "]);
    assert_contains(&text, &["the earlier total, as recorded\n"]);
    assert_contains(&shell.read("d.folded"), &["all threads;", ";main;planted "]);

    let text = shell.run("unspool diff new.pb.gz new.pb.gz --threshold 0");
    assert_contains(&text, &["no function's own cost changed"]);

    let report = shell.run("unspool report old.pb.gz");
    let hottest = rows(&report, "source")[0].join(" ");
    let guilty = "work.c:19 largest BURN(700); // the guilty line";
    assert!(hottest.ends_with(guilty), "{report}");
}

#[test]
fn commands_compare_as_recorded_however_long_they_wait_and_timed_recordings_per_second() {
    let shell = Shell::new();
    shell.run(
        "cc -O1 $SRC/work.c -DALONE -o work
        unspool record -o fast.pb.gz -- ./work 198
        unspool record -o slow.pb.gz -- sh -c 'sleep 0.5; exec ./work 275'
        unspool record -o timed.pb.gz -d 200ms -- ./work 9000 || true",
    );
    let gated = shell.expect(1, "unspool diff fast.pb.gz slow.pb.gz --threshold 5");
    // The program burns 39% more CPU time.
    let percentage = rows(&gated.stdout, "relative")[0][0];
    let growth: f64 = percentage.trim_end_matches('%').parse().unwrap();
    assert!((30.0..48.0).contains(&growth), "{}", gated.stdout);

    let text = shell.run("unspool diff fast.pb.gz timed.pb.gz");
    assert_contains(&text, &["scaled to the later duration"]);
}

/// Makes the profiles `a` and `b`. Between them `f` grows, `h` falls and `g` hardly changes.
const PAIR: &str =
    r"printf 't;f 5000\nt;g 3000\nt;h 2000\n' >a; printf 'u;f 6000\nu;g 2950\nu;h 1200\n' >b";

#[test]
fn growth_comes_first_and_then_falls_and_noise_is_hidden_or_marked() {
    let shell = Shell::new();
    let expected = "\
before  a: 10,000 samples
after   standard input: 10,150 samples
changes are shares of 10,000: the earlier total, as recorded, since a profile has no duration \
(for recordings of different lengths, use --normalize total)
total   +1.5% (+150), within the noise of ±6.1%

  change          before  after  relative  with callees  function
  +10.0%  +1,000   5,000  6,000      +20%        +10.0%  f
   -8.0%    -800   2,000  1,200      -40%         -8.0%  h
  and 1 function within noise; see -n 0
";
    assert_eq!(shell.run(&format!("{PAIR}; unspool diff a - <b")), expected);

    let all = shell.run("unspool diff a b -n 0");
    let last = rows(&all, "relative")[2].join(" ");
    assert_eq!(last, "-0.5% -50 3,000 2,950 -2% -0.5% g within noise");

    let scaled = shell.run("unspool diff a b --normalize total");
    assert_contains(&scaled, &["shares of 10,150", "scaled to the later total"]);
}

#[test]
fn the_gate_covers_the_total_and_lets_noise_pass() {
    let shell = Shell::new();
    shell.run("seq -f 't;f%g 50' 100 >a; seq -f 't;f%g 60' 100 >b");
    let grown = shell.expect(1, "unspool diff a b --threshold 5");
    assert_eq!(
        grown.stderr,
        "unspool: the total grew by 20.00%, over the threshold of 5%\n"
    );
    shell.run("unspool diff a b --threshold 21; unspool diff b a --threshold 5");

    shell.run("echo 't;f 10' >few; echo 't;f 13' >more");
    let noisy = shell.expect(0, "unspool diff few more --threshold 5");
    noisy.assert_said("is within noise");
}

#[test]
fn the_status_tells_growth_from_trouble() {
    let shell = Shell::new();
    shell.run(&format!("{PAIR}; unspool diff a b --threshold 10"));
    let grown = shell.expect(1, "unspool diff a b --threshold 9.9% -o d.folded | true");
    grown.assert_said("f grew by 10.00%");
    assert_eq!(
        shell.read("d.folded"),
        "all threads;f 5000 6000\nall threads;g 3000 2950\nall threads;h 2000 1200\n"
    );
    for (arguments, cause) in [
        ("a missing", "cannot read missing"),
        ("a d.folded", "two counts"),
        ("- -", "only one"),
        ("a b -o d.pb.gz", ".html, .svg or .folded"),
        ("a b --threshold nan", "percentage"),
    ] {
        let refused = shell.expect(2, &format!("unspool diff {arguments}"));
        refused.assert_said(cause);
    }
}

#[test]
fn the_gate_passes_no_run_that_crashed_or_gave_up_and_no_pair_whose_totals_cannot_be_compared() {
    let shell = Shell::new();
    shell.run(
        "cc -O1 $SRC/work.c -DALONE -o work
        unspool record -o good.pb.gz -o good.folded -- ./work 200
        unspool record -o crashed.pb.gz -- sh -c './work 400; ulimit -c 0; kill -ABRT $$' || true
        unspool record -o failed.pb.gz -- sh -c './work 20; exit 1' || true",
    );
    let crashed = shell.expect(1, "unspool diff good.pb.gz crashed.pb.gz --threshold 5");
    assert_contains(
        &crashed.stdout,
        &["the command crashed with SIGABRT", "as recorded\n"],
    );

    let failed = shell.expect(2, "unspool diff good.pb.gz failed.pb.gz --threshold 5");
    failed.assert_said("in the later, the command failed with status 1");
    shell.run("unspool diff failed.pb.gz failed.pb.gz --threshold 5");
    let report = shell.run("unspool report failed.pb.gz");
    assert_contains(&report, &["the command failed with status 1"]);

    let mixed = shell.expect(2, "unspool diff good.folded good.pb.gz --threshold 5");
    mixed.assert_said("--normalize none");
    shell.run("unspool diff good.folded good.pb.gz --threshold 5 --normalize none");
}

#[test]
fn stripping_or_renaming_a_program_does_not_fail_the_gate_but_slowing_it_still_does() {
    let shell = Shell::new();
    shell.run(
        "cc -O1 $SRC/work.c -DALONE -o named; strip named -o stripped
        cc -O2 -s $SRC/work.c -DALONE -o rebuilt
        for name in named stripped rebuilt; do unspool record -o $name.pb.gz -- ./$name 300; done
        unspool record -o slower.pb.gz -- ./rebuilt 500",
    );
    for pair in [
        "named.pb.gz stripped.pb.gz",
        "stripped.pb.gz named.pb.gz",
        "stripped.pb.gz rebuilt.pb.gz",
    ] {
        let passed = shell.expect(0, &format!("unspool diff {pair} --threshold 25"));
        passed.assert_said("no symbols");
    }
    let slowed = shell.expect(1, "unspool diff stripped.pb.gz slower.pb.gz --threshold 25");
    slowed.assert_said("total grew");
}
