//! The names in an embedded section, against `llvm-symbolizer`'s on the original.

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::Value;
use unspool_elf::embedded::Embedded;
use unspool_elf::{Elf, Source, VirtualAddress};
use unspool_symbols::{EmbeddedNames, demangle};

use crate::harness::Scratch;
use crate::harness::scripts::WALKERS;

/// Compares `app`, and `embedded` which has been made of it, at every `stride`th address of the code.
fn assert_names_equal_llvms(scratch: &Scratch, stride: usize) {
    let file = Elf::open(&scratch.path("embedded")).unwrap();
    let bytes = file.embedded().unwrap().unwrap();
    let names = EmbeddedNames(Embedded::parse(&bytes).unwrap());
    let addresses: Vec<u64> = file
        .section(".text")
        .unwrap()
        .addresses()
        .step_by(stride)
        .collect();
    let mut listed = String::new();
    for address in &addresses {
        writeln!(listed, "{address:#x}").unwrap();
    }
    scratch.write("addresses", &listed);
    let answers =
        scratch.output("llvm-symbolizer-19 --no-demangle --output-style=JSON --obj=app <addresses");
    // Where a function has several symbols, either may be chosen.
    let mut starts: HashMap<String, Vec<String>> = HashMap::new();
    for line in scratch.output("nm --defined-only app").lines() {
        let (start, symbol) = (&line[..16], &line[19..]);
        starts
            .entry(demangle(symbol.as_bytes()))
            .or_default()
            .push(start.into());
    }
    let are_aliases = |ours: &str, theirs: &str| {
        let both = starts
            .get(ours)
            .zip(starts.get(&demangle(theirs.as_bytes())));
        both.is_some_and(|(ours, theirs)| ours.iter().any(|start| theirs.contains(start)))
    };
    let (mut with_lines, mut inlined) = (0, 0);
    for (&address, answer) in addresses.iter().zip(answers.lines()) {
        let answer: Value = serde_json::from_str(answer).unwrap();
        let theirs = answer["Symbol"].as_array().unwrap();
        let ours = names.lines_at(VirtualAddress(address)).unwrap();
        // LLVM lends a line to the padding after a function, and a symbol to that and what follows.
        if ours.is_empty() && theirs.len() == 1 && theirs[0]["StartLine"] == 0 {
            continue;
        }
        let context = || format!("at {address:#x}: {ours:?} and {theirs:?}");
        assert_eq!(ours.len(), theirs.len(), "{}", context());
        let count = ours.len();
        for (depth, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            assert_eq!(
                u64::from(ours.line.unwrap_or(0)),
                theirs["Line"],
                "{}",
                context()
            );
            if ours.line.is_some() {
                let file = ours.file.as_deref().unwrap().rsplit('/').next().unwrap();
                assert!(
                    theirs["FileName"].as_str().unwrap().ends_with(file),
                    "{}",
                    context()
                );
                with_lines += 1;
            }
            let name = theirs["FunctionName"].as_str().unwrap();
            let is_outermost = depth + 1 == count;
            let is_alias = is_outermost && are_aliases(&ours.function, name);
            assert!(
                ours.function == demangle(name.as_bytes()) || is_alias,
                "{}",
                context()
            );
        }
        inlined += usize::from(ours.len() > 1);
    }
    assert!(
        with_lines > 100 && inlined > 10,
        "{with_lines} lines, {inlined} inlined"
    );
}

fn embed(build: &str) -> Scratch {
    Scratch::new(&format!(
        "{build} -o app; unspool embed --strip app -o embedded"
    ))
}

const CPP: &str = "-O2 -g -shared -fPIC $SRC/workload.cc";

#[test]
fn c_has_llvms_functions_and_lines_at_every_address() {
    for compiler in [
        "gcc -gdwarf-4",
        "clang -gsplit-dwarf",
        "aarch64-linux-gnu-gcc",
    ] {
        let program =
            "$SRC/library/traces.c -I$SCRIPTS/../include -Wl,--unresolved-symbols=ignore-all";
        assert_names_equal_llvms(&embed(&format!("{compiler} -O2 -g {program}")), 1);
    }
}

#[test]
fn cpp_has_llvms_functions_and_lines() {
    assert_names_equal_llvms(&embed(&format!("clang++ -gz {CPP}")), 7);
}

