//! Several files at once, addresses to leave alone, and the kernel.

use std::sync::Mutex;

use unspool_elf::{Elf, Source};
use unspool_symbols::{Binary, KernelError, KernelNames, Line, Options, Origin, name_addresses};

use crate::oracles::functions;
use crate::support::{LEDGER, SPLIT, Scratch, name, name_each, open, record};

#[test]
fn two_segments_are_one_file() {
    let scratch = Scratch::new(
        "gcc -c $SRC/layout.s; ld -shared --section-start=.other=0x800000 layout.o -o app",
    );
    let app = scratch.path("app");
    let mut requests = record(&app, &[functions(&app, &[])["base"].start, 0x800000]);
    assert_eq!(requests.len(), 2);
    let steps = Mutex::new(Vec::new());
    name_addresses(
        &mut requests,
        &Options::default(),
        |_| open(&app),
        |done, all| steps.lock().unwrap().push((done, all)),
    );
    assert_eq!(requests[0].locations[0].lines[0].function, "base");
    assert!(!requests[1].locations[0].is_named());
    assert_eq!(steps.into_inner().unwrap(), [(0, 1), (1, 1)]);
}

#[test]
fn files_with_one_path_and_build_id_keep_their_own_names() {
    let scratch = Scratch::new(&format!(
        "for name in red blue; do
             {LEDGER} -Wl,--build-id=0x0123 -Dexported=$name; mv app $name
         done"
    ));
    let colours = ["red", "blue"];
    let mut requests = Vec::new();
    for colour in colours {
        let path = scratch.path(colour);
        requests.extend(record(&path, &[functions(&path, &[])[colour].start]));
    }
    for request in &mut requests {
        request.segment.path = "/app".into();
        request.segment.code_hash = None;
    }
    let origin = |index: usize| open(&scratch.path(colours[index]));
    assert_eq!(
        name_each(&requests, &Options::default(), origin).functions(),
        colours
    );
}

#[test]
fn named_and_skipped_addresses_are_left_alone_and_open_files_need_no_path() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}"));
    let main = functions(&scratch.path("full"), &[])["main"].start;
    let mut requests = record(&scratch.path("app"), &[main, main]);
    requests.extend(record(&scratch.path("full"), &[main]));
    requests[0].locations[0]
        .lines
        .push(Line::without_source("kept".into()));

    let bytes = std::fs::read(scratch.path("app")).unwrap();
    let mut binary = Binary::from(Elf::parse(Source::from_bytes(bytes)).unwrap());
    let debug_path = scratch.path("app.debug");
    binary.debug = Some((debug_path.clone(), Elf::open(&debug_path).unwrap()));
    scratch.run("rm app app.debug");

    let origins = [Origin::Open(binary), Origin::Skip];
    let named = name_each(&requests, &Options::default(), |index| {
        origins[index].clone()
    });
    assert_eq!(named.functions(), ["kept", "main", "?"]);
    assert_eq!(named.notes, [""; 0]);
}

#[test]
fn libraries_without_their_debug_packages_share_one_note() {
    let scratch = Scratch::new(&format!(
        "{LEDGER}; {SPLIT}; objcopy --add-gnu-debuglink=app.debug app"
    ));
    let app = scratch.path("app");
    let main = functions(&scratch.path("full"), &[])["main"].start;
    let mut requests: Vec<_> = (0..5).flat_map(|_| record(&app, &[main])).collect();
    for (number, request) in requests.iter_mut().enumerate() {
        request.segment.path = format!("/usr/lib/lib{number}.so");
    }
    let notes = name(&requests, &Options::default(), open(&app)).notes;
    assert!(
        notes.len() == 1 && notes[0].contains("lib0.so, lib1.so, lib2.so and 2 more"),
        "{notes:?}"
    );
}

#[test]
fn the_running_kernel_names_its_addresses_or_says_why_not() {
    let listed = Scratch::new("").run("awk '$3 == \"vfs_read\" { print $1 }' /proc/kallsyms");
    let start = u64::from_str_radix(listed.trim(), 16).unwrap();
    for names in [KernelNames::read(), KernelNames::read_for(&[start + 8])] {
        if start == 0 {
            assert!(matches!(names, Err(KernelError::Hidden)));
        } else {
            assert_eq!(names.unwrap().name(start + 8).as_deref(), Some("vfs_read"));
        }
    }
}
