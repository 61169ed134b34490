//! A function with no symbol is one row, named by its start, wherever it is shown.

use std::collections::BTreeSet;

use crate::harness::programs::{CHAIN, CHAIN_FOLDED};
use crate::harness::{Scratch, spends};

/// A folder with a stripped `app` and, in `debug`, its debug file; and what
/// `main;outer;middle;inner` are shown as.
fn stripped_chain() -> (Scratch, [String; 4]) {
    let scratch = Scratch::new(&format!(
        "{CHAIN} -g; mkdir debug; objcopy --only-keep-debug app debug/app.debug; strip app"
    ));
    // GNU ld gives a position-independent program's code the address that is its offset.
    let names = ["main", "outer", "middle", "inner"]
        .map(|function| format!("app+{:#x}", scratch.address_of("debug/app.debug", function)));
    (scratch, names)
}

#[test]
fn every_output_of_record_has_the_start_and_pprof_the_exact_addresses_too() {
    let (scratch, names) = stripped_chain();
    let [.., inner] = &names;
    let outcome = scratch.run("$RECORD -o out.svg -o firefox.json -- ./app");
    outcome.assert_said(&[inner]);
    let recording = scratch.recording(&outcome);
    recording.assert_stacks(&[spends(
        100,
        &format!("app+0x*;*libc*{{2}};{};...", names.join(";")),
    )]);
    scratch.assert_file_has("out.svg", inner);
    scratch.assert_file_has("firefox.json", inner);

    let profile = &recording.profile;
    let mut addresses_in_inner = BTreeSet::new();
    for frame in &profile.frames {
        if frame.placeholder(&profile.mappings[frame.mapping.0 as usize]) == *inner {
            addresses_in_inner.insert(frame.address);
        }
    }
    assert!(addresses_in_inner.len() > 1, "{recording}");
    let theirs = scratch.output("go tool pprof -top -nodecount=1 out.pb.gz");
    assert!(theirs.trim_end().ends_with(inner), "{theirs}");

    scratch.run("BURN_SECONDS=0.1 unspool record -o short.pb.gz -- ./app");
    let compared = scratch.output("unspool diff --normalize none short.pb.gz out.pb.gz");
    assert!(compared.contains(inner), "{compared}");
}

#[test]
fn a_profile_that_awaits_its_names_has_the_starts_and_gets_names_and_lines_later() {
    let (scratch, names) = stripped_chain();
    let chain = format!(";{} ", names.join(";"));
    scratch.record("--no-symbols", "./app");
    scratch.assert_file_has("out.folded", &chain);
    // The binary is gone, so the starts can only have come from the recording.
    scratch.run("rm app; unspool symbolize out.pb.gz -o again.pb.gz -o again.folded");
    scratch.assert_file_has("again.folded", &chain);
    for profile in ["out.pb.gz", "again.pb.gz"] {
        scratch.run(&format!(
            "unspool symbolize {profile} --debug-dir debug -o named.pb.gz -o named.folded"
        ));
        assert!(
            scratch.read("named.folded").contains(CHAIN_FOLDED),
            "{profile}"
        );
        assert!(
            scratch
                .output("unspool report named.pb.gz")
                .contains("chain.c:"),
            "{profile}"
        );
    }
}

#[test]
fn the_agents_store_has_the_starts_and_can_be_named_later() {
    let (scratch, names) = stripped_chain();
    scratch.run("unspool agent -F 199 --data data -- ./app");
    scratch.run("unspool query --data data --debug-dir debug -o named.folded; rm app");
    scratch.assert_file_has("named.folded", CHAIN_FOLDED);
    scratch.run("unspool query --data data -o out.folded");
    scratch.assert_file_has("out.folded", &format!(";{} ", names.join(";")));
}
