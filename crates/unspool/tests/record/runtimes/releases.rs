//! Runs one check on several releases of a runtime.

use std::panic::catch_unwind;

use crate::harness::scripts::toolchain;

/// Calls `check` with the folder of each release, and fails at the end if any call did.
#[track_caller]
pub(super) fn assert_each(runtime: &str, releases: &[&str], check: fn(&str)) {
    let mut failed = Vec::new();
    for release in releases {
        let prefix = toolchain(&format!("{runtime}-{release}"));
        if catch_unwind(|| check(&prefix)).is_ok() {
            println!("{runtime} {release}: passed");
        } else {
            println!("{runtime} {release}: FAILED");
            failed.push(release);
        }
    }
    assert!(failed.is_empty(), "{runtime} {failed:?} failed");
}
