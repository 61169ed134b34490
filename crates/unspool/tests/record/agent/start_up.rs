//! What the agent gives up as it starts, and what it and `query` refuse to start with.

use super::query::{LEAST_SAMPLES, count_chain};
use crate::harness::programs::CHAIN;
use crate::harness::scripts::{AS_NOBODY, COPY_PROFILER};
use crate::harness::{Agent, Scratch};

/// As `/proc/PID/status` shows that set.
const CAP_BPF_AND_CAP_PERFMON: &str = "000000c000000000";

/// The guests have kernels that do want it.
#[test]
fn cap_sys_admin_is_given_up_by_every_thread_where_the_kernel_does_not_want_it() {
    let scratch = Scratch::new(&format!(
        "{CHAIN}; {COPY_PROFILER}; cp unspool lesser
        setcap cap_bpf,cap_perfmon,cap_sys_admin=ep unspool
        setcap cap_bpf,cap_perfmon=ep lesser"
    ));
    let without_it = scratch.start(&format!("{AS_NOBODY} ./lesser agent --data other -- true"));
    let threads_that_need_it = if without_it.finish().status == 0 {
        0
    } else {
        1
    };

    scratch.run(&format!(
        "{AS_NOBODY} ./unspool agent --data data -F 199 --walker kernel \
            -- sh -c 'cat /proc/$PPID/task/*/status >threads; exec ./app'"
    ));
    let threads = scratch.read("threads");
    let permitted = threads
        .lines()
        .filter_map(|line| line.strip_prefix("CapPrm:\t"));
    let (plain, others): (Vec<_>, Vec<_>) =
        permitted.partition(|&set| set == CAP_BPF_AND_CAP_PERFMON);
    assert!(plain.len() >= 3, "{threads}");
    assert_eq!(others.len(), threads_that_need_it, "{others:?}");
    assert!(count_chain(&scratch, "") >= LEAST_SAMPLES);
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let scratch = Scratch::new("touch file");
    let target = scratch.start("exec cat");
    let running = Agent::start(&scratch, &format!("--data data -p {}", target.pid()));

    let agent = |status, options: &str| {
        scratch.expect(status, &format!("unspool agent {options} -- touch ran"))
    };
    agent(1, "--data data").assert_said(&["data", "another agent"]);
    agent(1, "--data file").assert_said(&["cannot use the store in file"]);
    agent(1, &format!("--data more --listen {}", running.address))
        .assert_said(&["cannot listen", "in use"]);
    agent(1, "--data more --where thread=a").assert_said(&["by thread"]);
    agent(2, "--data more --label pid=1").assert_said(&["sets pid itself"]);
    agent(2, "--data more --max-age 30").assert_said(&["needs a unit"]);
    agent(2, "--data more --max-size 500").assert_said(&["64K or more"]);
    assert!(!scratch.path("ran").exists());

    let query = |options: &str| scratch.expect(1, &format!("unspool query {options}"));
    query("--data absent").assert_said(&["absent", "no profiles"]);
    query("--data data --since soon").assert_said(&["soon", "03:12"]);
    query("--data data --where unti=a").assert_said(&["no label called unti", "unit"]);
}
