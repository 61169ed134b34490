//! At every instruction of real programs, the walker's stack is the one that their calls and
//! returns made.

use crate::stepping::tally::{Figures, Outcome, Tally};
use crate::stepping::tracer::{Pace, trace};
use crate::support::{Scratch, toolchain};

const NO_CFI: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

/// Builds `app`, and steps through `command`.
fn step(build: &str, command: &str) -> Figures {
    let scratch = Scratch::new(build);
    let mut tally = Tally::new();
    trace(&scratch.path(""), command, Pace::Whole, &mut tally);
    let figures = tally.figures();
    println!("{build}; {command}\n{figures}\n");
    figures
}

/// No frame may be wrong, and at most 50 stacks or one in 100 less than exact.
#[track_caller]
fn assert_exact(figures: &Figures) {
    assert_eq!(
        figures.count(|outcome| matches!(outcome, Outcome::Wrong | Outcome::Misled)),
        0,
        "wrong frames"
    );
    assert!(
        figures.count(|_| true) * 100 <= figures.total().max(5000),
        "too many stacks are cut"
    );
}

fn frames(compiler: &str) -> String {
    format!("{compiler} $CFLAGS $SRC/frames.c -o app")
}

fn signals(compiler: &str) -> String {
    format!("{compiler} $CFLAGS $SRC/signals.c $SRC/restorer.S -o app")
}

fn tasks(compiler: &str) -> String {
    format!("{compiler} $CFLAGS -pthread $SRC/tasks.c -o app")
}

fn exceptions(compiler: &str) -> String {
    format!("{compiler} $CFLAGS $SRC/exceptions.cc -o app")
}

fn rust(options: &str) -> String {
    format!("rustc --edition 2024 -D warnings {options} $SRC/panics.rs -o app")
}

fn sframe_only(version: &str) -> String {
    let tools = format!("{}/x86_64-conda-linux-gnu", toolchain(version));
    format!(
        "ln -s {tools}-as as; ln -s {tools}-ld ld; {}; {tools}-objcopy -R .eh_frame -R .eh_frame_hdr app",
        frames("gcc -B. -O2 -Wa,--gsframe")
    )
}

const NUMBERS: &str = "gcc $CFLAGS -O2 $SRC/numbers.c -lgmp -o app";

/// Loading the shared library takes over two million instructions.
fn crypto(linking: &str) -> String {
    format!("gcc $CFLAGS -O2 -Wno-deprecated-declarations {linking} $SRC/crypto.c -lcrypto -o app")
}

#[test]
fn gcc_code_is_exact_through_lazy_binding_realignment_and_probes() {
    assert_exact(&step(
        &frames("gcc -O2 -fstack-clash-protection -Wl,-z,lazy"),
        "./app",
    ));
}

#[test]
fn clang_code_is_exact_through_a_plt_without_cfi() {
    assert_exact(&step(
        &frames("clang -O3 -fstack-clash-protection -fuse-ld=lld -Wl,-z,lazy"),
        "./app",
    ));
}

#[test]
fn code_without_cfi_is_exact_with_and_without_frame_pointers() {
    assert_exact(&step(
        &frames(&format!("gcc -O2 -static {NO_CFI} -fno-omit-frame-pointer")),
        "./app",
    ));
    assert_exact(&step(
        &frames(&format!("musl-gcc -O2 -static {NO_CFI}")),
        "./app",
    ));
}

#[test]
fn sframe_alone_is_exact() {
    assert_exact(&step(&sframe_only("binutils-2.46.1"), "./app"));
}

#[test]
fn signal_entry_and_return_are_exact() {
    assert_exact(&step(&signals("gcc -O2 -static"), "./app"));
    assert_exact(&step(&signals("musl-gcc -Os -static"), "./app"));
}

#[test]
fn threads_and_children_are_exact_from_their_first_instruction() {
    assert_exact(&step(&tasks("gcc -O2 -fuse-ld=mold"), "./app"));
    assert_exact(&step(&tasks("musl-gcc -O2 -static"), "./app"));
}

#[test]
fn a_dynamic_linker_and_libc_without_cfi_are_exact() {
    assert_exact(&step(&frames("musl-gcc -O2"), "./app"));
}

#[test]
fn exceptions_are_exact() {
    assert_exact(&step(
        &exceptions("g++ -O2 -static-libstdc++ -static-libgcc"),
        "./app",
    ));
}

