//! The truth about `Calls.java` and `calls.js`, whose functions have their callers in their names.

use crate::harness::Recording;

/// Checks that each function whose name starts with `run` has its one true caller, in at least
/// `least` samples, and that hardly any of their stacks is cut.
#[track_caller]
pub(super) fn assert_true_callers(recording: &Recording, least: u64) {
    let mut samples = 0;
    let mut cut = 0;
    let mut skipping = 0;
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
            if caller.is_some_and(|caller| caller != expected) {
                let is_outer =
                    caller.is_some_and(|caller| caller == "main" || expected.starts_with(caller));
                assert!(is_outer && is_known_to_skip_callers(frames), "{frames:?}");
                skipping += count;
            }
            caller = Some(name);
            has_any = true;
        }
        if has_any {
            samples += count;
            cut += count * u64::from(frames[0].starts_with("[truncated"));
        }
    }
    assert!(samples >= least, "only {samples}: {recording}");
    assert!(skipping <= 3, "{skipping} lack a caller: {recording}");
    assert!(100 * cut <= 2 * samples, "{cut} are cut: {recording}");
}

/// Whether the leaf is in one of the two places where V8's stacks still have that fault, as
/// `docs/runtimes.md` says.
fn is_known_to_skip_callers(frames: &[String]) -> bool {
    let leaf = frames.iter().rfind(|frame| !frame.contains("_[k]"));
    leaf.is_some_and(|leaf| {
        leaf == "Builtins_BaselineOutOfLinePrologue" || leaf.starts_with("run_wasm_outer (")
    })
}

fn own_name(frame: &str) -> Option<&str> {
    let name = match frame.strip_prefix("Calls") {
        Some(method) => method.split_once('.')?.1,
        None => frame.split_once(" (")?.0,
    };
    let name = name.split("_[").next()?;
    (name == "run" || name.starts_with("run_")).then_some(name)
}
