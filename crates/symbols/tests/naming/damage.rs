//! Damaged files cost their own names and nothing more.

use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;

use unspool_elf::{Elf, Source};
use unspool_symbols::{Binary, Options, Origin};

use crate::oracles::functions;
use crate::support::{LEDGER, Named, Scratch, addresses_in, name, on_the_spot, open, record};

/// xorshift64, so that a failure names a round that can be run again.
struct Random(u64);

impl Random {
    fn within(&mut self, range: Range<usize>) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        range.start + self.0 as usize % range.len()
    }
}

/// Damages one part of the file: its headers or a section, so that small tables are hit as often as
/// large ones.
fn mutate(original: &[u8], file: &Elf, random: &mut Random) -> Vec<u8> {
    let mut bytes = original.to_vec();
    let sections = file
        .sections()
        .iter()
        .filter(|section| section.has_contents());
    let mut parts: Vec<_> = sections
        .map(|part| part.offset.0 as usize..(part.offset.0 + part.size) as usize)
        .collect();
    let section_headers = bytes.len() - 40 * file.sections().len()..bytes.len();
    parts.extend([0..512, section_headers.clone(), section_headers]);
    let part = parts[random.within(0..parts.len())].clone();
    for _ in 0..random.within(1..8) {
        let at = random.within(part.clone());
        let length = [1, 1, 4, 8][random.within(0..4)];
        let values = [0, 0xff, 0x7f, random.within(0..256) as u8];
        bytes[at..part.end.min(at + length)].fill(values[random.within(0..4)]);
    }
    if random.within(0..16) == 0 {
        bytes.truncate(random.within(0..bytes.len()));
    }
    bytes
}

/// Fails if `work` hangs, or if it had to contain a panic.
fn guarded(case: String, work: impl FnOnce() -> Named + Send + 'static) -> Named {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(work()));
    let named = receiver
        .recv_timeout(Duration::from_secs(120))
        .unwrap_or_else(|error| panic!("{case}: {error}"));
    assert!(
        !named
            .notes
            .iter()
            .any(|note| note.contains("internal error")),
        "{case}"
    );
    named
}

/// Names `app` again and again while `victim`, which may be `app` itself, is damaged.
fn survive(build: &str, victim: &str, rounds: usize) {
    let scratch = Scratch::new(build);
    let addresses = addresses_in(
        &scratch.path("app"),
        &[".text", ".plt", ".plt.got", ".plt.sec", ".iplt"],
    );
    let sample: Vec<u64> = addresses
        .iter()
        .copied()
        .step_by(addresses.len() / 100 + 1)
        .collect();
    let requests = record(&scratch.path("app"), &sample);
    let original = std::fs::read(scratch.path(victim)).unwrap();
    let file = Elf::parse(Source::from_bytes(&original[..])).unwrap();
    let mut random = Random(0x9e37_79b9_7f4a_7c15);
    let scale = std::env::var("UNSPOOL_MUTATION_SCALE").map_or(1, |scale| scale.parse().unwrap());
    for round in 0..rounds * scale {
        std::fs::write(scratch.path(victim), mutate(&original, &file, &mut random)).unwrap();
        let Ok(elf) = Elf::open(&scratch.path("app")) else {
            continue;
        };
        let requests = requests.clone();
        let origin = Origin::Open(Binary::from(elf));
        guarded(format!("round {round} of {build}"), move || {
            name(&requests, &Options::default(), origin)
        });
    }
}

#[test]
fn mutated_binaries_cause_no_panic() {
    survive("g++ $CFLAGS -g $SRC/till.cc -o app", "app", 400);
    survive(
        "gcc $CFLAGS -gdwarf-4 -gz -fno-builtin -Wl,-z,ibtplt $SRC/calls.c -o app",
        "app",
        300,
    );
    for target in ["aarch64", "i386"] {
        let flags = "$CFLAGS -g -fno-builtin -fuse-ld=lld -nostdlib -shared -fPIC";
        survive(
            &format!("clang-19 --target={target}-linux-gnu {flags} $SRC/ledger.c -o app"),
            "app",
            300,
        );
    }
}

#[test]
fn mutated_companions_cause_no_panic() {
    let split = "gcc $CFLAGS -g -gsplit-dwarf -c $SRC/ledger.c; gcc ledger.o -o app";
    let mini = "objcopy --only-keep-debug app mini; xz mini
                objcopy -S --add-section .gnu_debugdata=mini.xz app";
    survive(split, "ledger.dwo", 200);
    survive(
        &format!("{split}; llvm-dwp-19 ledger.dwo -o app.dwp; rm ledger.dwo"),
        "app.dwp",
        200,
    );
    survive(
        &format!("{LEDGER}; cp app twin; dwz -m common app twin"),
        "common",
        200,
    );
    survive(&format!("{LEDGER}; {mini}"), "app", 200);
}

#[test]
fn mutated_go_causes_no_panic() {
    survive(
        "go build -ldflags='-s -w' -o app $SRC/go/main.go",
        "app",
        60,
    );
}

#[test]
fn a_file_that_shrinks_after_it_was_opened_is_noted() {
    let scratch = Scratch::new(LEDGER);
    let app = scratch.path("app");
    let requests = record(&app, &addresses_in(&app, &[".text"]));
    let origin = open(&app);
    scratch.run("truncate -s 100 app");
    name(&requests, &Options::default(), origin).assert_noted(&["app", "shrank"]);
}

#[test]
fn endless_inlining_costs_only_the_inlined_functions() {
    let scratch = Scratch::new("gcc -c $SRC/nested.s; ld -shared nested.o -o app");
    let app = scratch.path("app");
    let address = functions(&app, &[])["deep"].start;
    let named = guarded("nesting".into(), move || on_the_spot(&app, &[address]));
    assert_eq!(named.functions(), ["deep"]);
    named.assert_noted(&["app", "debug information"]);
}
