//! Targets by name, and `--delay`.

use crate::harness::programs::CHAIN;
use crate::harness::{Cgroup, Scratch};

#[test]
fn a_process_a_unit_and_a_container_are_found_as_people_name_them() {
    let own = std::process::id();
    let id = format!("{own:08x}{}", "c0ffee42".repeat(7));
    let scratch = Scratch::new(&format!(
        "{CHAIN}; cp app named{own}
        printf '#!/bin/sh\\n[ \"$6\" = shop ] && echo {id}\\n' >docker; chmod +x docker"
    ));
    let cgroup = Cgroup::new(&scratch);
    let mut target = scratch.start_gated(&format!("env BURN_SECONDS=1000 ./named{own}"));
    cgroup.add(&format!("web{own}.service/docker-{id}.scope"), &target);
    target.release();
    let pid = target.pid();
    for flags in [
        format!("-p named{own}"),
        format!("-p {pid} '{pid} {pid}'"),
        format!("--unit web{own}"),
        format!("--container {}", &id[..12]),
        "--container shop".into(),
        format!("--cgroup $(grep ^0:: /proc/{pid}/cgroup)"),
        format!("--cgroup $(sed -n 's/^0:://p' /proc/{pid}/cgroup)"),
    ] {
        let recording =
            scratch.run_recording(&format!("export PATH=$PWD:$PATH; $RECORD -d 0.3 {flags}"));
        assert!(recording.thread("named*").samples() >= 5, "{recording}");
    }
    for (flags, advice) in [
        (format!("-p nmaed{own}"), format!("did you mean named{own}")),
        (format!("--unit wbe{own}"), format!("did you mean web{own}")),
        (
            "--container no-such-one".into(),
            "no running container".into(),
        ),
    ] {
        let outcome = scratch.expect(1, &format!("$RECORD {flags}"));
        assert!(outcome.stderr.contains(&advice), "{}", outcome.stderr);
    }
}

#[test]
fn a_delay_leaves_out_what_ran_before_it_had_passed() {
    let scratch = Scratch::new(&format!("{CHAIN}; cp app early"));
    let command = "sh -c 'BURN_SECONDS=0.01 ./early; while true; do ./app; done'";
    let recording = scratch.record("--delay 1.5 -d 0.5", command);
    assert!(recording.thread("app").samples() >= 5, "{recording}");
    assert_eq!(recording.thread("early").samples(), 0, "{recording}");
    let outcome = scratch.expect(1, "$RECORD --delay 1m -- true");
    assert!(
        outcome.stderr.contains("the delay had not passed"),
        "{}",
        outcome.stderr
    );
}