#[test]
fn rust_code_is_exact_through_a_panic() {
    assert_exact(&step(
        &rust("-C opt-level=3 -C target-feature=+crt-static"),
        "./app",
    ));
}

#[test]
fn assembly_without_cfi_in_libgmp_is_exact() {
    assert_exact(&step(NUMBERS, "./app 8"));
}

#[test]
fn assembly_in_libcrypto_is_exact() {
    assert_exact(&step(&crypto("-static -DINTERNALS"), "./app"));
}

#[test]
fn assembly_that_aligns_the_stack_in_libjpeg_is_exact() {
    assert_exact(&step(
        "gcc $CFLAGS -O2 -static $SRC/pictures.c -ljpeg -o app",
        "./app",
    ));
}

#[test]
fn an_interpreter_with_one_rule_for_all_of_it_is_exact() {
    let build = "gcc $CFLAGS -O2 -static -I/usr/include/luajit-2.1 $SRC/interpreter.c -lluajit-5.1 -lm -o app";
    assert_exact(&step(build, "./app"));
}

#[test]
#[ignore = "takes several minutes"]
fn single_step_full() {
    let mut runs = Vec::new();
    for level in ["-O0", "-O2", "-O3", "-Os"] {
        for compiler in ["gcc", "clang"] {
            runs.push(frames(&format!(
                "{compiler} {level} -fstack-clash-protection"
            )));
            runs.push(frames(&format!(
                "{compiler} {level} -static {NO_CFI} -fomit-frame-pointer"
            )));
            runs.push(frames(&format!(
                "{compiler} {level} -static {NO_CFI} -fno-omit-frame-pointer"
            )));
        }
        runs.push(rust(&format!("-C opt-level={}", &level[2..])));
    }
    for linker in ["bfd", "lld", "mold"] {
        let ibt = if linker == "lld" {
            "force-ibt"
        } else {
            "ibtplt"
        };
        runs.push(frames(&format!("gcc -O2 -fuse-ld={linker} -Wl,-z,lazy")));
        runs.push(frames(&format!(
            "gcc -O2 -fuse-ld={linker} -fcf-protection -Wl,-z,lazy,-z,{ibt}"
        )));
    }
    runs.extend(["binutils-2.45.1", "binutils-2.46.1"].map(sframe_only));
    for compiler in [
        "gcc -O2",
        "clang -O0",
        "musl-gcc -O2 -static",
        "musl-gcc -O2",
    ] {
        runs.extend([frames(compiler), signals(compiler), tasks(compiler)]);
    }
    runs.extend(["g++ -O2", "clang++ -Os -static-libstdc++"].map(exceptions));
    runs.push(crypto(""));

    let mut runs: Vec<_> = runs
        .into_iter()
        .map(|build| (build, "./app".to_owned()))
        .collect();
    runs.push((NUMBERS.into(), "./app 60".into()));
    // The masks hide SHA and ADX, then AVX2 and AVX-512 too, then AES-NI and AVX, so that each
    // routine has its turn.
    for mask in [
        "~0:~0x20080000",
        "~0:~0xffffffff",
        "~0x1200000200000000:~0xffffffff",
    ] {
        runs.push((
            crypto("-static -DINTERNALS"),
            format!("/usr/bin/env OPENSSL_ia32cap={mask} ./app"),
        ));
    }
    let mut all = Figures::default();
    for (build, command) in &runs {
        all.merge(step(build, command));
    }
    println!("In all, {} runs and {all}", runs.len());
    assert_exact(&all);
    assert!(all.total() >= 5_000_000);
}

/// For an arm64 guest, which has no compiler: the programs are in the folder `c`.
#[test]
#[ignore = "runs under make test-kernels"]
fn c_programs_in_a_guest() {
    let mut all = Figures::default();
    for program in std::fs::read_dir("c")
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let mut tally = Tally::new();
        trace(
            ".".as_ref(),
            &program.display().to_string(),
            Pace::Whole,
            &mut tally,
        );
        all.merge(tally.figures());
    }
    println!("{all}");
    assert_exact(&all);
    assert!(all.total() >= 100_000);
    // glibc's own rules are wrong for the 2 instructions of `__wrap_main`.
    let mut by_file = all
        .others
        .iter()
        .filter(|((outcome, _), _)| *outcome == Outcome::WrongByFile);
    assert!(by_file.all(|(_, (_, addresses))| addresses.len() <= 2));
}
