//! Names from symbol tables alone: sizes, aliases, stripped files and MiniDebugInfo.

use std::path::Path;

use crate::oracles::functions;
use crate::support::{Scratch, on_the_spot, remove_section_headers};

const TARGETS: [&str; 3] = ["x86_64", "aarch64", "i386"];

#[test]
fn sizes_nesting_and_aliases_decide_the_name() {
    let expected = [
        (0, "base"),
        (15, "base"),
        (16, "?"),
        (31, "?"),
        (44, "outer"),
        (48, "nested"),
        (63, "nested"),
        (64, "outer"),
        (80, "sizeless"),
        (95, "sizeless"),
        (96, "allot"),
        (112, "stronger"),
        (128, "only_internal"),
        (159, "last"),
        (160, "?"),
    ];
    for target in TARGETS {
        let build = format!(
            "clang-19 --target={target}-linux-gnu -c $SRC/layout.s; ld.lld -shared layout.o -o app"
        );
        let scratch = Scratch::new(&build);
        let base = functions(&scratch.path("app"), &[])["base"].start;
        let named = on_the_spot(
            &scratch.path("app"),
            &expected.map(|(offset, _)| base + offset),
        );
        assert_eq!(
            named.functions(),
            expected.map(|(_, name)| name),
            "{target}"
        );
    }
}

#[test]
fn a_stripped_library_names_its_exports_alone_with_or_without_section_headers() {
    for (target, hash) in TARGETS
        .into_iter()
        .flat_map(|target| [(target, "gnu"), (target, "sysv")])
    {
        let scratch = Scratch::new(&format!(
            "clang-19 --target={target}-linux-gnu $CFLAGS -fPIC -c $SRC/ledger.c $SRC/audit.c
             ld.lld -shared --hash-style={hash} ledger.o audit.o -o full
             llvm-objcopy-19 --strip-all full app"
        ));
        let app = scratch.path("app");
        let truth = functions(&scratch.path("full"), &[]);
        let addresses = ["exported", "main", "audit", "internal"].map(|name| truth[name].end - 1);
        assert_eq!(
            on_the_spot(&app, &addresses).functions(),
            ["exported", "main", "audit", "?"],
            "{target} {hash}"
        );
        remove_section_headers(&app);
        assert_eq!(
            on_the_spot(&app, &addresses).functions(),
            ["exported", "main", "audit", "?"],
            "{target} {hash}"
        );
    }
}

#[test]
fn mini_debug_info_adds_the_local_functions() {
    let scratch = Scratch::new(
        "gcc $CFLAGS -shared -fPIC $SRC/ledger.c -o full
         objcopy --only-keep-debug full mini; objcopy -S --keep-symbol=internal mini; xz mini
         objcopy -S --add-section .gnu_debugdata=mini.xz full app
         head -c 200 mini.xz > cut.xz; objcopy -S --add-section .gnu_debugdata=cut.xz full cut",
    );
    let truth = functions(&scratch.path("full"), &[]);
    let addresses = ["exported", "internal"].map(|name| truth[name].start);
    assert_eq!(
        on_the_spot(&scratch.path("app"), &addresses).functions(),
        ["exported", "internal"]
    );
    let damaged = on_the_spot(&scratch.path("cut"), &addresses);
    assert_eq!(damaged.functions(), ["exported", "?"]);
    damaged.assert_noted(&["cut", ".gnu_debugdata"]);
}

#[test]
fn the_c_library_has_the_names_of_its_manual() {
    let known = [
        "read", "open", "raise", "labs", "malloc", "calloc", "free", "fork", "clone", "mmap",
        "printf",
    ];
    let known = [&known[..], &["clock_gettime", "_exit", "__libc_start_main"]].concat();
    let scratch = Scratch::new(&format!(
        "gcc $CFLAGS -static-pie -Wl,-u,{} $SRC/ledger.c -o app",
        known.join(",-u,")
    ));
    let shared = scratch.run("gcc -print-file-name=libc.so.6");
    for (path, options) in [
        (&*scratch.path("app"), &[][..]),
        (Path::new(shared.trim()), &["--dynamic"]),
    ] {
        let truth = functions(path, options);
        let addresses: Vec<u64> = known.iter().map(|&name| truth[name].start).collect();
        assert_eq!(on_the_spot(path, &addresses).functions(), known, "{path:?}");
    }
}
