//! Targets by name, and `--delay`.

use crate::harness::programs::CHAIN;
use crate::harness::scripts::{COPY_PROFILER, RECORD_AS_NOBODY};
use crate::harness::{Cgroup, Scratch};

#[test]
fn a_process_a_unit_and_a_container_are_found_as_people_name_them() {
    let own = std::process::id();
    let id = format!("{own:08x}{}", "c0ffee42".repeat(7));
    let scratch = Scratch::new(&format!(
        "{CHAIN}; cp app named{own}
        printf '#!/bin/sh\\n[ \"$6\" = shop ] && echo {id} || {{ [ $1 = ps ] && echo shop; }}\\n' >docker; chmod +x docker"
    ));
    let cgroup = Cgroup::new(&scratch);
    let mut target = scratch.start_gated(&format!("env BURN_SECONDS=1000 ./named{own}"));
    cgroup.add(&format!("web{own}.service/docker-{id}.scope"), &target);
    scratch.run(&format!("mkdir group/php8.2-{own}.service"));
    target.release();
    let pid = target.pid();
    for flags in [
        format!("-p named{own}"),
        format!("-p ./named{own}"),
        format!("-p {pid} '{pid} {pid}'"),
        format!("--unit web{own}"),
        format!("--container {}", &id[..12]),
        "--container shop".into(),
        format!("--cgroup $(grep ^0:: /proc/{pid}/cgroup)"),
        format!("--cgroup $(sed -n 's/^0:://p' /proc/{pid}/cgroup)"),
        format!("--cgroup $(sed -n 's,^0::/,,p' /proc/{pid}/cgroup)"),
    ] {
        let recording =
            scratch.run_recording(&format!("export PATH=$PWD:$PATH; $RECORD -d 0.3 {flags}"));
        assert!(recording.thread("named*").samples() >= 5, "{recording}");
    }
    for (flags, advice) in [
        (format!("-p nmaed{own}"), format!("did you mean named{own}")),
        (format!("--unit wbe{own}"), format!("did you mean web{own}")),
        (
            format!("--unit web{own}.servce"),
            format!("did you mean web{own}.service"),
        ),
        (
            format!("--unit pph8.2-{own}"),
            format!("did you mean php8.2-{own}"),
        ),
        ("--container shpo".into(), "did you mean shop".into()),
        ("-p ''".into(), "it has found none".into()),
    ] {
        let outcome = scratch.expect(1, &format!("export PATH=$PWD:$PATH; $RECORD {flags}"));
        assert!(outcome.stderr.contains(&advice), "{}", outcome.stderr);
    }
}

#[test]
fn an_empty_cgroup_is_said_to_be_so() {
    let scratch = Scratch::new("");
    let _cgroup = Cgroup::new(&scratch);
    let outcome = scratch.run("$RECORD -d 0.1 --cgroup $(readlink group)");
    outcome.assert_said(&["no process is in it yet"]);
}

#[test]
fn a_script_is_found_by_a_name_that_the_kernel_has_cut_and_pointed_out_by_its_argument() {
    let own = std::process::id();
    let name = format!("s{own}-with-a-long-name");
    let scratch = Scratch::new(&format!(
        "printf '#!/bin/sh\\necho ready; while true; do :; done\\n' >{name}; chmod +x {name}"
    ));
    let target = scratch.start_gated(&format!("./{name} jobs/input{own}"));
    let recording = scratch.run_recording(&format!("$RECORD -d 0.3 -p {name}"));
    assert!(recording.thread("s*").samples() >= 5, "{recording}");
    scratch.expect(1, &format!("$RECORD -d 0.3 -p {name}-too"));
    let outcome = scratch.expect(1, &format!("$RECORD -d 0.3 -p input{own}"));
    outcome.assert_said(&[&format!("it is an argument of pid {} (", target.pid())]);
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

#[test]
fn a_delay_keeps_what_the_command_has_left_without_a_parent() {
    let scratch = Scratch::new(&format!(
        "{CHAIN}; {COPY_PROFILER}; cp app daemon; cp app stranger"
    ));
    // It ends only once the first orphan has been reaped.
    scratch.write(
        "start.sh",
        r#"brief=$(sleep 0.1 >&- & echo $!)
        while kill -0 $brief 2>/dev/null; do sleep 0.02; done
        (BURN_SECONDS=999 ./daemon &)
        sleep 999"#,
    );
    for record in ["$RECORD", RECORD_AS_NOBODY] {
        // A shell that becomes unspool leaves it its jobs as children.
        let recording = scratch.run_recording(&format!(
            "rm -f out.* *.json
            (BURN_SECONDS=999 ./stranger >&- 2>&- & echo $! >job; exec {record} --delay 1.5 -d 0.5 -- sh start.sh)
            kill $(cat job)"
        ));
        assert!(recording.thread("daemon").samples() >= 5, "{recording}");
        assert_eq!(recording.thread("stranger").samples(), 0, "{recording}");
    }
}
