//! Inlined functions and lines.

use std::path::Path;

use unspool_symbols::Line;

use crate::oracles::{addresses_of, assert_same, functions, ledger_addresses, symbolize};
use crate::support::{LEDGER, Scratch, addresses_in, on_the_spot};

#[derive(Debug, PartialEq)]
struct Place<'a> {
    file: Option<&'a str>,
    line: Option<u32>,
}

/// The lines of each address, without their functions.
fn places(addresses: &[Vec<Line>]) -> Vec<Vec<Place<'_>>> {
    let mut all = Vec::new();
    for lines in addresses {
        let places = lines.iter().map(|line| Place {
            file: line.file.as_deref(),
            line: line.line,
        });
        all.push(places.collect());
    }
    all
}

fn places_without_folders(addresses: &[Vec<Line>]) -> Vec<Vec<Place<'_>>> {
    let mut all = places(addresses);
    for place in all.iter_mut().flatten() {
        place.file = place.file.and_then(|file| file.rsplit('/').next());
    }
    all
}

#[test]
fn c_agrees_with_llvm_symbolizer() {
    let sources = "$CFLAGS $SRC/ledger.c $SRC/audit.c -o app";
    let bare = "-fuse-ld=lld -nostdlib -shared -fPIC";
    for build in [
        format!("gcc -gdwarf-5 {sources}"),
        format!("gcc -gdwarf-4 -no-pie {sources}"),
        format!("gcc -gdwarf-2 {sources}"),
        format!("gcc -g -gdwarf64 {sources}"),
        format!("gcc -g -flto {sources}"),
        format!("gcc -g -gz {sources}"),
        format!("gcc -g {sources}; objcopy --compress-debug-sections=zstd app"),
        format!("gcc -g -fuse-ld=mold {sources}"),
        format!("clang-19 -gdwarf-5 -fuse-ld=lld -ffunction-sections {sources}"),
        format!("clang-19 -gdwarf-4 -ffunction-sections {sources}"),
        format!("clang-19 -g --target=aarch64-linux-gnu {bare} {sources}"),
        format!("clang-19 -g --target=i386-linux-gnu {bare} {sources}"),
    ] {
        let scratch = Scratch::new(&build);
        let addresses = ledger_addresses(&scratch.path("app"));
        let named = on_the_spot(&scratch.path("app"), &addresses);
        assert_same(
            &named.lines,
            &symbolize(&scratch.path("app"), &addresses),
            &build,
        );
        // A single address is named from its own unit alone.
        for (&address, lines) in addresses.iter().zip(&named.lines).step_by(7) {
            let alone = on_the_spot(&scratch.path("app"), &[address]);
            assert_eq!(&alone.lines[0], lines, "{build}");
        }
        assert!(
            named.has(&["record_entry", "record_pair", "exported"]) && named.notes.is_empty(),
            "{build}"
        );
    }
}

#[test]
fn dwarf_names_functions_when_symbols_are_gone() {
    let scratch = Scratch::new(&format!(
        "{LEDGER}; objcopy --strip-all --keep-section='.debug_*' app bare
         objcopy --compress-debug-sections=zlib-gnu bare"
    ));
    let addresses = ledger_addresses(&scratch.path("app"));
    assert_same(
        &on_the_spot(&scratch.path("bare"), &addresses).lines,
        &symbolize(&scratch.path("app"), &addresses),
        "",
    );
}

#[test]
fn cpp_keeps_parameters_and_clones() {
    let scratch = Scratch::new("g++ $CFLAGS -g -fno-ipa-sra $SRC/till.cc -o app");
    let addresses = addresses_of(&scratch.path("app"), &["retry", "refund"]);
    let named = on_the_spot(&scratch.path("app"), &addresses);
    assert!(
        named.has(&["shop::Till<int>::add(int)", "shop::Till<int>::retry(int)"]),
        "{named:?}"
    );
    assert!(named.has(&["shop::refund(int) [clone .cold]"]), "{named:?}");
    assert_same(
        &places(&named.lines),
        &places(&symbolize(&scratch.path("app"), &addresses)),
        "",
    );
}

#[test]
fn rust_has_no_hashes_in_either_mangling() {
    for flags in [
        "",
        "-Csymbol-mangling-version=v0",
        "-Csplit-debuginfo=packed",
        "-Csplit-debuginfo=unpacked",
    ] {
        let scratch = Scratch::new(&format!(
            "rustc -O -g -Cprefer-dynamic {flags} $SRC/app.rs -o app"
        ));
        let addresses = addresses_of(&scratch.path("app"), &["3app5outer"]);
        let named = on_the_spot(&scratch.path("app"), &addresses);
        assert!(
            named
                .lines
                .iter()
                .flatten()
                .any(|line| line.function == "app::folded_in"),
            "{flags}: {named:?}"
        );
        assert!(
            named.functions().iter().all(|&name| name == "app::outer"),
            "{flags}: {named:?}"
        );
        assert_same(
            &places(&named.lines),
            &places(&symbolize(&scratch.path("app"), &addresses)),
            flags,
        );
    }
}

#[test]
fn discarded_functions_name_nothing() {
    for compiler in [
        "gcc -gdwarf-5",
        "gcc -gdwarf-4",
        "clang-19 -gdwarf-5",
        "gcc -g -gsplit-dwarf",
    ] {
        for linker in ["bfd", "gold", "lld", "mold"] {
            let case = format!("{compiler} -fuse-ld={linker}");
            let scratch = Scratch::new(&format!(
                "{case} $CFLAGS -ffunction-sections -Wl,--gc-sections $SRC/discarded.c -o app"
            ));
            let app = scratch.path("app");
            let main = functions(&app, &[])["main"].clone();
            let addresses = addresses_in(&app, &[".text", ".init"]);
            let named = on_the_spot(&app, &addresses);
            for (address, lines) in addresses.iter().zip(&named.lines) {
                let line = lines.last().and_then(|outer| outer.line);
                let is_right = if main.contains(address) {
                    line.is_none_or(|line| line >= 10)
                } else {
                    line.is_none()
                };
                assert!(
                    is_right && lines.iter().all(|line| line.function != "discarded"),
                    "{case}: {lines:?}"
                );
            }
            assert!(
                named.has(&["record_entry", "record_pair", "main"]),
                "{case}"
            );
        }
    }
}

#[test]
fn the_c_library_agrees_with_llvm_symbolizer() {
    let path = Scratch::new("").run("realpath $(gcc -print-file-name=libc.so.6)");
    let path = Path::new(path.trim());
    let exported = functions(path, &["--dynamic"])
        .into_values()
        .filter(|function| !function.is_empty());
    let addresses: Vec<u64> = exported
        .step_by(4)
        .map(|function| function.start.midpoint(function.end - 1))
        .collect();
    let named = on_the_spot(path, &addresses);
    assert!(
        named.notes.is_empty(),
        "is libc6-dbg installed? {:?}",
        named.notes
    );
    // LLVM joins a relative directory to a unit's own in another way, so folders are left out.
    assert_same(
        &places_without_folders(&named.lines),
        &places_without_folders(&symbolize(path, &addresses)),
        "libc",
    );
    assert!(
        named
            .lines
            .iter()
            .flatten()
            .all(|line| !line.function.contains("__GI_") && !line.function.contains('@'))
    );
}
