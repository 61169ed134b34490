//! The agent accounts for every sample when it is killed, and when its store is full, locked or
//! gone.

use std::fs::File;
use std::time::Duration;

use nix::sys::signal::Signal;
use unspool_profile::Profile;

use super::query::{LEAST_SAMPLES, QUERY, count_all, count_chain};
use crate::harness::programs::CHAIN;
use crate::harness::{Agent, Backend, Cgroup, Job, Scratch, Totals, await_that};

const SQL: &str = "/usr/bin/python3 $SRC/sql.py";
const LOCK_FOR_WRITING: &str = "'BEGIN IMMEDIATE'";

/// The profile that the command `query` gives.
fn stored(scratch: &Scratch, query: &str) -> Profile {
    scratch.run(&format!("{query} -o out.pb.gz"));
    Profile::read_pprof(File::open(scratch.path("out.pb.gz")).unwrap()).unwrap()
}

/// The rows that a statement gives.
fn select(scratch: &Scratch, statement: &str) -> String {
    scratch.output(&format!("{SQL} '{statement}'"))
}

/// Runs statements on the store from another program, which keeps its locks until it is finished.
fn hold(scratch: &Scratch, statements: &str) -> Job {
    scratch.start_until("ready", &format!("exec {SQL} {statements}"))
}

#[test]
fn being_killed_at_any_moment_loses_nothing_that_was_stored_and_damages_nothing() {
    let scratch = Scratch::new(CHAIN);
    let target = scratch.start_endless();
    let mut stored = 0;
    for round in 0..6 {
        let agent = Agent::start(&scratch, &format!("--data data -p {}", target.pid()));
        agent.await_metric("unspool_store_bytes", |bytes| bytes > 0);
        await_that("the store grows", || count_chain(&scratch, "") > stored);
        let seen = count_chain(&scratch, "");
        // This waits for nothing. It moves the kill to another moment of the interval each round.
        std::thread::sleep(Duration::from_micros(round * 41_300));
        agent.kill();

        stored = count_chain(&scratch, "");
        assert!(stored >= seen, "{stored} are left of {seen}");
        assert_eq!(select(&scratch, "PRAGMA integrity_check"), "ok\n");
    }
}

#[test]
fn a_full_disk_loses_nothing_even_if_it_is_full_from_the_start() {
    let scratch = Scratch::new(&format!("{CHAIN}; mkdir disk"));
    let target = scratch.start_endless();
    let namespace = scratch.start_until(
        "ready",
        "exec unshare -m sh -ec 'mount -t tmpfs -o size=4m none disk; echo ready; cat'",
    );
    let inside = format!("nsenter -t {} -m -w", namespace.pid());
    let fill = || scratch.expect(1, &format!("{inside} sh -c 'cat /dev/zero >disk/filler'"));
    let recover = |agent: &Agent| {
        agent.await_metric("unspool_backlog_samples", |held| held >= 60);
        agent.await_health("cannot store profiles: the disk is full");
        scratch.run(&format!("{inside} rm disk/filler"));
        agent.await_health(" 200 ");
    };

    fill();
    let arguments = format!("--data disk/data -p {}", target.pid());
    let agent = Agent::start_under(&scratch, &inside, &arguments);
    recover(&agent);
    fill();
    recover(&agent);
    let totals = agent.stop();

    let query = format!("{inside} unspool query --data disk/data");
    let profile = stored(&scratch, &query);
    assert_eq!(profile.total(), totals.taken);
    assert_eq!(profile.lost, totals.lost);
    assert_eq!(totals.dropped, 0);
}

