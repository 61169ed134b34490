//! `unspool report`

use std::collections::BTreeSet;

use crate::shell::{Shell, assert_contains, rows};

/// Makes the profile `a.txt`.
const FOLDED: &str = "cat >a.txt <<END
app;main;parse 60
app;main;read_[k] 25
worker;[truncated: no rule];parse 15
END";

#[test]
fn text_has_totals_functions_threads_and_cuts() {
    let expected = "\
standard input
100 samples

   self      total      function
  75.0%  75  75.0%  75  parse
  25.0%  25  25.0%  25  read [kernel]
   0.0%   0  85.0%  85  main

  total      thread or root
  85.0%  85  app
  15.0%  15  worker

  total      stacks cut short by
  15.0%  15  no rule
";
    let shell = Shell::new();
    shell.run(FOLDED);
    assert_eq!(shell.run("gzip <a.txt | unspool report -"), expected);

    let by_total = shell.run("unspool report a.txt -n 1 --sort total");
    let functions = rows(&by_total, "function");
    assert_eq!(functions, [["0.0%", "0", "85.0%", "85", "main"]]);
}

#[test]
fn conversion_keeps_the_stacks_and_prints_nothing() {
    let shell = Shell::new();
    shell.run(FOLDED);
    let printed = shell.run(
        "unspool report a.txt -o a.pb.gz -o a.json.gz -o a.svg -o a.html
        unspool report a.pb.gz -o b.folded",
    );
    assert_eq!(printed, "");
    assert_eq!(shell.read("b.folded"), shell.read("a.txt"));
    shell.run("gzip -t a.json.gz");
    let top = shell.run("go tool pprof -top a.pb.gz");
    assert_contains(&top, &["75 75.00% 75.00%", "of 100 total"]);
}

/// A row of a table of functions.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Figures<'a> {
    function: &'a str,
    own: &'a str,
    total: &'a str,
}

fn figures_of_unspool(report: &str) -> BTreeSet<Figures<'_>> {
    let mut figures = BTreeSet::new();
    for row in rows(report, "function") {
        let [_own_share, own, _total_share, total, function, ..] = row[..] else {
            panic!("a short row in:\n{report}");
        };
        figures.insert(Figures {
            function,
            own,
            total,
        });
    }
    figures
}

fn figures_of_pprof(top: &str) -> BTreeSet<Figures<'_>> {
    let mut figures = BTreeSet::new();
    for row in rows(top, "flat%") {
        let [own, _own_share, _sum, total, _total_share, function, ..] = row[..] else {
            panic!("a short row in:\n{top}");
        };
        figures.insert(Figures {
            function,
            own,
            total,
        });
    }
    figures
}

#[test]
fn go_profiles_have_the_figures_that_go_gives_them() {
    let shell = Shell::new();
    shell.run("go run $SRC/profiles.go");
    let cpu = shell.run("unspool report cpu.pprof -n 1");
    assert_contains(&cpu, &["of CPU time", "main.spin", "sink"]);
    let heap = shell.run("unspool report heap.pprof -n 1");
    assert_contains(&heap, &["of inuse_space", "48.0 MiB  main.allocate"]);
    let allocations = shell.run("unspool report allocs.pprof");
    assert_contains(&allocations, &["of alloc_space"]);
    let mutex = shell.run("unspool report mutex.pprof");
    assert_contains(&mutex, &["of delay time", "main.contend"]);
    let unknown = shell.expect(1, "unspool report heap.pprof --sample-type x");
    unknown.assert_said("alloc_objects, alloc_space");

    let ours = shell.run("unspool report heap.pprof -n 0 --sample-type alloc_objects | tr -d ,");
    let theirs = shell
        .run("go tool pprof -top -nodefraction=0 -sample_index=alloc_objects heap.pprof | tr -d ,");
    // An allocation's self cost goes to the user's own code, and in Go's tool to the leaf.
    let (ours, theirs) = (figures_of_unspool(&ours), figures_of_pprof(&theirs));
    assert_eq!(
        BTreeSet::from_iter(ours.iter().map(|each| (each.function, each.total))),
        BTreeSet::from_iter(theirs.iter().map(|each| (each.function, each.total)))
    );

    let ours = shell.run("unspool report cpu.pprof -n 0 --sample-type samples --json");
    let ours: serde_json::Value = serde_json::from_str(&ours).unwrap();
    let theirs = shell.run("go tool pprof -top -nodefraction=0 -sample_index=samples cpu.pprof");
    let functions = ours["functions"].as_array().unwrap();
    for figures in figures_of_pprof(&theirs) {
        let own = functions
            .iter()
            .find(|each| each["function"] == figures.function);
        let own = own.expect(figures.function);
        assert_eq!(own["self"].to_string(), figures.own);
        assert_eq!(own["total"].to_string(), figures.total);
    }
}

#[test]
fn bad_input_is_named_and_leaves_no_file() {
    let shell = Shell::new();
    shell.run(r"printf 'a 1\n\nb\n' >bad; mkdir folder");
    for (input, cause) in [
        ("bad", "cannot read bad: line 3: "),
        ("missing", "cannot read missing: No such file"),
        ("folder", "Is a directory"),
        ("/bin/sh", "not a profile"),
        ("/dev/zero", "limit of 256 MiB"),
    ] {
        let refused = shell.expect(1, &format!("unspool report {input} -o out.svg"));
        refused.assert_said(cause);
    }
    assert_eq!(shell.run("ls -A"), "bad\nfolder\n");
}

#[test]
fn names_stay_text_and_a_closed_pipe_is_no_failure() {
    let shell = Shell::new();
    let text = shell.run(r"printf '\033[1m;[truncated: \033];\033[2J 1\n' | unspool report -");
    assert!(!text.contains('\x1b'), "{text}");
    assert_contains(&text, &[r"\u{1b}[2J"]);

    let script = "seq -f 't;f%g 1' 20000 | unspool report - -n 0 | head -1";
    assert_eq!(shell.expect(0, script).stderr, "");
}

#[test]
fn long_names_keep_the_columns_and_stay_distinct() {
    let report = Shell::new().run(
        "c++ -g -O1 -fno-inline $SRC/long_names.cc -o app
        unspool record -o a.pb.gz -- ./app; unspool report a.pb.gz",
    );
    let below_the_title = report.lines().skip(3);
    let table = Vec::from_iter(below_the_title.take_while(|line| !line.is_empty()));
    for row in &table {
        assert!(row.chars().count() <= 160, "{report}");
    }

    let column = table[0].find("hottest line").unwrap();
    let first_two = &table[1..3];
    for row in first_two {
        let from_that_column = String::from_iter(row.chars().skip(column));
        assert!(from_that_column.starts_with("long_names.cc:"), "{report}");
    }
    for fruit in ["Apple", "Pear"] {
        let is_its_row = |row: &&str| row.contains(fruit) && row.contains("::spin");
        assert!(first_two.iter().any(is_its_row), "{report}");
    }
}