#[test]
fn rust_has_llvms_functions_and_lines_in_a_fifth_of_its_dwarf_and_less_than_gsym() {
    let scratch = embed("rustc -O -g $SRC/workload.rs");
    assert_names_equal_llvms(&scratch, 7);
    let size_of = |file: &str, prefix: &str| -> u64 {
        let file = Elf::open(&scratch.path(file)).unwrap();
        let sections = file
            .sections()
            .iter()
            .filter(|section| section.name.starts_with(prefix));
        sections.map(|section| section.size).sum()
    };
    scratch.run("llvm-gsymutil-19 --quiet --convert app -o app.gsym");
    let section = size_of("embedded", ".unspool");
    assert!(5 * section <= size_of("app", ".debug"), "{section}");
    assert!(
        section < scratch.path("app.gsym").metadata().unwrap().len(),
        "{section}"
    );
}

#[test]
#[ignore = "runs under make test-library"]
fn other_targets_every_address_of_cpp_and_rust_has_llvms_functions_and_lines() {
    for compiler in ["g++", "clang++ -gz"] {
        assert_names_equal_llvms(&embed(&format!("{compiler} {CPP}")), 1);
    }
    assert_names_equal_llvms(&embed("rustc -O -g $SRC/workload.rs"), 1);
}

#[test]
fn a_separate_debug_file_gives_the_same_section_and_paths_are_relative() {
    let scratch = Scratch::new(
        "mkdir -p project/src project/build debug; cp $SRC/chain.c $SRC/burn.h project/src; cd project/build
        $CC -g ../src/chain.c -o ../../app; cd ../..
        objcopy --only-keep-debug app debug/app.debug; strip app -o stripped
        unspool embed --strip app; unspool embed --debug-dir debug stripped",
    );
    let section = |name| {
        Elf::open(&scratch.path(name))
            .unwrap()
            .embedded()
            .unwrap()
            .unwrap()
    };
    assert_eq!(section("app"), section("stripped"));
    let text = String::from_utf8_lossy(&section("app")).into_owned();
    assert!(
        text.contains("src/burn.h") && !text.contains("project"),
        "{text}"
    );
}

#[test]
fn a_recording_takes_rules_and_names_from_the_section() {
    let scratch = Scratch::new(
        "rustc -O -g $SRC/inlined.rs -o app; mkdir plain; cp app plain/
        unspool embed --strip app; objcopy -R .eh_frame -R .eh_frame_hdr app 2>/dev/null",
    );
    let hottest = |folded: String| {
        let count = |line: &&str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
        let line = folded.lines().max_by_key(count).unwrap();
        let own = line
            .rsplit_once(' ')
            .unwrap()
            .0
            .split(';')
            .filter(|frame| frame.starts_with("inlined::"));
        own.collect::<Vec<_>>().join(";")
    };
    scratch.record("", "plain/app");
    let expected = hottest(scratch.read("out.folded"));
    assert!(expected.contains("_[i]"), "{expected}");
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app");
        assert!(100 * recording.cut() <= recording.samples(), "{recording}");
        assert_eq!(hottest(scratch.read("out.folded")), expected);
    }
    scratch.run("$RECORD --no-symbols -- ./app; unspool symbolize out.pb.gz -o out.folded");
    assert_eq!(hottest(scratch.read("out.folded")), expected);
}

#[test]
fn a_damaged_section_is_noted_and_never_panics() {
    let scratch = Scratch::new("$CC -g $SRC/signals.c -o app; unspool embed --strip app");
    let original = std::fs::read(scratch.path("app")).unwrap();
    let file = Elf::parse(Source::from_bytes(&original[..])).unwrap();
    let section = file.embedded_segment().unwrap().offsets();
    let text = file.section(".text").unwrap().addresses();
    let mut refused = 0;
    for offset in section.start + 8..section.end {
        let mut bytes = original.clone();
        bytes[offset as usize] ^= [0xff, 0x80, 0x01][offset as usize % 3];
        let section = &bytes[section.start as usize..section.end as usize];
        if let Ok(names) = Embedded::parse(section).map(EmbeddedNames) {
            let is_refused = |&address: &u64| names.lines_at(VirtualAddress(address)).is_err();
            refused += text.clone().step_by(97).filter(is_refused).count();
        }
        let file = Elf::parse(Source::from_bytes(bytes)).unwrap();
        let table = unspool_unwind_build::compile(&file, None).unwrap().table;
        for row in table.rows() {
            assert!(!row.rule.to_string().is_empty());
        }
    }
    assert!(refused > 0);

    let mut bytes = original;
    bytes[section.start as usize + 8] = 9;
    std::fs::write(scratch.path("app"), bytes).unwrap();
    let inspected = scratch.output("unspool inspect app");
    assert!(
        inspected.contains(".unspool: it has version 9") && inspected.contains(".eh_frame: "),
        "{inspected}"
    );
}
