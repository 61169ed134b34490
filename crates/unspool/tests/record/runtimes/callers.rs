//! The truth about `Calls.java` and `calls.js`, whose functions have their callers in their names.

use crate::harness::scripts::WALKERS;
use crate::harness::{Recording, Scratch};

/// Checks that each function whose name starts with `run` has its one true caller, in at least
/// `least` samples, and that hardly any of their stacks is cut.
#[track_caller]
pub(super) fn assert_true_callers(recording: &Recording, least: u64) {
    let mut samples = 0;
    let mut cut = 0;
    for (frames, count) in recording.stacks() {
        let mut caller = Some("main");
        let mut has_any = false;
        for frame in frames {
            // These stand for frames that are known to be missing.
            if [
                "[truncated",
                "[anon]",
                "[inlined calls",
                "Interpreter",
                "Builtins_InterpreterEntry",
            ]
            .iter()
            .any(|start| frame.starts_with(start))
            {
                caller = None;
            }
            let Some(name) = own_name(frame) else {
                continue;
            };
            let expected = name.rsplit_once('_').map_or("main", |(outer, _)| outer);
            assert!(
                caller.is_none_or(|caller| caller == expected),
                "{name} is called by {caller:?} in {:?}",
                &frames[frames.len().saturating_sub(8)..]
            );
            caller = Some(name);
            has_any = true;
        }
        if has_any {
            samples += count;
            cut += count * u64::from(frames[0].starts_with("[truncated"));
        }
    }
    assert!(samples >= least, "only {samples}: {recording}");
    assert!(100 * cut <= 2 * samples, "{cut} are cut: {recording}");
}

/// The same for a `command` that a signal handler keeps interrupting.
pub(super) fn assert_true_callers_of_handler(scratch: &Scratch, command: &str) {
    scratch.run("$CC -shared -fPIC $SRC/runtimes/ticking.c -o ticking.so");
    for walker in WALKERS {
        let recording = scratch.record(
            &format!("{walker} -F 1999"),
            &format!("env LD_PRELOAD=./ticking.so {command}"),
        );
        assert_true_callers(&recording, 500);
        let handling = recording.count("...;*run*;...;__restore_rt;on_tick;...");
        assert!(handling >= 10, "{recording}");
    }
}

fn own_name(frame: &str) -> Option<&str> {
    let name = match frame.strip_prefix("Calls") {
        Some(method) => method.split_once('.')?.1,
        None => frame.split_once(" (")?.0,
    };
    let name = name.split("_[").next()?;
    (name == "run" || name.starts_with("run_")).then_some(name)
}
