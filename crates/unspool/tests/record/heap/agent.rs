//! `agent --heap`, and what `query` and `serve` make of its store.

use super::probes::Probed;
use crate::harness::{Agent, Scratch, folded};

fn stored(scratch: &Scratch, measure: &str, function: &str) -> u64 {
    let text = scratch.output(&format!(
        "unspool query --data store --sample-type {measure} -o -"
    ));
    folded::count(&text, function)
}

#[test]
fn allocations_add_up_over_intervals_and_what_is_in_use_is_a_level() {
    let scratch = Probed::build("");
    let mut target = Probed::start(&scratch);
    let agent = Agent::start(
        &scratch,
        &format!("--heap --data store -p {}", target.job.pid()),
    );
    for commands in ["kh", "k", "r", "k"] {
        target.give(commands);
        agent.await_intervals(2);
    }
    agent.stop();
    assert_eq!(stored(&scratch, "alloc_space", "main;keeps"), 3 * 409_600);
    assert_eq!(stored(&scratch, "alloc_space", "main;holds"), 409_600);
    assert_eq!(stored(&scratch, "inuse_space", "main;keeps"), 3 * 409_600);
    assert_eq!(stored(&scratch, "inuse_objects", "main;keeps"), 3 * 6400);
    assert_eq!(stored(&scratch, "inuse_space", "main;holds"), 0);
    let labels = scratch.output("unspool query --data store --sample-type inuse_space --labels");
    assert!(labels.contains("1.17 MiB  thread=app"), "{labels}");
    scratch
        .expect(1, "unspool query --data store --sample-type leaks")
        .assert_said(&["no measure called leaks", "inuse_space"]);

    let server = scratch.start_until("http://", "exec unspool serve --data store --listen 0");
    let get = |path: &str| {
        scratch.output(&format!(
            "curl -sf 'http://{}/{path}'",
            server.announced_address()
        ))
    };
    assert_eq!(
        folded::count(&get("profile.folded?sample_type=inuse_space"), "keeps"),
        3 * 409_600
    );
    assert!(
        get("api/measures").contains(r#"{"is_level":true,"name":"inuse_space","unit":"bytes"}"#)
    );
    assert!(get("api/series?sample_type=inuse_space").contains("1228800"));
}

#[test]
fn a_commands_heap_is_stored_beside_its_cpu_time_and_in_none_of_that() {
    let scratch = Scratch::new("$CC $SRC/heap/traffic.c -o app");
    let outcome =
        scratch.run("unspool agent --heap -F 499 --interval 100ms --data store -- ./app 4096");
    let totals = crate::harness::Totals::of(&outcome);
    assert_eq!(stored(&scratch, "samples", ""), totals.taken);
    assert!(totals.taken > 0 && totals.taken < 10_000, "{totals:?}");
    super::truth::assert_within(
        10,
        stored(&scratch, "alloc_space", "main;small"),
        4096 << 20,
        "small",
    );

    // Only the interval in which a process ends has what it held. With short ones, another may begin
    // before the agent has heard of the end.
    scratch.run("rm -r store; unspool agent --heap --interval 1h --data store -- ./app 4096");
    super::truth::assert_within(
        40,
        stored(&scratch, "inuse_space", "main;leak"),
        4096 * 30 * 1024,
        "leak",
    );
}
