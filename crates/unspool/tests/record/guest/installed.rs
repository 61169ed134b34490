//! What is shipped, on a stock Debian: the package, its unit, the `setcap` that `doctor` advises,
//! the image and the DaemonSet.

use super::capabilities::assert_cap_sys_admin_is_confined;
use super::checks::assert_chain;
use super::machine::{Outputs, PATIENCE};
use crate::harness::{Scratch, folded};

/// `installed.sh` has the agent sample five seconds of work at 19 Hz, which calls for 95.
const LEAST_SAMPLES: u64 = 20;

/// Checks that a query's folded text has the stack of `chain.c`, named and from its root.
#[track_caller]
fn assert_has_the_work(stored: &str) {
    let work = ";main;outer;middle;inner";
    for line in stored.lines().filter(|line| line.contains(work)) {
        assert!(line.starts_with("chain;_start;"), "{line}");
    }
    assert!(folded::count(stored, work) >= LEAST_SAMPLES, "{stored}");
}

#[test]
#[ignore = "installs and boots a whole system, and needs the package of scripts/dist"]
fn what_is_shipped_samples_on_a_stock_debian() {
    let scratch = Scratch::new(
        "mkdir job; $CC $SRC/chain.c -o job/chain; root=$SCRIPTS/..
        cp $root/deploy/Dockerfile $root/deploy/daemonset.yaml job
        cp $root/target/dist/unspool_*_amd64.deb $root/target/dist/unspool-*-x86_64 job",
    );
    let boot = scratch.start("$SCRIPTS/guest-system job $SRC/guest/installed.sh");
    let outcome = boot.allow(2 * PATIENCE).finish().expect_status(0);
    println!("{}", outcome.stdout);
    let out = Outputs(&scratch);
    assert_eq!(out.text("paranoid"), "3\n");

    for agent in ["unit", "pod"] {
        let log = out.text(&format!("{agent}.log"));
        assert!(log.contains("unspool: recording"), "{log}");
        assert!(!log.contains("user walker"), "{log}");
        assert_has_the_work(&out.text(&format!("{agent}.folded")));
        assert_cap_sys_admin_is_confined(&out.text(&format!("{agent}.threads")));
        assert_eq!(out.text(&format!("{agent}.health")), "ok\n");
    }
    out.assert_has("machine.folded", "do_syscall_64_[k]");
    assert_eq!(out.text("unit.result"), "success\n");
    assert_eq!(out.text("serve.log"), "admin 200\nworker 403\n");

    out.assert_has("before.log", "no   record a command");
    out.assert_has("after.log", "complete, with the kernel walker");
    assert_chain(&out, "setcap", "chain");
    let with_setcap = out.recording("setcap");
    assert!(with_setcap.stat("walked_in_kernel") > 0, "{with_setcap}");
}
