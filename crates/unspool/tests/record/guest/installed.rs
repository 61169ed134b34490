//! What is shipped, on a stock Debian: the package, its unit, the `setcap` that `doctor` advises,
//! the image and the DaemonSet.

use super::{GUEST_PATIENCE, assert_cap_sys_admin_is_confined};
use crate::harness::{CHAIN_STACKS, Recording, Scratch};

/// `installed.sh` has the agent sample five seconds of work at 19 Hz, and an emulator can miss many
/// ticks.
const LEAST_SAMPLES: u64 = 20;

/// Checks that a query's folded text has the stack of `chain.c`, named and from its root.
#[track_caller]
fn assert_has_the_work(folded: &str) {
    let mut samples = 0;
    for line in folded
        .lines()
        .filter(|line| line.contains(";main;outer;middle;inner"))
    {
        assert!(line.starts_with("chain;_start;"), "{line}");
        samples += line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    }
    assert!(samples >= LEAST_SAMPLES, "{folded}");
}

#[test]
#[ignore = "installs and boots a whole system, and needs the package of scripts/dist"]
fn what_is_shipped_samples_on_a_stock_debian() {
    let scratch = Scratch::new(
        "mkdir job; $CC $SRC/chain.c -o job/chain
        cd $SCRIPTS/..
        cp deploy/Dockerfile deploy/daemonset.yaml target/dist/unspool_*_amd64.deb target/dist/unspool-*-x86_64 $OLDPWD/job",
    );
    let boot = scratch.start("$SCRIPTS/guest-system job $SRC/installed.sh");
    println!(
        "{}",
        boot.allow(2 * GUEST_PATIENCE)
            .finish()
            .expect_status(0)
            .stdout
    );
    let out = |name: &str| scratch.read(&format!("job/out/{name}"));
    assert_eq!(out("paranoid"), "3\n");

    for agent in ["unit", "pod"] {
        let log = out(&format!("{agent}.log"));
        assert!(!log.contains("user walker"), "{log}");
        assert_has_the_work(&out(&format!("{agent}.folded")));
        assert_cap_sys_admin_is_confined(&out(&format!("{agent}.threads")));
        assert_eq!(out(&format!("{agent}.health")), "ok\n");
    }
    assert!(out("machine.folded").contains("do_syscall_64_[k]"));
    assert_eq!(out("unit.result"), "success\n");
    assert_eq!(out("serve.log"), "admin 200\nworker 403\n");

    assert!(
        out("before.log").contains("no   record a command"),
        "{}",
        out("before.log")
    );
    assert!(
        out("after.log").contains("complete, with the kernel walker"),
        "{}",
        out("after.log")
    );
    let with_setcap = Recording::read(&scratch.path("job/out/setcap"), out("setcap.log"));
    with_setcap
        .thread("chain")
        .through("main")
        .assert_stacks(CHAIN_STACKS);
    assert!(with_setcap.stat("walked_in_kernel") > 0, "{with_setcap}");
}
