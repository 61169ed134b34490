//! Files that perf, Node and py-spy have written, and our own for the Firefox Profiler.

use serde_json::{Value, json};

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
        "cp $SRC/work.c .; touch -d yesterday work.c; cc -O2 -g $PWD/work.c -o work
        perf record -q -N -e cpu-clock -F 299 --call-graph dwarf -o perf.data -- ./work 100
        perf script -i perf.data --header >perf.txt",
    );
    let count = |text: &str| -> u64 {
        let counted = shell.run(&format!("grep -c '{text}' perf.txt"));
        counted.trim().parse().unwrap()
    };
    shell.run("(echo 'My run'; sed 's/$/\\r/' perf.txt) >saved.txt");
    shell.run("tr '\\n' '\\r' <perf.txt >mac.txt");
    for file in [
        "perf.data",
        "<(cat perf.data)",
        "perf.txt",
        "saved.txt",
        "mac.txt",
    ] {
        let report = report(&shell, file);
        assert_eq!(report["total"], count("cpu-clock: "), "{file}");
        // Under -N perf has no copy of the vDSO, and loses the callers of a sample in that.
        let gain = |name: &str| total_of(&report, name).checked_sub(count(&format!(" {name}+")));
        let (in_largest, in_main) = (gain("largest").expect(file), gain("main").expect(file));
        assert!(in_largest <= in_main.min(count("([[]vdso])")), "{file}");
    }
    assert_contains(&shell.run("unspool report perf.data"), &["the guilty line"]);
}

/// The shell has `work`, which has frame pointers and spins only in `planted`.
fn with_work() -> Shell {
    let shell = Shell::new();
    shell.run("cc -O1 -g -static -fno-omit-frame-pointer -DALONE $SRC/work.c -o work");
    shell
}

/// What perf itself counts in `planted`.
fn perfs_count(shell: &Shell, file: &str) -> u64 {
    let script =
        format!("perf script -i {file} -G -F event,ip,sym | grep -c 'cpu-clock.* planted$'");
    shell.run(&script).trim().parse().unwrap()
}

fn self_of(report: &Value, name: &str) -> f64 {
    let mut functions = report["functions"].as_array().unwrap().iter();
    let found = functions.find(|each| each["function"] == name);
    found.unwrap_or_else(|| panic!("{name}: {report}"))["self"]
        .as_f64()
        .unwrap()
}

#[test]
fn perfs_text_is_read_whichever_fields_it_has() {
    let shell = with_work();
    shell.run(
        "perf record -q -N -e cpu-clock:u --sample-cpu -F 199 -g -o chains.data -- ./work 60
        perf record -q -N -e cpu-clock:u --sample-cpu -F 199 -o flat.data -- ./work 60",
    );
    for file in ["chains.data", "flat.data"] {
        let expected = perfs_count(&shell, file) as f64;
        for flags in [
            "-F comm,tid,ip,sym,dso",
            "-F comm,pid,tid,cpu,event,ip,sym",
            "-F comm,time,ip,sym --ns",
            "-F comm,ip,sym --header",
            "-F -period,+misc --show-task-events --show-mmap-events",
            "-F ip,sym",
        ] {
            shell.run(&format!("perf script -i {file} {flags} >perf.txt"));
            let found = report(&shell, "perf.txt");
            assert_eq!(self_of(&found, "planted"), expected, "{file} {flags}");
            let threads = Vec::from_iter(found["threads"].as_object().unwrap().keys());
            let thread = if flags == "-F ip,sym" { "" } else { "work" };
            assert_eq!(threads, [thread], "{file} {flags}");
            let folded = shell.run("unspool report perf.txt -o -");
            assert_eq!(
                shell.run("expand perf.txt | unspool report - -o -"),
                folded,
                "{file} {flags}"
            );
        }
        shell.run(&format!(
            "perf script -i {file} -F comm,tid,period,event,ip,sym,srcline >perf.txt"
        ));
        let found = report(&shell, "perf.txt --where thread=work");
        assert_eq!(
            self_of(&found, "planted"),
            expected * (1e9_f64 / 199.0).floor()
        );
        assert_eq!(found["lines"][0]["line"], 22, "{file}");
    }
}

