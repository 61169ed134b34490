//! Python, JavaScript, Java and other generated code, in one stack with native frames.

mod generated;
mod java;
mod node;
mod python;
mod python_switches;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Where `scripts/toolchains` has put a release, as a word of a script.
pub(crate) fn toolchain(name: &str) -> String {
    format!("${{UNSPOOL_TOOLCHAINS:-$SCRIPTS/../target/toolchains}}/{name}")
}

/// Runs `check` on every release, and fails at the end.
fn assert_each(runtime: &str, releases: &[&str], check: fn(&str)) {
    let fails = |release: &&&str| {
        let passed = catch_unwind(AssertUnwindSafe(|| {
            check(&toolchain(&format!("{runtime}-{release}")))
        }))
        .is_ok();
        println!(
            "{runtime} {release}: {}",
            if passed { "passed" } else { "FAILED" }
        );
        !passed
    };
    assert_eq!(releases.iter().filter(fails).collect::<Vec<_>>(), [&""; 0]);
}
