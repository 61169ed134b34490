//! How often `diff --threshold` is right about real recordings. docs/reports.md has the figures.

use crate::shell::Shell;

/// The pairs of recordings that differ in nothing.
const PAIRS: usize = 50;
/// The pairs for each of the two regressions.
const PLANTED_PAIRS: usize = 10;

/// Compares the recordings `{name}1` to `{name}{pairs}` with `same0`, `same1` and so on, prints how
/// their totals changed, and gives the number of pairs that fail the gate.
fn failures(shell: &Shell, rounds: u32, name: &str, pairs: usize) -> usize {
    let mut failed = 0;
    let mut changes = Vec::new();
    for run in 1..=pairs {
        let before = format!("same{}.pb.gz", run - 1);
        let printed = shell.run(&format!(
            "status=0; unspool diff {before} {name}{run}.pb.gz --threshold 5 >text || status=$?
            echo $status $(awk '$1 == \"total\" {{ print $2 }}' text)"
        ));
        let (status, change) = printed.trim().split_once(' ').expect(&printed);
        match status {
            "0" => {}
            "1" => failed += 1,
            _ => panic!("the gate gave no verdict: {printed}"),
        }
        changes.push(change.to_owned());
    }
    let changes = changes.join(" ");
    println!("{rounds} rounds, {name}: {failed} of {pairs} fail; the totals change by {changes}");
    failed
}

/// Records `fixed_work.c` as it is, with a regression in one function, and with one in all of them.
fn assert_the_gate_is_right(rounds: u32) {
    let shell = Shell::new();
    shell.run(&format!(
        "cc -O2 -g $SRC/fixed_work.c -o fixed_work
        for run in $(seq 0 {PAIRS}); do
            unspool record -o same$run.pb.gz -- ./fixed_work {rounds} 0 0
        done
        for run in $(seq {PLANTED_PAIRS}); do
            unspool record -o one$run.pb.gz -- ./fixed_work {rounds} 10 0
            unspool record -o all$run.pb.gz -- ./fixed_work {rounds} 0 20
        done"
    ));
    let false_alarms = failures(&shell, rounds, "same", PAIRS);
    let found_in_one = failures(&shell, rounds, "one", PLANTED_PAIRS);
    let found_in_all = failures(&shell, rounds, "all", PLANTED_PAIRS);
    assert!(false_alarms <= 1, "{false_alarms} false alarms in {PAIRS}");
    assert_eq!(found_in_one, PLANTED_PAIRS);
    assert_eq!(found_in_all, PLANTED_PAIRS);
}

#[test]
#[ignore = "runs under make test-gate"]
fn real_gate_on_functions_that_run_one_after_another() {
    assert_the_gate_is_right(1);
}

#[test]
#[ignore = "runs under make test-gate"]
fn real_gate_on_functions_that_take_turns() {
    assert_the_gate_is_right(500);
}