#[test]
fn perf_data_of_each_kind_is_read_or_refused_with_the_remedy() {
    let shell = with_work();
    shell.run(
        "record() { perf record -q -N -F 199 \"$@\" -- ./work 60; }
        record -e cpu-clock:u --call-graph dwarf -o - >pipe.data
        record -e cpu-clock:u -g -o chains.data
        record -e cpu-clock:u -o flat.data
        record -e page-faults:u,cpu-clock:u,task-clock:u -g -o several.data
        record -e cpu-clock:u -z -o z.data
        record -e '{cpu-clock,page-faults}:S' -o group.data
        perf script -i several.data >several.txt",
    );
    for file in ["pipe.data", "chains.data", "flat.data"] {
        let expected = perfs_count(&shell, file) as f64;
        assert_eq!(
            self_of(&report(&shell, file), "planted"),
            expected,
            "{file}"
        );
    }
    for file in ["pipe.data", "chains.data"] {
        let folded = shell.run(&format!("cat {file} | unspool report - -o -"));
        assert_contains(&folded, &[";main;planted "]);
    }
    shell
        .expect(0, "unspool report flat.data")
        .assert_said("no callers");

    // The first sample is of a page fault, and each clock has all of the CPU time.
    let nanoseconds = perfs_count(&shell, "several.data") as f64 * (1e9_f64 / 199.0).floor();
    for file in ["several.data", "several.txt"] {
        let found = report(&shell, file);
        assert_eq!(found["measure"], "cpu");
        assert_eq!(self_of(&found, "planted"), nanoseconds, "{file}");
    }
    for (file, cause) in [("z.data", "-z"), ("group.data", ":S")] {
        let refused = shell.expect(1, &format!("unspool report {file}"));
        assert_contains(&refused.stderr, &[cause, "perf script"]);
    }
}

#[test]
fn perf_data_has_the_names_of_a_perf_map_and_of_the_running_kernel() {
    let shell = Shell::new();
    let outcome = shell.expect(
        0,
        "cc -O1 -static $SRC/jit.c -o jit
        map=$(perf record -q -N -e cpu-clock:u -o perf.data -- ./jit)
        unspool report perf.data -o -
        rm $map; unspool report perf.data >/dev/null",
    );
    assert_contains(&outcome.stdout, &["jit;count down_[j] "]);
    outcome.assert_said("no names without /tmp/perf-");
    let folded = shell.run(
        "perf record -q -N -e context-switches -c 1 -g -o kernel.data -- sleep 0.01
        unspool report kernel.data -o -",
    );
    assert_contains(&folded, &["schedule_[k]"]);
}

#[test]
fn speedscopes_events_give_each_stack_the_time_that_it_was_open() {
    let shell = Shell::new();
    let with_events = |unit: &str, events: &[(char, u32, f64)]| {
        let events = events
            .iter()
            .map(|(kind, frame, at)| json!({ "type": kind, "frame": frame, "at": at }));
        let file = json!({
            "shared": { "frames": [{ "name": "a" }, { "name": "b" }] },
            "profiles": [{
                "type": "evented", "name": "t", "unit": unit, "startValue": 0, "endValue": 20,
                "events": Vec::from_iter(events),
            }],
        });
        std::fs::write(shell.path("a.json"), file.to_string()).unwrap();
    };
    // Nothing runs from 9 to 12, and `b` is still open at the end.
    let events = [
        ('O', 0, 1.0),
        ('O', 1, 2.0),
        ('C', 1, 4.5),
        ('C', 0, 9.0),
        ('O', 1, 12.0),
    ];
    with_events("none", &events);
    assert_eq!(
        shell.run("unspool report a.json -o -"),
        "t;a 5.5\nt;a;b 2.5\nt;b 8\n"
    );
    with_events("milliseconds", &events);
    assert_contains(&shell.run("unspool report a.json"), &["16.0 ms"]);
    for (events, cause) in [
        ([('O', 0, 1.0), ('C', 1, 2.0)], "not the last one opened"),
        ([('O', 0, 2.0), ('C', 0, 1.0)], "times go back"),
        ([('O', 7, 1.0), ('C', 7, 2.0)], "no frame 7"),
    ] {
        with_events("none", &events);
        shell.expect(1, "unspool report a.json").assert_said(cause);
    }
}

#[test]
fn our_file_for_firefox_keeps_its_measure() {
    let shell = Shell::new();
    shell.run("unspool record -e page-faults -o a.pb.gz -o a.json -- true");
    let (original, found) = (report(&shell, "a.pb.gz"), report(&shell, "a.json"));
    assert_eq!(found["measure"], "page-faults");
    assert_eq!(found["total"], original["total"]);
}

#[test]
fn nodes_and_py_spys_profiles_have_their_functions_in_order() {
    let shell = Shell::new();
    let node = shell.run(
        "echo 'function inner() { for (const end = Date.now() + 200; Date.now() < end;); }
        function outer() { inner(); } outer();' >'my äpp.js'
        $TOOLCHAINS/node-24/bin/node --cpu-prof --cpu-prof-name=a.cpuprofile 'my äpp.js'
        unspool report a.cpuprofile -o -",
    );
    assert_contains(&node, &["outer (my äpp.js)_[j];inner (my äpp.js)_[j]"]);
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
