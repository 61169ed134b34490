//! What `unspool embed` does to a file: it runs as before, whoever linked it and whatever strips it.

use crate::harness::{Scratch, assert_in_order};

const SOURCES: &str = r#"
    printf '#include <stdio.h>\n__thread int calls; char zeros[1 << 20];
        int greet(void) { return printf("hello %%d %%d\\n", ++calls, zeros[99999]); }' >greet.c
    printf 'int greet(void); static char more[1 << 20]; char *volatile p = more;
        int main() { greet(); return p[77777]; }' >main.c"#;

/// Checks `file` after each way of stripping it. `run` uses it.
fn check_file(build: &str, file: &str, run: &str, strippers: &[&str]) {
    let scratch = Scratch::new(&format!("{SOURCES}\n{build}\ncp {file} original"));
    let rows = "unspool inspect --rows";
    let table = scratch.output(&format!("{rows} {file} | sed '1,/^$/d'"));
    let id = scratch.output(&format!("readelf -n {file} | grep 'Build ID' || true"));
    let mut scripts = vec![
        format!("unspool embed {file}; readelf -S {file} | grep -q debug_info"),
        format!(
            "unspool embed --strip {file}; test -z \"$(readelf -S {file} | grep -e debug_ -e symtab)\""
        ),
    ];
    for (index, strip) in strippers.iter().enumerate() {
        // LLVM's refuses the static programs of GNU's linkers, with or without the section.
        let tried = scratch.start(&format!("cp original tried; {strip} tried"));
        if tried.finish().status == 0 || index == 0 {
            scripts.push(format!("unspool embed {file}; {strip} {file}"));
        }
    }
    for script in scripts {
        let context = format!("{build}: {script}");
        let outcome = scratch.run(&format!(
            "cp original {file}; {script}; readelf -aW {file} >/dev/null; {run}"
        ));
        assert_eq!(outcome.stdout, "hello 1 0\n", "{context}");
        assert!(
            outcome
                .stderr
                .lines()
                .all(|line| line.starts_with("unspool: wrote")),
            "{outcome:?}"
        );
        let inspected = scratch.output(&format!("{rows} {file}"));
        assert_eq!(
            inspected.matches("\nsource ").count(),
            1,
            "{context}: {inspected:.900}"
        );
        assert_in_order(&inspected, &["source      .unspool: ", &table]);
        assert_eq!(
            scratch.output(&format!("readelf -n {file} | grep 'Build ID' || true")),
            id,
            "{context}"
        );
    }
}

const STRIPPERS: [&str; 3] = ["strip", "llvm-strip-19", "eu-strip"];

#[test]
fn programs_of_every_linker_run_as_before_and_keep_the_section_through_strip() {
    for linker in ["bfd", "gold", "lld", "mold"] {
        for kind in ["-pie", "-no-pie", "-static"] {
            let build = format!("$CC -g -fuse-ld={linker} {kind} main.c greet.c -o app");
            check_file(&build, "app", "./app", &STRIPPERS);
        }
    }
}

#[test]
fn libraries_of_every_linker_load_as_before() {
    for linker in ["bfd", "gold", "lld", "mold"] {
        let build = format!(
            "$CC -g -fuse-ld={linker} -shared -fPIC greet.c -o lib.so; $CC main.c ./lib.so -o app"
        );
        check_file(&build, "lib.so", "./app", &STRIPPERS);
    }
}

#[test]
fn programs_for_musl_and_arm64_run_as_before() {
    for kind in ["", "-static"] {
        check_file(
            &format!("musl-gcc -g {kind} main.c greet.c -o app"),
            "app",
            "./app",
            &STRIPPERS,
        );
    }
    for kind in ["", "-static", "-static-pie"] {
        let build = format!("aarch64-linux-gnu-gcc -g {kind} main.c greet.c -o app");
        let run = "qemu-aarch64 -L /usr/aarch64-linux-gnu ./app";
        check_file(
            &build,
            "app",
            run,
            &["aarch64-linux-gnu-strip", "llvm-strip-19"],
        );
    }
}

#[test]
fn a_file_keeps_its_links_owner_mode_and_capabilities_and_a_second_run_only_strips() {
    let scratch = Scratch::new(&format!(
        "{SOURCES}\n$CC -g main.c greet.c -o app; ln -s app link
        chown 65534:65533 app; chmod 2750 app; setcap cap_net_raw+p app"
    ));
    let describe = "stat -c '%u %g %a' app; getcap app; readlink link; ./app";
    let before = scratch.output(describe);
    scratch.run("unspool embed link; cp app once");
    scratch
        .run("unspool embed --strip link")
        .assert_said(&["already"]);
    assert_eq!(scratch.output(describe), before);
    scratch.run("test $(stat -c %s app) -lt $(stat -c %s once)");
    let section = |file| scratch.output(&format!("readelf -x .unspool {file}"));
    assert_eq!(section("app"), section("once"));
}

#[test]
fn what_cannot_be_rewritten_safely_is_refused_and_left_as_it_is() {
    let scratch = Scratch::new(&format!(
        "{SOURCES}\n$CC -g main.c greet.c -o app; $CC -g -c greet.c; mkdir cases; cp greet.o main.c cases/
        $CC -g -gsplit-dwarf main.c greet.c -o cases/split; rm cases/*.dwo; cd cases
        (cat ../app; echo a payload at the very end) >appended; head -c 5000 ../app >short
        strip -o stripped ../app; objcopy --only-keep-debug ../app debug; cp -L /lib64/ld-linux-x86-64.so.2 linker
        objcopy --update-section .debug_line=../main.c ../app garbled; cp -a . ../before"
    ));
    for (file, cause) in [
        ("greet.o", "give a linked executable or library"),
        ("main.c", "not an ELF file"),
        ("split", "split DWARF is missing"),
        ("appended", "have been appended"),
        ("short", "section headers are missing"),
        ("stripped", "--debug-dir"),
        ("debug", "give a linked executable or library"),
        ("linker", "dynamic linker"),
        ("garbled", "cannot read its debug information"),
        ("absent", "No such file"),
    ] {
        let outcome = scratch.expect(1, &format!("unspool embed --strip cases/{file}"));
        outcome.assert_said(&["cannot embed in", file, cause]);
    }
    scratch.run("diff -r before cases");
    let full = "mkdir small; unshare -m sh -ec 'mount -t tmpfs -o size=8k none small
        unspool embed app -o small/app || ls -A small'";
    let outcome = scratch.run(full);
    outcome.assert_said(&["No space left"]);
    assert_eq!(outcome.stdout, "");
}
