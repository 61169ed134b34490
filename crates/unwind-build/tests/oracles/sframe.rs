//! SFrame gives the rules that the same code's `.eh_frame` gives, in the functions that
//! `readelf --sframe` lists.

use std::ops::Range;

use unspool_elf::{Elf, Source};
use unspool_unwind::{Cfa, Rule, Saved, Step};

use crate::expressions::by_walker;
use crate::support::{Binary, Scratch, hex, remove_section_headers, symbols, toolchain};

/// `app` has both formats, `dwarf` and `sframe` one each.
struct Build {
    scratch: Scratch,
    listing: String,
    dwarf: Binary,
    sframe: Binary,
}

impl Build {
    /// `tools` is the prefix of binutils' programs.
    fn new(tools: &str, version: u8, sources: &str) -> Self {
        let scratch = Scratch::new(&format!(
            "ln -s {tools}as as; ln -s {tools}ld ld
             gcc -B. $CFLAGS -O2 -Wa,--gsframe -Wl,-z,lazy $SRC/frames.c {sources} -o app
             {tools}objcopy -R .sframe app dwarf; {tools}objcopy -R .eh_frame -R .eh_frame_hdr app sframe"
        ));
        let listing = scratch.run(&format!("{tools}readelf --sframe app"));
        assert!(
            listing.contains(&format!("SFRAME_VERSION_{version}")),
            "{listing}"
        );
        let [dwarf, sframe] = ["dwarf", "sframe"].map(|name| Binary::open(&scratch.path(name)));
        Self {
            scratch,
            listing,
            dwarf,
            sframe,
        }
    }

    fn by_conda(release: &str, version: u8, sources: &str) -> Self {
        Self::new(
            &format!("{}/x86_64-conda-linux-gnu-", toolchain(release)),
            version,
            sources,
        )
    }

    /// From lines like `func idx [1]: pc = 0x1030, size = 16 bytes`.
    fn functions(&self) -> Vec<Range<u64>> {
        let function = |line: &str| {
            let (start, rest) = line.split_once("pc = ")?.1.split_once(", size = ")?;
            Some(hex(start)..hex(start) + rest.split(' ').next()?.parse::<u64>().ok()?)
        };
        self.listing.lines().filter_map(function).collect()
    }

    /// Rows like `0000000000001130  sp+16  c-16  f`, outside the blocks that repeat.
    fn assert_plain_rows_agree(&self) {
        let mut compared = 0;
        for line in self.listing.lines() {
            let [start, cfa, fp, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                continue;
            };
            let Some(start) = u64::from_str_radix(start, 16)
                .ok()
                .filter(|&start| start >= 0x1000)
            else {
                continue;
            };
            let Rule::Step(step) = self.sframe.rule_at(start) else {
                continue;
            };
            if cfa.starts_with("sp") || cfa.starts_with("fp") {
                let text = Rule::Step(step).to_string();
                let field = |name| text.split(' ').find_map(|field| field.strip_prefix(name));
                assert_eq!(field("cfa=r"), Some(&cfa.replace("fp", "bp")[..]), "{line}");
                let ours = field("rbp=")
                    .unwrap_or("u")
                    .replace("[cfa", "c")
                    .replace(']', "");
                assert!(ours == fp || fp.starts_with(['(', 'r']), "{line}: {ours}");
                compared += 1;
            }
        }
        assert!(compared > 50, "{}", self.listing);
    }

    fn assert_agrees(&self) {
        let functions = self.functions();
        let source = self.sframe.source(".sframe");
        assert_eq!((source.functions, source.damaged), (functions.len(), 0));
        self.assert_plain_rows_agree();
        // ld gives these stubs the rule of a PLT's header, as readelf's rows confirm.
        let faulty = self.sframe.elf.section(".plt.got").unwrap().addresses();
        for address in functions
            .into_iter()
            .flatten()
            .filter(|address| !faulty.contains(address))
        {
            let [ours, theirs] = [&self.sframe, &self.dwarf].map(|file| file.rule_at(address));
            let [ours_give, theirs_give] = [ours, theirs]
                .map(|rule| by_walker(rule, address))
                .map(|caller| (caller.pc, caller.fp, caller.sp));
            let is_same_kind = std::mem::discriminant(&ours) == std::mem::discriminant(&theirs);
            assert!(
                is_same_kind && !ours.is_inferred() && ours_give == theirs_give,
                "{address:#x}: {ours}, not {theirs}"
            );
        }
    }
}

#[test]
fn version_1_agrees_with_eh_frame() {
    Build::new("/usr/bin/", 1, "").assert_agrees();
}

#[test]
fn version_2_with_pc_relative_starts_agrees_with_eh_frame() {
    let build = Build::by_conda("binutils-2.45.1", 2, "");
    assert!(
        build.listing.contains("FUNC_START_PCREL") && build.listing.contains("[m]"),
        "{}",
        build.listing
    );
    build.assert_agrees();
}

#[test]
fn version_3_agrees_with_eh_frame_in_flexible_signal_and_root_entries() {
    let build = Build::by_conda("binutils-2.46.1", 3, "$SRC/flexible.s");
    build.assert_agrees();
    let symbols = symbols(&build.scratch.path("app"));
    let rule = |name: &str| build.sframe.rule_at(symbols[name]);
    assert_eq!(
        [rule("outermost"), rule("trampoline")],
        [Rule::Root, Rule::Signal]
    );
    assert!(
        matches!(rule("realigned_body"), Rule::Step(step) if matches!(step.cfa, Cfa::Loaded { .. }))
    );
    assert!(matches!(rule("popped"), Rule::Step(step) if matches!(step.pc, Saved::Value(..))));
}

#[test]
fn arm64_agrees_with_eh_frame() {
    let scratch = Scratch::new(
        "aarch64-linux-gnu-gcc $CFLAGS -O2 -mbranch-protection=standard -Wa,--gsframe $SRC/frames.c -o app
         aarch64-linux-gnu-objcopy -R .sframe app dwarf; aarch64-linux-gnu-objcopy -R .eh_frame -R .eh_frame_hdr app sframe",
    );
    let listing = scratch.run("readelf --sframe app");
    let [dwarf, sframe] = ["dwarf", "sframe"].map(|name| Binary::open(&scratch.path(name)));
    let build = Build {
        scratch,
        listing,
        dwarf,
        sframe,
    };
    assert!(build.functions().len() >= 10, "{}", build.listing);
    for address in build.functions().into_iter().flatten() {
        let Rule::Step(stated) = build.dwarf.rule_at(address) else {
            panic!("no step at {address:#x}")
        };
        assert_eq!(
            build.sframe.rule_at(address),
            Rule::Step(Step {
                keeps_others: false,
                ..stated
            }),
            "at {address:#x}"
        );
    }
}

#[test]
fn the_program_header_is_enough() {
    let build = Build::by_conda("binutils-2.46.1", 3, "");
    let mut bytes = std::fs::read(&build.sframe.path).unwrap();
    remove_section_headers(&mut bytes);
    let bare = Binary::of(
        &build.sframe.path,
        Elf::parse(Source::from_bytes(bytes)).unwrap(),
    );
    assert!(
        build
            .functions()
            .into_iter()
            .flatten()
            .all(|at| bare.rule_at(at) == build.sframe.rule_at(at))
    );
}