#[test]
fn a_locked_store_gets_everything_later_in_order_and_named_while_pushes_go_on() {
    let scratch = Scratch::new(CHAIN);
    let backend = Backend::start(&scratch);
    let group = Cgroup::new(&scratch);
    let push = backend.push_options();
    let agent = Agent::start(&scratch, &format!("--data data --cgroup group {push}"));
    agent.await_metric("unspool_store_bytes", |bytes| bytes > 0);
    let _query_that_never_ends = hold(&scratch, "BEGIN 'SELECT * FROM intervals'");
    let lock = hold(&scratch, LOCK_FOR_WRITING);

    group.run("a", "./app; rm app");
    agent.await_intervals(2);
    let taken = agent.metric("unspool_samples_total");
    agent.await_metric("unspool_push_samples_total", |pushed| pushed == taken);
    agent.await_health("another program has it locked");
    agent.await_metric("unspool_backlog_samples", |held| held == taken);
    assert_eq!(count_all(&scratch, ""), 0);

    lock.finish();
    agent.await_metric("unspool_backlog_samples", |held| held == 0);
    assert_eq!(agent.stop().dropped, 0);
    assert_eq!(count_all(&scratch, ""), taken);
    assert!(count_chain(&scratch, "") >= LEAST_SAMPLES);
    let pairs = "SELECT count(*) FROM intervals a JOIN intervals b ON b.id = a.id + 1";
    assert_ne!(select(&scratch, pairs), "0\n");
    let out_of_order = format!("{pairs} WHERE b.start < a.end");
    assert_eq!(select(&scratch, &out_of_order), "0\n");
}

#[test]
fn what_overflows_the_backlog_is_counted_and_what_is_held_at_the_end_gets_a_last_try() {
    let scratch = Scratch::new(CHAIN);
    let target = scratch.start_endless();
    let arguments = format!("--data data --backlog-size 64K -p {}", target.pid());
    let mut agent = Agent::start(&scratch, &arguments);
    let lock = hold(&scratch, LOCK_FOR_WRITING);
    agent.job.await_text("have filled --backlog-size");
    agent.await_intervals(4);
    // It can pass its limit by the names of the frames that it already holds.
    let held = agent.metric("unspool_backlog_bytes");
    assert!((32_000..80_000).contains(&held), "{held}");

    agent.job.signal(Signal::SIGTERM);
    agent.job.await_text("that found no room");
    lock.finish();
    let totals = Totals::of(&agent.job.finish().expect_status(0));
    let profile = stored(&scratch, QUERY);
    assert!(totals.dropped > 0);
    assert_eq!(profile.total() + totals.dropped, totals.taken);
    assert_eq!(profile.lost, totals.lost + totals.dropped);
}

#[test]
fn a_store_that_is_locked_from_start_to_end_costs_no_push_and_fails_the_agent() {
    let scratch = Scratch::new(CHAIN);
    let backend = Backend::start(&scratch);
    scratch.run("unspool agent --data data --where pid=0 -- true");
    let statements = "'PRAGMA locking_mode = EXCLUSIVE' 'BEGIN EXCLUSIVE'";
    let lock = hold(&scratch, statements);

    let push = backend.push_options();
    let command = format!("unspool agent -F 199 --data data {push} -- ./app");
    let outcome = scratch.expect(1, &command);
    let Totals { taken, dropped, .. } = Totals::of(&outcome);
    outcome.assert_said(&[&format!("did not take the last {taken} samples"), "locked"]);
    outcome.assert_said(&[&format!("pushed {taken} samples")]);
    assert!(taken >= LEAST_SAMPLES, "{outcome:?}");
    assert_eq!(dropped, taken);
    assert!(backend.requests().contains("/profiles"));

    lock.finish();
    assert_eq!(count_all(&scratch, ""), 0);
}

#[test]
fn a_store_that_is_moved_or_deleted_is_made_anew() {
    let scratch = Scratch::new(&format!("{CHAIN}; mkdir old"));
    let target = scratch.start_endless();
    let agent = Agent::start(&scratch, &format!("--data data -p {}", target.pid()));
    // A query fails while there is no store.
    let has_stacks = || scratch.start(QUERY).finish().stdout.contains("inner");
    await_that("there is a store", has_stacks);
    for removal in [
        "mv data/profiles.db old/",
        "rm data/profiles.db*",
        "mv data gone",
    ] {
        scratch.run(removal);
        await_that(&format!("there is a store after `{removal}`"), has_stacks);
    }

    let second = scratch.expect(1, "unspool agent --data data -- true");
    second.assert_said(&["another agent"]);
    assert_eq!(agent.stop().dropped, 0);
    assert!(scratch.output("unspool query --data old").contains("inner"));
}
