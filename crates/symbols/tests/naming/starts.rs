//! The bounds of functions, from unwind information.

use unspool_elf::Elf;
use unspool_profile::Profile;
use unspool_symbols::{Options, Origin, name_frames};

use crate::oracles::functions;
use crate::support::{Scratch, on_the_spot, open, record, remove_section_headers};

fn named(mut profile: Profile, options: &Options, origin: Origin) -> Profile {
    name_frames(&mut profile, options, |_| origin.clone(), |_, _| {});
    profile
}

#[test]
fn every_address_of_a_stripped_function_has_the_start_that_its_symbol_had() {
    let sources = "-fPIC -fvisibility=hidden -c $SRC/ledger.c";
    let clang = |flags| {
        format!(
            "clang-19 $CFLAGS {flags} {sources}; ld.lld -shared --eh-frame-hdr ledger.o -o full"
        )
    };
    for (build, has_sections) in [
        (clang("--target=x86_64-linux-gnu"), true),
        (clang("--target=x86_64-linux-gnu"), false),
        (clang("--target=aarch64-linux-gnu"), true),
        (clang("--target=i386-linux-gnu"), true),
        (
            clang("-g -fno-asynchronous-unwind-tables -fno-unwind-tables"),
            true,
        ),
        (
            format!(
                "gcc $CFLAGS -Wa,--gsframe {sources}; objcopy -R .eh_frame ledger.o; ld -shared ledger.o -o full"
            ),
            true,
        ),
    ] {
        let scratch = Scratch::new(&format!(
            "{build}; llvm-objcopy-19 -S --keep-section=.debug_frame full app"
        ));
        let (app, truth) = (scratch.path("app"), functions(&scratch.path("full"), &[]));
        if !has_sections {
            remove_section_headers(&app);
        }
        for function in [&truth["exported"], &truth["internal"]] {
            let recorded = record(&app, &Vec::from_iter(function.clone()));
            for origin in [
                open(&app),
                Origin::Search,
                Origin::Deferred(Elf::open(&app).unwrap()),
            ] {
                for frame in named(recorded.clone(), &Options::default(), origin).frames {
                    assert!(frame.lines.is_empty(), "{build}: {frame:?}");
                    assert_eq!(frame.function_start(), function.start, "{build}");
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
            "clang-19 --target={target}-linux-gnu -x assembler-with-cpp -DWORK='{work}' -c $SRC/sizeless.s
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
        let frames = named(recorded, &scratch.searching("debug"), Origin::Search).frames;
        assert_eq!(frames[0].lines[0].function, "bare");
        assert_eq!(
            (frames[1].lines.len(), frames[1].function_start()),
            (0, start + 16)
        );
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
        let (app, truth) = (scratch.path("app"), functions(&scratch.path("full"), &[]));
        let probes: Vec<(u64, u64)> = truth
            .values()
            .flat_map(|code| {
                code.clone()
                    .step_by(16)
                    .map(|address| (address, code.start))
            })
            .collect();
        let addresses: Vec<u64> = probes.iter().map(|&(address, _)| address).collect();
        let frames = named(record(&app, &addresses), &Options::default(), open(&app)).frames;
        let percent = |holds: fn(&u64, &u64) -> bool| {
            let found = frames
                .iter()
                .zip(&probes)
                .filter(|(frame, (_, start))| holds(&frame.function_start(), start));
            100.0 * found.count() as f64 / frames.len() as f64
        };
        let (exact, in_another) = (percent(u64::eq), percent(u64::lt));
        println!(
            "{prefix}gcc: {exact:.1}% exact and {in_another:.1}% in another function, of {}",
            frames.len()
        );
        assert!(
            frames.len() > 10_000 && exact > 85.0 && in_another < 10.0,
            "{prefix}gcc: {exact}, {in_another}"
        );
    }
}
