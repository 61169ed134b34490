//! Go's function table.

use crate::oracles::{addresses_of, assert_same, functions, symbolize};
use crate::support::{Scratch, on_the_spot};

#[test]
fn go_agrees_with_its_own_addr2line_and_with_its_dwarf() {
    let scratch = Scratch::new("go build -o app $SRC/go/main.go; llvm-objcopy-19 --strip-all app stripped");
    let app = scratch.path("app");
    let runtime = functions(&app, &[]).into_iter().filter(|(name, _)| name.starts_with("runtime.gc"));
    let mut addresses = addresses_of(&app, &["main.outer"]);
    addresses.extend(runtime.filter(|(name, _)| !name.ends_with(".abi0")).flat_map(|(_, code)| code.step_by(61)));
    let named = on_the_spot(&app, &addresses);
    assert!(named.has(&["main.leaf", "main.folded", "main.outer"]) && named.notes.is_empty(), "{:?}", named.notes);
    assert_eq!(on_the_spot(&scratch.path("stripped"), &addresses), named);

    // It prints the outermost function, then the innermost place.
    let list: String = addresses.iter().map(|address| format!("{address:#x}\n")).collect();
    std::fs::write(scratch.path("list"), list).unwrap();
    let theirs: Vec<String> = scratch.run("go tool addr2line app < list").lines().map(str::to_owned).collect();
    let ours = named.lines.iter().flat_map(|lines| {
        let place = format!("{}:{}", lines[0].file.as_ref().unwrap(), lines[0].line.unwrap());
        [lines.last().unwrap().function.clone(), place]
    });
    assert_same(&ours.collect::<Vec<_>>(), &theirs, "addr2line");

    let own = addresses_of(&app, &["main.outer"]);
    assert_same(&named.lines[..own.len()], &symbolize(&app, &own), "DWARF");
}

#[test]
fn a_build_without_symbols_keeps_its_inlining() {
    let scratch = Scratch::new("go build -o full $SRC/go/main.go; go build -ldflags='-s -w' -o app $SRC/go/main.go");
    let addresses = addresses_of(&scratch.path("full"), &["main.outer", "runtime.goexit"]);
    let named = on_the_spot(&scratch.path("app"), &addresses);
    assert_eq!(named, on_the_spot(&scratch.path("full"), &addresses));
    assert!(named.has(&["main.leaf", "main.folded", "main.outer"]) && named.has(&["runtime.goexit"]));
}

#[test]
fn c_in_a_cgo_program_is_named_from_symbols_and_dwarf() {
    for flags in ["", "-buildmode=pie -ldflags=-extldflags=-fuse-ld=lld"] {
        let scratch = Scratch::new(&format!("CGO_ENABLED=1 go build {flags} -o app $SRC/cgo/main.go"));
        let truth = functions(&scratch.path("app"), &[]);
        let named = on_the_spot(&scratch.path("app"), &["in_c", "runtime.goexit.abi0"].map(|name| truth[name].start));
        assert_eq!(named.functions(), ["in_c", "runtime.goexit"], "{flags}");
        assert_eq!(named.lines[0][0].line, Some(3), "{flags}");
    }
}
