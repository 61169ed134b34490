//! The agent names frames while their files can be read, and does not hold those files for ever.

use std::fs;

use super::query::{LEAST_SAMPLES, QUERY, count, count_all, count_chain};
use crate::harness::programs::CHAIN;
use crate::harness::{Agent, Cgroup, Scratch, await_that};

/// Whether the store has the samples of the copy of `chain.c` called `thread`, all with names.
fn has_named_chain(scratch: &Scratch, thread: &str) -> bool {
    let options = format!("--where thread={thread}");
    count_chain(scratch, &options) >= LEAST_SAMPLES
        && count(scratch, &options, &format!(";{thread}+0x")) == 0
}

#[test]
fn names_outlive_a_deleted_binary_a_container_and_python_even_if_the_agent_is_killed() {
    let scratch = Scratch::new("$CC -g $SRC/chain.c -o app; cp app inside");
    let group = Cgroup::new(&scratch);
    let agent = Agent::start(&scratch, "--data data --cgroup group");
    group.run(
        "a",
        "./app; rm app
        unshare -m sh -ec 'mount -t tmpfs none /mnt; mv inside /mnt; /mnt/inside'
        /usr/bin/python3 $SRC/runtimes/bare.py",
    );
    let has_python = || count(&scratch, "--where thread=python3", "outer (bare.py)");
    let has_all_three = || {
        has_python() >= LEAST_SAMPLES
            && has_named_chain(&scratch, "app")
            && has_named_chain(&scratch, "inside")
    };
    agent.await_metric("unspool_store_bytes", |bytes| bytes > 0);
    await_that("the store has all three programs", has_all_three);
    agent.kill();

    assert!(has_all_three());
    scratch.run(&format!("{QUERY} --where thread=app >report"));
    scratch.assert_file_has("report", "chain.c:");
}

/// Whether the agent has a descriptor for the file called `app`, deleted or not.
fn has_app_open(agent: &Agent) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", agent.job.pid())).unwrap();
    let mut files = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    files.any(|file| file.to_string_lossy().contains("/app"))
}

#[test]
fn old_profiles_are_deleted_and_a_deleted_binary_is_closed() {
    let scratch = Scratch::new(CHAIN);
    let group = Cgroup::new(&scratch);
    let target = scratch.start_endless();
    group.add("a", &target);
    let agent = Agent::start(&scratch, "--data data --cgroup group --max-age 2s");
    // The cgroup must not become empty, which would end the agent.
    let sleeper = scratch.start("exec cat");
    group.add("a", &sleeper);
    agent.await_metric("unspool_store_bytes", |bytes| bytes > 0);
    await_that("the store has samples", || count_chain(&scratch, "") > 0);
    assert!(has_app_open(&agent));

    drop(target);
    scratch.run("rm app");
    await_that("the agent closes app", || !has_app_open(&agent));
    await_that("the store is empty", || count_all(&scratch, "") == 0);
    agent.stop();
}
