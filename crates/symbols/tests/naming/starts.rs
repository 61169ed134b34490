//! The bounds of functions, from unwind information.

use unspool_elf::Elf;
use unspool_symbols::{Options, Origin, Request, name_addresses};

use crate::oracles::functions;
use crate::support::{Scratch, locations, on_the_spot, open, record, remove_section_headers};

#[derive(PartialEq)]
enum SectionHeaders {
    Kept,
    Removed,
}

fn named(mut requests: Vec<Request>, options: &Options, origin: Origin) -> Vec<Request> {
    name_addresses(&mut requests, options, |_| origin.clone(), |_, _| {});
    requests
}

#[test]
fn every_address_of_a_stripped_function_has_the_start_that_its_symbol_had() {
    let sources = "-fPIC -fvisibility=hidden -c $SRC/ledger.c";
    let clang = |flags| {
        format!(
            "clang-19 $CFLAGS {flags} {sources}; ld.lld -shared --eh-frame-hdr ledger.o -o full"
        )
    };
    let with_sframe = format!(
        "gcc $CFLAGS -Wa,--gsframe {sources}; objcopy -R .eh_frame ledger.o
         ld -shared ledger.o -o full"
    );
    for (build, headers) in [
        (clang("--target=x86_64-linux-gnu"), SectionHeaders::Kept),
        (clang("--target=x86_64-linux-gnu"), SectionHeaders::Removed),
        (clang("--target=aarch64-linux-gnu"), SectionHeaders::Kept),
        (clang("--target=i386-linux-gnu"), SectionHeaders::Kept),
        (
            clang("-g -fno-asynchronous-unwind-tables -fno-unwind-tables"),
            SectionHeaders::Kept,
        ),
        (with_sframe, SectionHeaders::Kept),
    ] {
        let scratch = Scratch::new(&format!(
            "{build}; llvm-objcopy-19 -S --keep-section=.debug_frame full app"
        ));
        let app = scratch.path("app");
        let truth = functions(&scratch.path("full"), &[]);
        if headers == SectionHeaders::Removed {
            remove_section_headers(&app);
        }
        for function in [&truth["exported"], &truth["internal"]] {
            let recorded = record(&app, &Vec::from_iter(function.clone()));
            for origin in [
                open(&app),
                Origin::Search,
                Origin::Deferred(Elf::open(&app).unwrap()),
            ] {
                for location in locations(&named(recorded.clone(), &Options::default(), origin)) {
                    assert!(!location.is_named(), "{build}: {location:?}");
                    assert_eq!(location.function_start(), function.start, "{build}");
                }
            }
        }
    }
}

#[test]
fn a_symbol_with_no_size_ends_where_a_function_starts_or_ends() {
    let expected = [
        "bare",
        "?",
        "described",
        "?",
        "?",
        "label",
        "?",
        "before_undescribed",
        "?",
    ];
    for (target, work) in [("x86_64", "addq $1, %rax"), ("aarch64", "add x0, x0, 1")] {
        let scratch = Scratch::new(&format!(
            "clang-19 --target={target}-linux-gnu -x assembler-with-cpp -DWORK='{work}' \
                 -c $SRC/sizeless.s
             ld.lld -shared --build-id sizeless.o -o full
             llvm-objcopy-19 -S full app; llvm-objcopy-19 -x full globals
             mkdir debug; llvm-objcopy-19 --only-keep-debug globals debug/app.debug"
        ));
        let start = Elf::open(&scratch.path("app"))
            .unwrap()
            .section(".text")
            .unwrap()
            .address
            .0;
        for within in [0, 12] {
            let addresses: Vec<u64> = (0..9).map(|piece| start + 16 * piece + within).collect();
            assert_eq!(
                on_the_spot(&scratch.path("app"), &addresses).functions(),
                expected,
                "{target}"
            );
            assert_eq!(
                on_the_spot(&scratch.path("globals"), &addresses[..8]).functions(),
                expected[..8],
                "{target}"
            );
        }

        // A debug file has no unwind information, but the recording has kept each function's start.
        let app = scratch.path("app");
        let deferred = Origin::Deferred(Elf::open(&app).unwrap());
        let recorded = named(
            record(&app, &[start + 12, start + 28]),
            &Options::default(),
            deferred,
        );
        scratch.run("rm app");
        let requests = named(recorded, &scratch.searching("debug"), Origin::Search);
        let [within, beyond] = &requests[0].locations[..] else {
            panic!("{requests:?}");
        };
        assert_eq!(within.lines[0].function, "bare");
        assert!(!beyond.is_named());
        assert_eq!(beyond.function_start(), start + 16);
    }
}

#[test]
fn without_unwind_information_the_instructions_give_nearly_every_start() {
    for prefix in ["", "aarch64-linux-gnu-"] {
        // The C library is the sample of real code. 6% of it is string routines that another runs
        // on into, such as `memmove` after `mempcpy`, and no instruction sets those apart.
        let scratch = Scratch::new(&format!(
            "{prefix}gcc $CFLAGS -static -Wl,-u,printf,-u,regcomp,-u,qsort $SRC/ledger.c -o full
             {prefix}strip -R .eh_frame -R .eh_frame_hdr full -o app"
        ));
        let app = scratch.path("app");
        let mut addresses = Vec::new();
        let mut true_starts = Vec::new();
        for code in functions(&scratch.path("full"), &[]).values() {
            for address in code.clone().step_by(16) {
                addresses.push(address);
                true_starts.push(code.start);
            }
        }
        let requests = named(record(&app, &addresses), &Options::default(), open(&app));
        let mut exact = 0.0;
        let mut in_another = 0.0;
        let percent_each = 100.0 / addresses.len() as f64;
        for (location, start) in locations(&requests).zip(true_starts) {
            if location.function_start() == start {
                exact += percent_each;
            } else if location.function_start() < start {
                in_another += percent_each;
            }
        }
        println!(
            "{prefix}gcc: {exact:.1}% exact and {in_another:.1}% in another function, of {}",
            addresses.len()
        );
        assert!(
            addresses.len() > 10_000 && exact > 85.0 && in_another < 10.0,
            "{prefix}gcc: {exact}, {in_another}"
        );
    }
}
