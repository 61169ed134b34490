//! The system's own programs, whose true stacks are not known but must reach their roots.

use crate::go;
use crate::harness::{Recording, Scratch};
use crate::signals::SIGNALS;
use crate::walkers::cross_check;

/// A name, and a command that takes a second or a few.
type Program = (&'static str, &'static str);

const XZ: Program = ("xz -T2", "xz -T2 -3 --block-size=1MiB -kf numbers");
const PYTHON: Program = ("python3", "/usr/bin/python3 $SRC/workload.py");
const OPENSSL: Program = ("openssl speed rsa2048", "openssl speed -seconds 1 rsa2048");
const CLANG: Program = ("clang++", "clang++ -O2 -c $SRC/workload.cc");
const RUSTC: Program = (
    "rustc",
    "$(rustc --print sysroot)/bin/rustc -O --emit=obj $SRC/workload.rs",
);
const NODE: Program = ("node", "node $SRC/workload.js");
const GCC_LOOP: Program = (
    "a shell loop of gcc",
    "sh -c 'for i in $(seq 20); do $CC $SRC/chain.c -o app; done'",
);

const XZ_INPUT: &str = "seq 1500000 >numbers";

fn percent_complete(recording: &Recording) -> f64 {
    100.0 * recording.stat("complete") as f64
        / (recording.stat("complete") + recording.cut()) as f64
}

#[track_caller]
fn assert_nearly_all_complete((_, command): Program) {
    let recording = Scratch::new(XZ_INPUT).record("--no-symbols", command);
    assert!(
        recording.samples() >= 200 && percent_complete(&recording) >= 99.0,
        "{recording}"
    );
}

#[test]
fn xz_is_99_percent_complete() {
    assert_nearly_all_complete(XZ);
}

#[test]
fn python_is_99_percent_complete() {
    assert_nearly_all_complete(PYTHON);
}

#[test]
fn clang_is_99_percent_complete() {
    assert_nearly_all_complete(CLANG);
}

#[test]
fn rustc_is_99_percent_complete() {
    assert_nearly_all_complete(RUSTC);
}

/// Records with perf's defaults for DWARF. Gives the samples with a user stack, and the share that
/// reach a root.
fn perf(scratch: &Scratch, command: &str) -> (usize, f64) {
    scratch.run(&format!(
        "perf record -q -N -e cpu-clock -F 997 --call-graph dwarf -o perf.data -- {command}"
    ));
    let text = scratch
        .run("perf script -i perf.data --no-inline --max-stack 1024 -F ip,sym,dso")
        .stdout;
    let is_user = |frame: &&str| !frame.trim_start().starts_with("ffff");
    let stacks = text.split("\n\n").map(|stack| {
        stack
            .lines()
            .filter(|line| !line.is_empty())
            .filter(is_user)
            .collect()
    });
    let stacks: Vec<Vec<&str>> = stacks.filter(|stack: &Vec<_>| !stack.is_empty()).collect();
    // A stripped program's entry has no name, so a stack counts if a frame that only an entry calls
    // is near its end.
    let roots = [
        " _start ",
        " __libc_start_",
        " start_thread ",
        " clone3 ",
        " __clone3 ",
        " _dl_start",
    ];
    let is_whole = |stack: &&Vec<&str>| {
        stack
            .iter()
            .rev()
            .take(2)
            .any(|frame| roots.iter().any(|root| frame.contains(root)))
    };
    (
        stacks.len(),
        100.0 * stacks.iter().filter(is_whole).count() as f64 / stacks.len() as f64,
    )
}

#[test]
#[ignore = "takes minutes; prints a table"]
fn real_programs() {
    let scratch = Scratch::new(XZ_INPUT);
    println!(
        "| Program | Samples | Complete | perf's samples | perf's complete |\n| --- | --- | --- | --- | --- |"
    );
    let mut failures = String::new();
    for (name, command) in [XZ, PYTHON, OPENSSL, CLANG, RUSTC, NODE, GCC_LOOP] {
        let recording = scratch.record("", command);
        let (ours, (perf_samples, perfs)) = (percent_complete(&recording), perf(&scratch, command));
        println!(
            "| {name} | {} | {ours:.2}% | {perf_samples} | {perfs:.2}% |",
            recording.samples()
        );
        if ours < 99.5 {
            failures += &format!("{recording}\n");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
#[ignore = "takes minutes; prints totals"]
fn cross_check_100k() {
    let scratch = Scratch::new(&format!("{XZ_INPUT}; {SIGNALS}; {}", go::build(true, "")));
    let go = (
        "Go",
        "sh -c 'for work in chain clock grow collect cgo; do ./goapp $work; done'",
    );
    let signals = (
        "signals",
        "sh -c 'for how in timer nested alternate bare thread; do ./signals $how; done'",
    );
    let mut total = 0;
    while total < 100_000 {
        for (name, command) in [PYTHON, XZ, OPENSSL, CLANG, NODE, go, signals] {
            let recording = cross_check(&scratch, "--no-symbols -F 2999", command);
            let checked = recording.stat("cross_checked");
            println!(
                "{name}: {checked} of {} samples cross-checked",
                recording.samples()
            );
            assert!(checked > 0, "{recording}");
            total += checked;
        }
    }
    println!("{total} samples cross-checked, and the walkers differed on none");
}
