//! Files that perf, Node and py-spy have written, and our own for the Firefox Profiler.

use serde_json::Value;

use crate::shell::{Shell, assert_contains};

fn report(shell: &Shell, words: &str) -> Value {
    serde_json::from_str(&shell.run(&format!("unspool report --json -n 0 {words}"))).unwrap()
}

fn total_of(report: &Value, name: &str) -> u64 {
    let mut functions = report["functions"].as_array().unwrap().iter();
    let found = functions.find(|each| each["function"].as_str().unwrap().starts_with(name));
    found
        .and_then(|found| found["total"].as_u64())
        .unwrap_or_else(|| panic!("{name}: {report}"))
}

#[test]
fn perf_data_and_its_text_have_the_samples_that_perf_counts() {
    let shell = Shell::new();
    shell.run(
        "cc -O2 -g $SRC/work.c -o work
        perf record -q -N -e cpu-clock -F 299 --call-graph dwarf -o perf.data -- ./work 100
        perf script -i perf.data --header >perf.txt",
    );
    let count = |text: &str| -> u64 {
        let counted = shell.run(&format!("grep -c '{text}' perf.txt"));
        counted.trim().parse().unwrap()
    };
    shell.run("(echo 'My run'; sed 's/$/\\r/' perf.txt) >saved.txt");
    for file in ["perf.data", "perf.txt", "saved.txt"] {
        let report = report(&shell, file);
        assert_eq!(report["total"], count("cpu-clock: "), "{file}");
        assert_eq!(total_of(&report, "largest"), count(" largest+"), "{file}");
        assert!(total_of(&report, "main") >= count(" main+"), "{file}");
    }
    let cut_short = shell.expect(
        1,
        "head -c 9000 perf.data >cut.data; unspool report cut.data",
    );
    cut_short.assert_said("cut short");
}

#[test]
fn nodes_and_py_spys_profiles_have_their_functions_in_order() {
    let shell = Shell::new();
    let node = shell.run(
        "echo 'function inner() { for (const end = Date.now() + 200; Date.now() < end;); }
        function outer() { inner(); } outer();' >app.js
        $TOOLCHAINS/node-24/bin/node --cpu-prof --cpu-prof-name=a.cpuprofile app.js
        unspool report a.cpuprofile -o -",
    );
    assert_contains(&node, &["outer (app.js)_[j];inner (app.js)_[j]"]);
    // py-spy's status tells whether it saw its child end, which is a matter of chance.
    let python = shell.run(
        "printf 'def inner(): sum(range(30_000_000))\\ndef outer(): inner()\\nouter()' >app.py
        $SRC/../../../../../target/python/bin/py-spy record -f speedscope -o a.json -- /usr/bin/python3 app.py >&2 || true
        unspool report a.json -o -",
    );
    assert_contains(
        &python,
        &["<module> (app.py);outer (app.py);inner (app.py)"],
    );
    let cut_short = shell.expect(1, "head -c 200 a.json | unspool report -");
    cut_short.assert_said("EOF");
}

#[test]
fn our_file_for_firefox_comes_back_and_several_profiles_add_up() {
    let shell = Shell::new();
    shell.run(
        "cc -O2 -g $SRC/work.c -o work
        unspool record -o a.pb.gz -o a.json.gz -o a.folded -- ./work 50
        unspool record -F 499 -o b.pb.gz -- ./work 50",
    );
    assert_eq!(
        shell.run("unspool report a.json.gz -o -"),
        shell.read("a.folded")
    );
    let seconds = |files| {
        let report = report(&shell, files);
        report["total"].as_f64().unwrap() * report["seconds_per_unit"].as_f64().unwrap()
    };
    let (a, b) = (seconds("a.pb.gz"), seconds("b.pb.gz"));
    assert!((seconds("a.pb.gz a.pb.gz") - 2.0 * a).abs() < 1e-4);
    assert!((seconds("a.json.gz b.pb.gz") - (a + b)).abs() < 1e-4);
    let unlike = shell.expect(1, "unspool report a.pb.gz a.folded");
    unlike.assert_said("cannot add the profiles up");
}
