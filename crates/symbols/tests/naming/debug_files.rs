//! Debug information that is kept outside the binary.

use unspool_elf::Elf;
use unspool_symbols::{Binary, Options, Origin};

use crate::oracles::{addresses_of, assert_same, ledger_addresses, symbolize};
use crate::support::{LEDGER, Named, SPLIT, Scratch, name, on_the_spot, open, record};

const LINK: &str = "objcopy --add-gnu-debuglink=app.debug app";

/// Names `app`, searching the folder `debug`.
fn named(scratch: &Scratch) -> Named {
    let app = scratch.path("app");
    let addresses = ledger_addresses(&scratch.path("full"));
    scratch.run("mkdir -p debug");
    name(
        &record(&app, &addresses),
        &scratch.searching("debug"),
        open(&app),
    )
}

#[track_caller]
fn assert_whole(scratch: &Scratch, case: &str) {
    let named = named(scratch);
    let full = scratch.path("full");
    assert_eq!(named.notes, [""; 0], "{case}");
    assert!(
        named.has(&["record_entry", "record_pair", "exported"]),
        "{case}"
    );
    assert_same(
        &named.lines,
        &symbolize(&full, &ledger_addresses(&full)),
        case,
    );
}

#[test]
fn a_debug_file_is_found_by_link_by_build_id_and_under_any_name() {
    let by_id = "debug/.build-id/$(readelf -n app | sed -n 's|.*Build ID: \\(..\\)|\\1/|p').debug";
    for (flags, place) in [
        ("", LINK.to_owned()),
        ("-Wl,--build-id=none", LINK.to_owned()),
        (
            "",
            format!("{LINK}; install -D app.debug .debug/app.debug; rm app.debug"),
        ),
        ("", format!("install -D app.debug {by_id}")),
        ("", "install -D app.debug debug/some/where".to_owned()),
        (
            "",
            "cp full app; mkdir debug; eu-strip -f debug/other app".to_owned(),
        ),
        (
            "-Wl,--build-id=none",
            format!("{LINK}; install -D app.debug debug/renamed; rm app.debug"),
        ),
        (
            "-Wl,--build-id=none",
            "install -D full debug/unstripped".to_owned(),
        ),
    ] {
        assert_whole(
            &Scratch::new(&format!("{LEDGER} {flags}; {SPLIT}; {place}")),
            &place,
        );
    }
}

#[test]
fn a_debug_file_that_is_missing_or_from_another_build_is_named_and_not_used() {
    for flags in ["", "-Wl,--build-id=none"] {
        let scratch = Scratch::new(&format!("{LEDGER} {flags}; {SPLIT}; {LINK}; rm app.debug"));
        named(&scratch).assert_noted(&["app.debug", "missing"]);
        scratch.run("mkfifo app.debug");
        named(&scratch).assert_noted(&["app.debug", "not a regular file"]);
        scratch.run(&format!(
            "rm app.debug; {LEDGER}2 {flags} -DSTEP=4; objcopy --only-keep-debug app2 app.debug"
        ));
        let named = named(&scratch);
        named.assert_noted(&["app.debug", "does not match"]);
        assert!(named.is_unnamed());
    }
}

#[test]
fn a_container_keeps_its_debug_files_under_its_own_root() {
    let scratch = Scratch::new(&format!(
        "{LEDGER}; {SPLIT}; {LINK}; install -D app.debug root/opt/unspool-test/app.debug"
    ));
    let addresses = ledger_addresses(&scratch.path("full"));
    let mut requests = record(&scratch.path("app"), &addresses);
    requests[0].segment.path = "/opt/unspool-test/app".into();
    let binary = Binary {
        root: Some(scratch.path("root")),
        ..Binary::from(Elf::open(&scratch.path("app")).unwrap())
    };
    let named = name(&requests, &Options::default(), Origin::Open(binary));
    assert_same(
        &named.lines,
        &symbolize(&scratch.path("full"), &addresses),
        "",
    );
}

#[test]
fn split_dwarf_is_read_from_objects_and_packages() {
    for compiler in [
        "gcc -gdwarf-4",
        "gcc -gdwarf-5",
        "clang-19 -gdwarf-4",
        "clang-19 -gdwarf-5",
    ] {
        let scratch = Scratch::new(&format!(
            "{compiler} $CFLAGS $SRC/ledger.c $SRC/audit.c -o full
             {compiler} $CFLAGS -gsplit-dwarf -c $SRC/ledger.c $SRC/audit.c
             {compiler} ledger.o audit.o -o app"
        ));
        assert_whole(&scratch, compiler);
        scratch.run("mkdir debug/objects; mv *.dwo debug/objects");
        assert_whole(&scratch, compiler);
        scratch.run("llvm-dwp-19 debug/objects/*.dwo -o app.dwp; rm -r debug/objects");
        assert_whole(&scratch, compiler);
        scratch.run("mv app.dwp debug/renamed");
        assert_whole(&scratch, compiler);
    }
}

#[test]
fn type_units_do_not_hide_a_split_unit() {
    for compiler in [
        "g++ -fno-ipa-sra",
        "clang-19 -Wno-unused-command-line-argument",
    ] {
        let scratch = Scratch::new(&format!(
            "{compiler} $CFLAGS -gdwarf-5 -gsplit-dwarf -fdebug-types-section -c $SRC/till.cc
             g++ till.o -o app"
        ));
        let named = on_the_spot(
            &scratch.path("app"),
            &addresses_of(&scratch.path("app"), &["retry"]),
        );
        assert!(
            named.has(&["shop::Till<int>::add(int)", "shop::Till<int>::retry(int)"]),
            "{compiler}: {named:?}"
        );
    }
}

#[test]
fn split_dwarf_that_is_missing_or_stale_costs_only_inlined_functions() {
    let compile = "gcc $CFLAGS -g -gsplit-dwarf -c $SRC/ledger.c";
    let scratch = Scratch::new(&format!(
        "{compile}; gcc ledger.o -o app; cp app full; rm ledger.dwo"
    ));
    for (change, state) in [
        ("true".to_owned(), "missing"),
        (format!("{compile} -Dinternal=other"), "does not match"),
    ] {
        scratch.run(&change);
        let named = named(&scratch);
        named.assert_noted(&["ledger.dwo", state]);
        assert!(
            named
                .lines
                .iter()
                .all(|lines| lines.len() == 1 && lines[0].line.is_some())
        );
    }
}

#[test]
fn dwz_files_are_followed_and_checked() {
    for flags in ["", "--dwarf-5", "-M $PWD/common", "-r"] {
        let scratch = Scratch::new(&format!(
            "{LEDGER}; cp app full; cp app twin; dwz -m common {flags} app twin"
        ));
        assert_whole(&scratch, flags);
        scratch.run("mv common debug/renamed");
        assert_whole(&scratch, flags);

        scratch.run("rm debug/renamed");
        let without = named(&scratch);
        without.assert_noted(&["common", "missing"]);
        assert!(!without.functions().contains(&"?"));
        scratch.run(&format!(
            "{LEDGER}2 -Drecord_pair=other; cp app2 app3; dwz -m common {flags} app2 app3"
        ));
        let stale = named(&scratch);
        stale.assert_noted(&["common", "does not match"]);
        assert_eq!(stale.lines, without.lines);
    }
}
