//! A function with no symbol is one row, named by its start, wherever it is shown.

use std::collections::BTreeSet;

use crate::harness::{CHAIN, Scratch};

/// A folder with a stripped `app` and, in `debug`, its debug file; and what
/// `main;outer;middle;inner` are shown as.
fn stripped_chain() -> (Scratch, [String; 4]) {
    let scratch = Scratch::new(&format!(
        "{CHAIN} -g; nm app >symbols; mkdir debug; objcopy --only-keep-debug app debug/app.debug; strip app"
    ));
    let symbols = scratch.read("symbols");
    // GNU ld gives a position-independent program's code the address that is its offset.
    let names = ["main", "outer", "middle", "inner"].map(|function| {
        let line = symbols
            .lines()
            .find(|line| line.ends_with(&format!(" {function}")))
            .unwrap();
        format!(
            "app+{:#x}",
            u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap()
        )
    });
    (scratch, names)
}

#[test]
fn every_output_of_record_has_the_start_and_pprof_the_exact_addresses_too() {
    let (scratch, names) = stripped_chain();
    let inner = &names[3];
    let outcome = scratch.run("$RECORD -o out.svg -o firefox.json -- ./app");
    outcome.assert_said(&[inner]);
    let recording = scratch.recording(outcome);
    recording.assert_stacks(&[(100, &format!("app+0x*;*libc*{{2}};{};...", names.join(";")))]);
    assert!(
        scratch.read("out.svg").contains(inner) && scratch.read("firefox.json").contains(inner)
    );

    let profile = &recording.profile;
    let frames = profile.frames.iter();
    let in_inner = frames
        .filter(|frame| frame.placeholder(&profile.mappings[frame.mapping.0 as usize]) == *inner);
    assert!(
        in_inner
            .map(|frame| frame.address)
            .collect::<BTreeSet<_>>()
            .len()
            > 1,
        "{recording}"
    );
    let theirs = scratch
        .run("go tool pprof -top -nodecount=1 out.pb.gz")
        .stdout;
    assert!(theirs.trim_end().ends_with(inner), "{theirs}");

    scratch.run("BURN_SECONDS=0.1 unspool record -o short.pb.gz -- ./app");
    let compared = scratch
        .run("unspool diff --normalize none short.pb.gz out.pb.gz")
        .stdout;
    assert!(compared.contains(inner), "{compared}");
}

#[test]
fn a_profile_that_awaits_its_names_has_the_starts_and_gets_names_and_lines_later() {
    let (scratch, names) = stripped_chain();
    let chain = format!(";{} ", names.join(";"));
    scratch.record("--no-symbols", "./app");
    assert!(scratch.read("out.folded").contains(&chain));
    // The binary is gone, so the starts can only have come from the recording.
    scratch.run("rm app; unspool symbolize out.pb.gz -o again.pb.gz -o again.folded");
    assert!(scratch.read("again.folded").contains(&chain));
    for profile in ["out.pb.gz", "again.pb.gz"] {
        scratch.run(&format!(
            "unspool symbolize {profile} --debug-dir debug -o named.pb.gz -o named.folded"
        ));
        assert!(
            scratch
                .read("named.folded")
                .contains(";main;outer;middle;inner "),
            "{profile}"
        );
        assert!(
            scratch
                .run("unspool report named.pb.gz")
                .stdout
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
    assert!(
        scratch
            .read("named.folded")
            .contains(";main;outer;middle;inner ")
    );
    scratch.run("unspool query --data data -o out.folded");
    assert!(
        scratch
            .read("out.folded")
            .contains(&format!(";{} ", names.join(";")))
    );
}
