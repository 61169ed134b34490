//! Go's function table.

use unspool_elf::Elf;
use unspool_symbols::Line;

use crate::oracles::{addresses_of, assert_same, functions, symbolize};
use crate::support::{Scratch, on_the_spot};

/// A script's word for the `go` that scripts/toolchains installs under this name.
fn go_release(name: &str) -> String {
    let toolchains = concat!(
        "${UNSPOOL_TOOLCHAINS:-",
        env!("CARGO_MANIFEST_DIR"),
        "/../../target/toolchains}"
    );
    format!("env -u GOROOT -u GOFLAGS GOTOOLCHAIN=local {toolchains}/{name}/bin/go")
}

/// Changes the bytes of the file `name`, given where one of its sections starts.
fn patch(scratch: &Scratch, name: &str, section: &str, change: impl Fn(&mut [u8], usize)) {
    let path = scratch.path(name);
    let start = Elf::open(&path).unwrap().section(section).unwrap().offset.0 as usize;
    let mut bytes = std::fs::read(&path).unwrap();
    change(&mut bytes, start);
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn go_agrees_with_its_own_addr2line_and_with_its_dwarf() {
    let scratch =
        Scratch::new("go build -o app $SRC/go/main.go; llvm-objcopy-19 --strip-all app stripped");
    let app = scratch.path("app");
    let runtime = functions(&app, &[])
        .into_iter()
        .filter(|(name, _)| name.starts_with("runtime.gc"));
    let mut addresses = addresses_of(&app, &["main.outer"]);
    addresses.extend(
        runtime
            .filter(|(name, _)| !name.ends_with(".abi0"))
            .flat_map(|(_, code)| code.step_by(61)),
    );
    let named = on_the_spot(&app, &addresses);
    assert!(
        named.has(&["main.leaf", "main.folded", "main.outer"]) && named.notes.is_empty(),
        "{:?}",
        named.notes
    );
    assert_eq!(on_the_spot(&scratch.path("stripped"), &addresses), named);

    // Go's addr2line prints the outermost function, then the innermost place.
    let list: String = addresses
        .iter()
        .map(|address| format!("{address:#x}\n"))
        .collect();
    std::fs::write(scratch.path("list"), list).unwrap();
    let theirs: Vec<String> = scratch
        .run("go tool addr2line app < list")
        .lines()
        .map(str::to_owned)
        .collect();
    let ours = named.lines.iter().flat_map(|lines| {
        let place = format!(
            "{}:{}",
            lines[0].file.as_ref().unwrap(),
            lines[0].line.unwrap()
        );
        [lines.last().unwrap().function.clone(), place]
    });
    assert_same(&ours.collect::<Vec<_>>(), &theirs, "addr2line");

    let own = addresses_of(&app, &["main.outer"]);
    assert_same(&named.lines[..own.len()], &symbolize(&app, &own), "DWARF");
}

#[test]
fn a_build_without_symbols_keeps_its_inlining() {
    let scratch = Scratch::new(
        "go build -o full $SRC/go/main.go; go build -ldflags='-s -w' -o app $SRC/go/main.go",
    );
    let addresses = addresses_of(&scratch.path("full"), &["main.outer", "runtime.goexit"]);
    let named = on_the_spot(&scratch.path("app"), &addresses);
    assert_eq!(named, on_the_spot(&scratch.path("full"), &addresses));
    assert!(
        named.has(&["main.leaf", "main.folded", "main.outer"]) && named.has(&["runtime.goexit"])
    );
}

#[test]
fn c_in_a_cgo_program_is_named_from_symbols_and_dwarf() {
    for flags in ["", "-buildmode=pie -ldflags=-extldflags=-fuse-ld=lld"] {
        let scratch = Scratch::new(&format!(
            "CGO_ENABLED=1 go build {flags} -o app $SRC/cgo/main.go"
        ));
        let truth = functions(&scratch.path("app"), &[]);
        let named = on_the_spot(
            &scratch.path("app"),
            &["in_c", "runtime.goexit.abi0"].map(|name| truth[name].start),
        );
        assert_eq!(named.functions(), ["in_c", "runtime.goexit"], "{flags}");
        assert_eq!(named.lines[0][0].line, Some(3), "{flags}");
    }
}

#[test]
fn the_oldest_and_the_newest_release_have_the_inlining_of_their_dwarf() {
    for release in ["go-1.18", "go-1.27"] {
        let go = go_release(release);
        let scratch = Scratch::new(&format!(
            "{go} build -ldflags=-compressdwarf=false -o full $SRC/go/main.go; strip full -o app"
        ));
        let addresses = addresses_of(&scratch.path("full"), &["main.outer"]);
        let named = on_the_spot(&scratch.path("app"), &addresses);
        assert!(
            named.has(&["main.leaf", "main.folded", "main.outer"]) && named.notes.is_empty(),
            "{named:?}"
        );
        assert_same(
            &named.lines,
            &symbolize(&scratch.path("full"), &addresses),
            release,
        );
    }
}

#[test]
fn inlining_that_is_not_where_a_known_release_has_it_is_noted_and_never_guessed() {
    let scratch = Scratch::new(&format!(
        "{} build -o full $SRC/go/main.go",
        go_release("go-1.27")
    ));
    let addresses = addresses_of(&scratch.path("full"), &["main.outer"]);
    let truth = on_the_spot(&scratch.path("full"), &addresses);
    // A release that adds two fields to `moduledata`, after `etext`.
    patch(&scratch, "full", ".go.module", |bytes, module| {
        bytes.copy_within(module + 8 * 24..module + 8 * 46, module + 8 * 26);
    });
    scratch.run("llvm-objcopy-19 --strip-all full app");

    let named = on_the_spot(&scratch.path("app"), &addresses);
    assert_eq!(named.notes.len(), 1, "{:?}", named.notes);
    named.assert_noted(&["go1.27.3", "not understood", "inlined"]);
    let bare = [Line::without_source("main.outer".into())];
    for (lines, true_lines) in named.lines.iter().zip(&truth.lines) {
        if true_lines.len() == 1 {
            assert_eq!(lines, true_lines);
        } else {
            assert_eq!(lines, &bare);
        }
    }
    assert_eq!(
        on_the_spot(&scratch.path("full"), &addresses).lines,
        truth.lines,
        "DWARF makes up for it"
    );
}

#[test]
fn a_table_of_an_unknown_kind_is_noted_and_never_read() {
    let scratch = Scratch::new(&format!(
        "{} build -o full $SRC/go/main.go",
        go_release("go-1.27")
    ));
    let addresses = addresses_of(&scratch.path("full"), &["main.outer"]);
    scratch.run("llvm-objcopy-19 --strip-all full app");
    patch(&scratch, "app", ".gopclntab", |bytes, magic| {
        bytes[magic] += 1;
    });
    let named = on_the_spot(&scratch.path("app"), &addresses);
    assert!(named.is_unnamed() && named.notes.len() == 1, "{named:?}");
    named.assert_noted(&["go1.27.3", "not understood"]);
}
