//! `unspool report`

use std::collections::BTreeSet;

use crate::shell::{Shell, assert_contains, rows};

const FOLDED: &str = r"printf 'app;main;parse 60\napp;main;read_[k] 25\nworker;[truncated: no rule];parse 15\n' >a.txt";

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
    assert_eq!(
        shell.run(&format!("{FOLDED}; gzip <a.txt | unspool report -")),
        expected
    );
    assert_eq!(
        rows(
            &shell.run("unspool report a.txt -n 1 --sort total"),
            "function"
        ),
        [["0.0%", "0", "85.0%", "85", "main"]]
    );
}

#[test]
fn conversion_keeps_the_stacks_and_prints_nothing() {
    let shell = Shell::new();
    let script = "unspool report a.txt -o a.pb.gz -o a.json.gz -o a.svg -o a.html; unspool report a.pb.gz -o b.folded";
    assert_eq!(
        shell.run(&format!(
            "{FOLDED}; {script}; cmp a.txt b.folded; gzip -t a.json.gz"
        )),
        ""
    );
    assert_contains(
        &shell.run("go tool pprof -top a.pb.gz"),
        &["75 75.00% 75.00%", "of 100 total"],
    );
}

#[test]
fn go_profiles_have_the_figures_that_go_gives_them() {
    let shell = Shell::new();
    shell.run("go run $SRC/profiles.go");
    assert_contains(
        &shell.run("unspool report cpu.pprof -n 1"),
        &["of CPU time", "main.spin", "sink"],
    );
    assert_contains(
        &shell.run("unspool report heap.pprof -n 1"),
        &["of inuse_space", "48.0 MiB  main.allocate"],
    );
    assert_contains(
        &shell.run("unspool report allocs.pprof"),
        &["of alloc_space"],
    );
    assert_contains(
        &shell.run("unspool report mutex.pprof"),
        &["of delay time", "main.contend"],
    );
    assert_contains(
        &shell
            .expect(1, "unspool report heap.pprof --sample-type x")
            .stderr,
        &["alloc_objects, alloc_space"],
    );

    let theirs = shell
        .run("go tool pprof -top -nodefraction=0 -sample_index=alloc_objects heap.pprof | tr -d ,");
    let ours = shell.run("unspool report heap.pprof -n 0 --sample-type alloc_objects | tr -d ,");
    let figures = |text, column, [own, total, name]: [usize; 3]| {
        BTreeSet::from_iter(
            rows(text, column)
                .into_iter()
                .map(|row| (row[name], row[own], row[total])),
        )
    };
    assert_eq!(
        figures(&ours, "function", [1, 3, 4]),
        figures(&theirs, "flat%", [0, 3, 5])
    );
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
        assert_contains(
            &shell
                .expect(1, &format!("unspool report {input} -o out.svg"))
                .stderr,
            &[cause],
        );
    }
    assert_eq!(shell.run("ls -A"), "bad\nfolder\n");
}

#[test]
fn names_stay_text_and_a_closed_pipe_is_no_failure() {
    let shell = Shell::new();
    let text = shell.run(r"printf '\033[1m;[truncated: \033];\033[2J 1\n' | unspool report -");
    assert!(
        !text.contains('\x1b') && text.contains(r"\u{1b}[2J"),
        "{text}"
    );
    assert_eq!(
        shell
            .expect(
                0,
                "seq -f 't;f%g 1' 20000 | unspool report - -n 0 | head -1"
            )
            .stderr,
        ""
    );
}

#[test]
fn long_names_keep_the_columns_and_stay_distinct() {
    let shell = Shell::new();
    let report = shell.run(
        "c++ -g -O1 -fno-inline $SRC/long_names.cc -o app; unspool record -o a.pb.gz -- ./app; unspool report a.pb.gz",
    );
    let table: Vec<_> = report
        .lines()
        .skip(3)
        .take_while(|line| !line.is_empty())
        .collect();
    let column = table[0].find("hottest line").unwrap();
    assert!(
        table.iter().all(|row| row.chars().count() <= 160),
        "{report}"
    );
    for row in &table[1..3] {
        assert!(
            String::from_iter(row.chars().skip(column)).starts_with("long_names.cc:"),
            "{report}"
        );
    }
    for part in ["Apple", "Pear"] {
        assert!(
            table[1..3]
                .iter()
                .any(|row| row.contains(part) && row.contains("::spin")),
            "{report}"
        );
    }
}
