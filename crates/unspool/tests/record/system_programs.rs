//! The system's own programs, whose true stacks are not known but must reach their roots.

use crate::harness::programs::{CGO, SIGNALS};
use crate::harness::{Recording, Scratch, cross_check};

struct Program {
    name: &'static str,
    /// It takes a second or a few.
    command: &'static str,
}

const XZ: Program = Program {
    name: "xz -T2",
    command: "xz -T2 -3 --block-size=1MiB -kf numbers",
};
const PYTHON: Program = Program {
    name: "python3",
    command: "/usr/bin/python3 $SRC/workload.py",
};
const OPENSSL_SPEED: Program = Program {
    name: "openssl speed rsa2048",
    command: "openssl speed -seconds 1 rsa2048",
};
const CLANG: Program = Program {
    name: "clang++",
    command: "clang++ -O2 -c $SRC/workload.cc",
};
const RUSTC: Program = Program {
    name: "rustc",
    command: "$(rustc --print sysroot)/bin/rustc -O --emit=obj $SRC/workload.rs",
};
const NODE: Program = Program {
    name: "node",
    command: "node $SRC/workload.js",
};
const GCC_LOOP: Program = Program {
    name: "a shell loop of gcc",
    command: "sh -c 'for i in $(seq 20); do $CC $SRC/chain.c -o app; done'",
};
const GO_WORKLOADS: Program = Program {
    name: "Go",
    command: "sh -c 'for work in chain clock grow collect cgo; do ./goapp $work; done'",
};
const HANDLERS: Program = Program {
    name: "signals",
    command: "sh -c 'for how in timer nested alternate bare thread; do ./signals $how; done'",
};

const XZ_INPUT: &str = "seq 1500000 >numbers";

/// Of the samples that have a user stack.
#[track_caller]
fn percent_complete(recording: &Recording) -> f64 {
    let complete = recording.stat("complete");
    let all = complete + recording.cut();
    assert!(all >= 200, "too few samples for a share: {recording}");
    100.0 * complete as f64 / all as f64
}

#[track_caller]
fn assert_nearly_all_complete(program: Program) {
    let recording = Scratch::new(XZ_INPUT).record("--no-symbols", program.command);
    assert!(percent_complete(&recording) >= 99.0, "{recording}");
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

/// Whether a stack from `perf script`, which has the leaf first, reaches a root.
fn reaches_a_root(frames: &[&str]) -> bool {
    // A stripped program's entry has no name, so the frames that only an entry calls count too.
    const ROOTS: [&str; 6] = [
        " _start ",
        " __libc_start_",
        " start_thread ",
        " clone3 ",
        " __clone3 ",
        " _dl_start",
    ];
    let mut outermost = frames.iter().rev().take(2);
    outermost.any(|frame| ROOTS.iter().any(|root| frame.contains(root)))
}

/// The samples with a user stack that perf has taken.
#[derive(Default)]
struct PerfsSamples {
    all: u32,
    complete: u32,
}

/// Records with perf's defaults for DWARF.
fn record_with_perf(scratch: &Scratch, command: &str) -> PerfsSamples {
    scratch.run(&format!(
        "perf record -q -N -e cpu-clock -F 997 --call-graph dwarf -o perf.data -- {command}"
    ));
    let text =
        scratch.output("perf script -i perf.data --no-inline --max-stack 1024 -F ip,sym,dso");
    let is_user_frame = |line: &&str| !line.is_empty() && !line.trim_start().starts_with("ffff");
    let mut samples = PerfsSamples::default();
    for stack in text.split("\n\n") {
        let frames: Vec<_> = stack.lines().filter(is_user_frame).collect();
        if !frames.is_empty() {
            samples.all += 1;
        }
        if reaches_a_root(&frames) {
            samples.complete += 1;
        }
    }
    samples
}

#[test]
#[ignore = "takes minutes; prints a table"]
fn real_programs_have_no_more_than_one_stack_in_200_cut() {
    let scratch = Scratch::new(XZ_INPUT);
    println!("| Program | Samples | Complete | perf's samples | perf's complete |");
    println!("| --- | --- | --- | --- | --- |");
    let mut failures = String::new();
    for program in [XZ, PYTHON, OPENSSL_SPEED, CLANG, RUSTC, NODE, GCC_LOOP] {
        let recording = scratch.record("", program.command);
        let ours = percent_complete(&recording);
        let perfs = record_with_perf(&scratch, program.command);
        println!(
            "| {} | {} | {ours:.2}% | {} | {:.2}% |",
            program.name,
            recording.samples(),
            perfs.all,
            100.0 * f64::from(perfs.complete) / f64::from(perfs.all)
        );
        if ours < 99.5 {
            failures += &format!("{recording}\n");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
#[ignore = "takes minutes; prints totals"]
fn cross_check_100k_samples_finds_no_difference() {
    let scratch = Scratch::new(&format!("{XZ_INPUT}; {SIGNALS}; {CGO}"));
    let mut total = 0;
    while total < 100_000 {
        for program in [
            PYTHON,
            XZ,
            OPENSSL_SPEED,
            CLANG,
            NODE,
            GO_WORKLOADS,
            HANDLERS,
        ] {
            let recording = cross_check(&scratch, "--no-symbols -F 2999", program.command);
            let checked = recording.stat("cross_checked");
            println!(
                "{}: {checked} of {} samples cross-checked",
                program.name,
                recording.samples()
            );
            total += checked;
        }
    }
    println!("{total} samples cross-checked, and the walkers differed on none");
}
