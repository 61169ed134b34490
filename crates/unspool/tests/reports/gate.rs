//! How often `diff --threshold` is right about real recordings. docs/reports.md has the figures.

use crate::shell::Shell;

const PAIRS: usize = 50;
const PLANTED_PAIRS: usize = 10;

/// How many of these pairs of recordings fail the gate.
fn failures(shell: &Shell, what: &str, pairs: impl Iterator<Item = [String; 2]>) -> usize {
    let (mut failed, mut totals) = (0, Vec::new());
    for [before, after] in pairs {
        let outcome = shell.run(&format!(
            "status=0; unspool diff {before}.pb.gz {after}.pb.gz --threshold 5 >text || status=$?
            echo $status $(awk '$1 == \"total\" {{ print $2 }}' text)"
        ));
        let (status, total) = outcome.trim().split_once(' ').unwrap();
        assert!(status == "0" || status == "1", "{outcome}");
        failed += usize::from(status == "1");
        totals.push(total.to_owned());
    }
    println!(
        "{what}: {failed} of {} fail; the totals change by {}",
        totals.len(),
        totals.join(" ")
    );
    failed
}

fn check(rounds: u32) {
    let shell = Shell::new();
    shell.run(&format!(
        "cc -O2 -g $SRC/fixed_work.c -o fixed_work
        for run in $(seq 0 {PAIRS}); do unspool record -o same$run.pb.gz -- ./fixed_work {rounds} 0 0; done
        for run in $(seq {PLANTED_PAIRS}); do
            unspool record -o one$run.pb.gz -- ./fixed_work {rounds} 10 0
            unspool record -o all$run.pb.gz -- ./fixed_work {rounds} 0 20
        done"
    ));
    let against_same = |name: &str, pairs| {
        let pairs = (1..=pairs).map(|run| [format!("same{}", run - 1), format!("{name}{run}")]);
        failures(&shell, &format!("{rounds} rounds, {name}"), pairs)
    };
    let false_alarms = against_same("same", PAIRS);
    let found = [
        against_same("one", PLANTED_PAIRS),
        against_same("all", PLANTED_PAIRS),
    ];
    assert!(false_alarms <= 1, "{false_alarms} false alarms in {PAIRS}");
    assert_eq!(found, [PLANTED_PAIRS; 2]);
}

#[test]
#[ignore = "runs under make test-gate"]
fn real_gate_on_functions_that_run_one_after_another() {
    check(1);
}

#[test]
#[ignore = "runs under make test-gate"]
fn real_gate_on_functions_that_take_turns() {
    check(500);
}
