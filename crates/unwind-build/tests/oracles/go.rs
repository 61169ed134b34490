//! Go's frames and stack switches, on the oldest release that we read, one from between, and the
//! newest.

use std::path::Path;

use unspool_elf::VirtualAddress;
use unspool_elf::go::FunctionTable;
use unspool_unwind::{Cfa, Rule, Step};

use crate::readelf::{self, Cell};
use crate::stepping::calls::Calls;
use crate::stepping::tracer::{Pace, trace};
use crate::support::{Binary, Scratch, toolchain};

const STEPS: usize = if cfg!(target_arch = "aarch64") {
    18_000
} else {
    12_000
};

/// Each run, and a part that some of its whole stacks must have.
const RUNS: [(&str, &str); 8] = [
    (
        "./switches grow",
        "main.recurse;runtime.morestack;runtime.newstack",
    ),
    ("./switches yield", "runtime.mcall;runtime.gosched_m"),
    ("./switches collect", ";runtime.systemstack;"),
    ("./switches clock", "runtime.nanotime1;C"),
    ("./switches fault", "main.fault;"),
    ("./switches preempt", "main.spin;runtime.asyncPreempt"),
    (
        "./callbacks here",
        "runtime.goexit;runtime.main;main.main;main._Cfunc_call_back;runtime.cgocall;runtime.asmcgocall;C",
    ),
    (
        "./callbacks thread",
        "runtime.cgocallback;runtime.cgocallbackg",
    ),
];

fn check_release(go: &str) {
    let scratch = Scratch::new(&format!(
        "unset GOROOT GOFLAGS; export GOTOOLCHAIN=local CGO_ENABLED=1 CC=gcc; here=$PWD; cd $SRC/go
         {go} build -buildvcs=false -o $here ./switches
         {go} build -buildvcs=false -o $here -buildmode=pie -ldflags='-s -w' ./callbacks"
    ));
    assert_agrees_with_debug_frame(&Binary::open(&scratch.path("switches")));
    assert_stacks_are_possible(&scratch.path(""));
}

/// Steps through the two programs in `folder`.
fn assert_stacks_are_possible(folder: &Path) {
    let mut calls = Calls::default();
    for (command, part) in RUNS {
        // Where the bursts fall is chance.
        let is_seen = (0..8).any(|_| {
            trace(
                folder,
                &format!("env GOMAXPROCS=1 {command}"),
                Pace::Bursts(STEPS),
                &mut calls,
            );
            calls.whole.keys().any(|stack| stack.contains(part))
        });
        assert!(is_seen, "no stack of {command} has {part}");
    }
    let [whole, cut, in_handlers] = [&calls.whole, &calls.cut, &calls.cut_in_handlers]
        .map(|counts| counts.values().sum::<u64>());
    println!(
        "{whole} whole, {cut} cut: {:#?}, {in_handlers} in handlers: {:#?}",
        calls.cut, calls.cut_in_handlers
    );
    assert!(calls.wrong.is_empty(), "{:#?}", calls.wrong);
    // A signal that happens to arrive inside a stack switch has its whole handler cut.
    assert!(cut * 100 < whole && in_handlers * 10 < whole);
}

/// Go's `.debug_frame` has frame sizes alone, and is wrong wherever a function writes the stack
/// pointer.
fn assert_agrees_with_debug_frame(file: &Binary) {
    let table = FunctionTable::read(&file.elf).unwrap();
    let mut compared = 0;
    for fde in readelf::fdes(file) {
        let function = table.find(VirtualAddress(fde.addresses.start)).unwrap();
        for (addresses, row) in fde.rows().filter(|_| !function.writes_stack_pointer()) {
            match file.rule_at(addresses.start) {
                Rule::Step(Step {
                    cfa: Cfa::Offset { base, offset },
                    ..
                }) => {
                    assert_eq!(
                        Cell::Is((base, offset.into())),
                        row.cfa,
                        "{} at {:#x}",
                        function.name(),
                        addresses.start
                    );
                    compared += 1;
                }
                Rule::Root | Rule::Signal => {
                    assert!(
                        ["runtime.", "_rt0_"]
                            .iter()
                            .any(|start| function.name().starts_with(start))
                    );
                }
                Rule::Unsupported if function.name() == "runtime.(*sigctxt).pushCall" => {}
                other => panic!("{other} in {} at {:#x}", function.name(), addresses.start),
            }
        }
    }
    assert!(compared > 3000);
    assert!(
        file.compiled
            .table
            .rows()
            .all(|row| *row.rule != Rule::Invalid)
    );
}

#[test]
fn stacks_of_go_1_18_are_whole() {
    check_release(&format!("{}/go", toolchain("go-1.18")));
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_go_between_has_whole_stacks() {
    check_release(&format!("{}/go", toolchain("go-1.22")));
}

#[test]
fn stacks_of_the_installed_go_are_whole() {
    check_release("go");
}

#[test]
#[ignore = "runs under make test-kernels"]
fn go_programs_in_a_guest() {
    assert_stacks_are_possible("go".as_ref());
}
