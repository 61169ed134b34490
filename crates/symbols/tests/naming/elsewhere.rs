//! Naming a profile later, from paths, build ids and code hashes.

use unspool_symbols::{Options, Origin};

use crate::support::{LEDGER, SPLIT, Scratch, name, recorded};

const ONE_ID: &str = "-Wl,--build-id=0x0123456789abcdef";

#[test]
fn the_result_is_that_of_naming_on_the_spot() {
    let by_id = "debug/.build-id/01/23456789abcdef";
    for (flags, moves) in [
        (ONE_ID, "cp full app".to_owned()),
        (ONE_ID, "mv app.debug debug".to_owned()),
        (
            ONE_ID,
            "mv app debug/one; mv app.debug debug/two; mkfifo debug/pipe; ln -s . debug/loop"
                .to_owned(),
        ),
        (
            ONE_ID,
            format!("install -D app {by_id}; mv app.debug {by_id}.debug; rm app"),
        ),
        (ONE_ID, format!("install -D full {by_id}.debug; rm app")),
        (
            "-Wl,--build-id=none",
            "mv app debug/one; mv full debug/two".to_owned(),
        ),
        (
            "-Wl,--build-id=none",
            "objcopy --add-gnu-debuglink=app.debug app; mv app app.debug debug".to_owned(),
        ),
    ] {
        let scratch = Scratch::new(&format!("{LEDGER} {flags}; {SPLIT}; mkdir debug"));
        let (requests, truth) = recorded(&scratch);
        scratch.run(&moves);
        assert_eq!(
            name(&requests, &scratch.searching("debug"), Origin::Search),
            truth,
            "{moves}"
        );
    }
}

#[test]
fn a_debug_file_alone_names_all_but_stubs() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}; mkdir debug"));
    let (requests, mut truth) = recorded(&scratch);
    scratch.run("rm app; mv app.debug debug/any");
    let named = name(&requests, &scratch.searching("debug"), Origin::Search);
    for lines in &mut truth.lines {
        lines.retain(|line| !line.function.ends_with("@plt"));
    }
    assert_eq!(named.lines, truth.lines);
    named.assert_noted(&["app", "only the debug file"]);
}

#[test]
fn another_build_is_never_used() {
    for (flags, difference) in [
        ("", "build id"),
        (ONE_ID, "code"),
        ("-Wl,--build-id=none", "code"),
    ] {
        let scratch = Scratch::new(&format!("{LEDGER} {flags}; cp app full; mkdir debug"));
        let (requests, truth) = recorded(&scratch);
        scratch.run(&format!(
            "{LEDGER} {flags} -DSTEP=4 -Dexported=impostor
             cp app debug/a; objcopy --only-keep-debug app debug/a.debug"
        ));
        let named = name(&requests, &scratch.searching("debug"), Origin::Search);
        assert!(named.is_unnamed(), "{flags}");
        named.assert_noted(&["app", "does not match", difference]);

        scratch.run("mv full debug/b");
        assert_eq!(
            name(&requests, &scratch.searching("debug"), Origin::Search).lines,
            truth.lines,
            "{flags}"
        );
    }
}

#[test]
fn a_link_tells_apart_debug_files_with_one_build_id() {
    let scratch = Scratch::new(&format!(
        "mkdir debug; {LEDGER} {ONE_ID} -DSTEP=4 -Dexported=impostor
         objcopy --only-keep-debug app debug/a
         {LEDGER} {ONE_ID}; {SPLIT}
         objcopy --add-gnu-debuglink=app.debug app; mv app.debug debug/b"
    ));
    let (requests, truth) = recorded(&scratch);
    assert_eq!(
        name(&requests, &scratch.searching("debug"), Origin::Search),
        truth
    );
}

#[test]
fn what_cannot_be_found_or_checked_is_noted() {
    let scratch = Scratch::new(&format!("{LEDGER}; cp app full"));
    let (mut requests, _) = recorded(&scratch);
    scratch.run("rm app");
    let named = name(&requests, &scratch.searching("absent"), Origin::Search);
    named.assert_noted(&[
        "app",
        requests[0].segment.build_id.as_ref().unwrap(),
        "--debug-dir",
    ]);
    named.assert_noted(&["absent", "debug folder"]);

    scratch.run("cp full app");
    requests[0].segment.build_id = None;
    requests[0].segment.code_hash = None;
    let named = name(&requests, &Options::default(), Origin::Search);
    assert!(named.is_unnamed());
    named.assert_noted(&["app", "no build id"]);
}

#[test]
fn bracketed_paths_are_not_searched() {
    let scratch = Scratch::new(&format!("{LEDGER}; cp app full"));
    let (mut requests, _) = recorded(&scratch);
    requests[0].segment.path = "[vdso]".into();
    let named = name(&requests, &scratch.searching("."), Origin::Search);
    assert!(named.is_unnamed() && named.notes.is_empty());
}
