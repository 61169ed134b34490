//! Builds programs, records them, and compares the stacks with the truth.

mod job;
mod pattern;
mod recording;
mod scratch;

pub(crate) use job::{Job, Outcome};
pub(crate) use recording::{Recording, Truth};
pub(crate) use scratch::{BURN_SECONDS, Scratch};

pub(crate) const KERNEL: &str = "--walker kernel";
pub(crate) const USER: &str = "--walker user";
pub(crate) const WALKERS: [&str; 2] = [KERNEL, USER];

/// Builds `chain.c` as `app`.
pub(crate) const CHAIN: &str = "$CC $SRC/chain.c -o app";
pub(crate) const CHAIN_STACKS: Truth = &[(100, "START;main;outer;middle;inner")];

/// Defines `colours RED BLUE [FLAGS]`, which builds `colour.c` in two ways.
const COLOURS: &str = r#"colours() {
    red=$1 blue=$2; shift 2
    $CC -DNAME=red -DSIZE=40 $SRC/colour.c -o $red "$@"
    $CC -DNAME=blue -DSIZE=100 $SRC/colour.c -o $blue "$@"
}"#;
pub(crate) const RED: (u64, &str) = (50, "START;main;red;red_inner");
pub(crate) const BLUE: (u64, &str) = (50, "START;main;blue;blue_inner");

/// Runs the script `build`, and checks that both walkers find `truth` in `command`.
#[track_caller]
pub(crate) fn assert_known_stacks(build: &str, command: &str, truth: Truth) {
    let scratch = Scratch::new(build);
    for walker in WALKERS {
        scratch.record(walker, command).assert_stacks(truth);
    }
}

/// The same for a profiler that attaches once `command` waits at its gate.
#[track_caller]
pub(crate) fn assert_known_stacks_on_attaching(build: &str, command: &str, truth: Truth) {
    let scratch = Scratch::new(build);
    for walker in WALKERS {
        scratch
            .attach(walker, vec![scratch.start_gated(command)])
            .assert_stacks(truth);
    }
}
