//! Tables agree with `readelf -wF`, row for row.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use unspool_elf::go::FunctionTable;
use unspool_elf::{Arch, Elf, SegmentKind, VirtualAddress};
use unspool_unwind::{Abi, Base, Cfa, Rule, Saved, Step};

use crate::expressions::{by_gimli, by_walker};
use crate::readelf::{self, Cell, Fde, Row};
use crate::support::{Binary, LIBRARIES, Scratch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Agrees,
    AgreesByEvaluation,
    /// gimli rejects the FDE, so only the row's plain cells were compared.
    ExpressionNotEvaluated,
    /// On arm64: it has the return address above the CFA, so we take the stack pointer from that;
    /// or it is for a landing pad, which gets the rule that follows.
    Corrected,
    /// The file's rule is known to be untrue, as in `longjmp`. Single steps check what replaces it.
    Replaced,
    /// Another FDE, or Go's own table, describes the same code.
    Overlapped,
    /// Its expression for rbx or rbp has a form that we do not follow, so a caller that needs the
    /// register is cut.
    RegisterLost,
    Unsupported(&'static str),
    Invalid(&'static str),
    Differs,
    GapHasRule,
}

/// How many rows got each verdict, and the address of the first.
type Verdicts = BTreeMap<Verdict, (usize, u64)>;

fn compare(file: &Binary) -> Verdicts {
    let fdes = readelf::fdes(file);
    let eh_frame = file
        .elf
        .section(".eh_frame")
        .map(|section| (section.data(&file.elf).unwrap(), section.address.0));
    let go = FunctionTable::read(&file.elf);
    let mut starts: Vec<_> = file
        .compiled
        .table
        .rows()
        .filter_map(|row| file.elf.address_of(row.start))
        .collect();
    starts.sort_unstable();
    let mut verdicts = Verdicts::new();
    let mut note = |verdict, address| verdicts.entry(verdict).or_insert((0, address)).0 += 1;
    let is_code = |address| {
        file.elf
            .segments(SegmentKind::Code)
            .any(|code| code.addresses().contains(&address))
    };

    let mut covered = 0;
    for (index, fde) in fdes
        .iter()
        .enumerate()
        .filter(|(_, fde)| is_code(fde.addresses.start))
    {
        let Range { start, end } = fde.addresses;
        let next = fdes
            .get(index + 1)
            .map_or(u64::MAX, |next| next.addresses.start);
        let is_go = |address| {
            go.as_ref()
                .is_some_and(|go| go.find(VirtualAddress(address)).is_some())
        };
        let is_overlapped = start < covered || next < end || is_go(start);
        covered = covered.max(end);
        for (addresses, row) in fde.rows() {
            let inner = starts[starts.partition_point(|start| start.0 <= addresses.start)..].iter();
            let inner = inner
                .map(|start| start.0)
                .take_while(|&start| start < addresses.end);
            let judge = |address| {
                judge(
                    file.compiled.abi,
                    file.rule_at(address),
                    row,
                    (fde, eh_frame.as_ref()),
                    address..addresses.end,
                )
            };
            let verdict = (!is_overlapped)
                .then(|| inner.chain([addresses.start]).map(judge).max())
                .flatten();
            let is_pad = file.elf.arch() == Arch::Aarch64
                && addresses == (start..start + 4)
                && file.rule_at(start) == file.rule_at(start + 4)
                && matches!(
                    file.elf.read_up_to(VirtualAddress(start), 4).unwrap()[..],
                    [_, 0x20 | 0x24, 0x03, 0xd5]
                );
            let verdict = verdict.map(|verdict| {
                if is_pad {
                    verdict.min(Verdict::Corrected)
                } else {
                    verdict
                }
            });
            note(verdict.unwrap_or(Verdict::Overlapped), addresses.start);
        }
        if covered == end && end < next && !is_go(end) && has_stated_rule_in_padding(file, end) {
            note(Verdict::GapHasRule, end);
        }
    }
    verdicts
}

fn has_stated_rule_in_padding(file: &Binary, address: u64) -> bool {
    let rule = file.rule_at(address);
    let first_byte = || file.elf.read_up_to(VirtualAddress(address), 1).unwrap()[0];
    matches!(rule, Rule::Step(_))
        && !rule.is_inferred()
        && matches!(first_byte(), 0x00 | 0x0f | 0x66 | 0x90 | 0xcc)
}

fn judge(
    abi: &Abi,
    rule: Rule,
    row: &Row,
    (fde, eh_frame): (&Fde, Option<&(Vec<u8>, u64)>),
    addresses: Range<u64>,
) -> Verdict {
    let has_expression = row.cfa == Cell::Expression || row.saved.contains(&Cell::Expression);
    let plain_cells_agree = match (rule, row.cfa, row.saved[0]) {
        (Rule::Unsupported, Cell::Expression, _) => {
            return Verdict::Unsupported("CFA by another kind of expression");
        }
        (Rule::Unsupported, Cell::Foreign, _) => {
            return Verdict::Unsupported("CFA in no general register");
        }
        (Rule::Unsupported, _, Cell::Foreign) => {
            return Verdict::Unsupported("return address in no general register");
        }
        (Rule::Unsupported, ..) => {
            return Verdict::Unsupported("return address or rsp out of reach");
        }
        (Rule::Invalid, _, Cell::Undefined | Cell::Is(Saved::Same)) => {
            return Verdict::Invalid("no return address");
        }
        (Rule::Invalid, Cell::Is((base, cfa)), pc)
            if base == abi.sp
                && (cfa < 0
                    || matches!(pc, Cell::Is(Saved::At(Base::Cfa, pc)) if cfa + i64::from(pc) < 0)) =>
        {
            return Verdict::Invalid("return address below the stack pointer");
        }
        (Rule::NonLocalJump | Rule::Step(Step { inferred: true, .. }), ..) => {
            return Verdict::Replaced;
        }
        (Rule::Root, _, Cell::Undefined) => return Verdict::Agrees,
        (Rule::Step(step), _, Cell::Is(Saved::At(Base::Cfa, pc @ 0..)))
            if step.sp == Saved::Value(Base::Cfa, pc + 8) =>
        {
            let stated = Rule::Step(Step {
                sp: abi.entry.sp,
                ..step
            });
            return judge(abi, stated, row, (fde, eh_frame), addresses).max(Verdict::Corrected);
        }
        (Rule::Signal, ..) => has_expression,
        (Rule::Step(step), ..) => {
            let cfa_agrees = match (step.cfa, row.cfa) {
                (Cfa::Offset { base, offset }, Cell::Is(theirs)) => (base, offset.into()) == theirs,
                (_, theirs) => theirs == Cell::Expression,
            };
            let ours = [
                // On arm64 a return address with no rule is in its column's register.
                (
                    step.pc,
                    Some(step.pc).filter(|pc| {
                        matches!(abi.entry.pc, Saved::Value(..))
                            && matches!(pc, Saved::Value(Base::Register(_), 0))
                    }),
                ),
                (step.fp, Some(abi.entry.fp)),
                (step.extra, Some(abi.entry.extra)),
                (step.sp, Some(abi.entry.sp)),
            ];
            let cell_agrees =
                |(&(ours, usual), theirs): (&(Saved, Option<Saved>), Cell<Saved>)| match theirs {
                    Cell::Undefined => {
                        usual.is_some_and(|usual| ours == usual || ours == Saved::Lost)
                    }
                    Cell::Is(Saved::Same) => Some(ours) == usual,
                    Cell::Is(theirs) => ours == theirs,
                    Cell::Foreign => ours == Saved::Lost,
                    Cell::Expression => true,
                };
            cfa_agrees && ours.iter().zip(row.saved).all(cell_agrees)
        }
        _ => false,
    };
    if !plain_cells_agree || !has_expression {
        return if plain_cells_agree {
            Verdict::Agrees
        } else {
            Verdict::Differs
        };
    }
    // A PLT's expression depends on the place within a stub of 16 bytes.
    let verdicts = addresses.take(16).map(|pc| {
        let theirs = eh_frame
            .filter(|_| fde.in_eh_frame)
            .and_then(|(data, at)| by_gimli(data, *at, fde.offset, pc));
        let ours = by_walker(rule, pc);
        match theirs {
            None => Verdict::ExpressionNotEvaluated,
            Some(theirs) if theirs == ours => Verdict::AgreesByEvaluation,
            Some(theirs)
                if ours
                    == [
                        theirs[0],
                        ours[1].and(theirs[1]),
                        ours[2].and(theirs[2]),
                        theirs[3],
                    ] =>
            {
                Verdict::RegisterLost
            }
            Some(_) => Verdict::Differs,
        }
    });
    verdicts.max().unwrap()
}

fn is_fault(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Differs | Verdict::GapHasRule)
}

/// glibc has `longjmp`, `setcontext` and their like, and OpenSSL two epilogues that add to the CFA
/// what they subtract.
fn assert_few_are_replaced(name: &str, verdicts: &Verdicts) {
    let most = if ["libc.", "ld-", "libcrypto."]
        .iter()
        .any(|start| name.starts_with(start))
    {
        8
    } else {
        0
    };
    assert!(
        verdicts
            .get(&Verdict::Replaced)
            .is_none_or(|&(count, _)| count <= most),
        "{name}"
    );
}

#[test]
fn every_row_of_the_core_libraries_agrees_with_readelf() {
    for name in [
        "libc.so.6",
        "libstdc++.so.6",
        "ld-linux-x86-64.so.2",
        "libcrypto.so.3",
        "libgcrypt.so.20",
    ] {
        let verdicts = compare(&Binary::open(&Path::new(LIBRARIES).join(name)));
        println!("{name}: {verdicts:?}");
        assert!(verdicts[&Verdict::Agrees].0 > 1000);
        assert_few_are_replaced(name, &verdicts);
        assert!(!verdicts.keys().any(|verdict| is_fault(verdict)
            || matches!(verdict, Verdict::RegisterLost | Verdict::Unsupported(_))));
    }
}

#[test]
fn every_row_of_the_arm64_libraries_agrees_with_readelf() {
    for name in [
        "libc.so.6",
        "libstdc++.so.6",
        "ld-linux-aarch64.so.1",
        "libm.so.6",
    ] {
        let verdicts = compare(&Binary::open(
            &Path::new("/usr/aarch64-linux-gnu/lib").join(name),
        ));
        println!("{name}: {verdicts:?}");
        assert!(verdicts[&Verdict::Agrees].0 > 1000);
        assert_few_are_replaced(name, &verdicts);
        assert!(
            !verdicts
                .keys()
                .any(|verdict| is_fault(verdict) || matches!(verdict, Verdict::Unsupported(_)))
        );
    }
}

/// The compiler's own rules are the witness for those that are deduced without them.
#[test]
fn rules_deduced_from_arm64_instructions_agree_with_the_cfi_that_was_taken_away() {
    let scratch = Scratch::new(
        "aarch64-linux-gnu-g++ $CFLAGS -O2 -static $SRC/exceptions.cc -o stated
         aarch64-linux-gnu-objcopy -R .eh_frame -R .eh_frame_hdr stated bare",
    );
    let [stated, bare] = ["stated", "bare"].map(|name| Binary::open(&scratch.path(name)));
    let (mut same, mut missing, mut different) = (0, 0, Vec::new());
    for address in readelf::fdes(&stated)
        .into_iter()
        .flat_map(|fde| fde.addresses.step_by(4))
    {
        let is_padding =
            bare.elf.read_up_to(VirtualAddress(address), 4).unwrap() == [0x1f, 0x20, 0x03, 0xd5];
        match (stated.rule_at(address), bare.rule_at(address)) {
            _ if is_padding => {}
            // Where the compiler's rule has been corrected, there is no witness.
            (Rule::Step(theirs), _) if theirs.inferred => missing += 1,
            // Where the two count from different registers, they cannot be compared.
            (Rule::Step(theirs), Rule::Step(ours)) => match (theirs.cfa, ours.cfa) {
                (Cfa::Offset { base: a, offset: x }, Cfa::Offset { base: b, offset: y })
                    if a == b && x != y =>
                {
                    different.push(address)
                }
                _ if matches!((theirs.pc, ours.pc), (Saved::At(..), Saved::At(..)))
                    && theirs.pc != ours.pc =>
                {
                    different.push(address)
                }
                _ => same += 1,
            },
            _ => missing += 1,
        }
    }
    println!(
        "{same} the same, {missing} not deduced, {} different: {different:x?}",
        different.len()
    );
    assert!(same > 100_000 && missing * 50 < same && different.is_empty());
}

#[test]
fn the_largest_programs_have_no_unsupported_row() {
    let names = std::fs::read_dir(LIBRARIES)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let llvm = names
        .filter(|path| {
            path.file_name()
                .unwrap()
                .to_string_lossy()
                .starts_with("libLLVM")
        })
        .max();
    let node = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|at| at.join("node"))
        .find(|at| at.exists());
    for path in [
        llvm.expect("libLLVM is not installed"),
        node.expect("node is not installed"),
    ] {
        let file = Binary::open(&path);
        assert!(
            file.source(".eh_frame").1 == 0
                && file
                    .compiled
                    .table
                    .rows()
                    .all(|row| *row.rule != Rule::Unsupported)
        );
    }
}

fn files_under(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => files_under(&entry.path(), found),
            kind if kind.is_file() => found.push(entry.path()),
            _ => {}
        }
    }
}

#[test]
#[ignore = "reads all of /usr"]
fn census() {
    let mut paths = Vec::new();
    files_under(Path::new("/usr"), &mut paths);
    paths.sort();
    let (mut files, mut totals) = (0, BTreeMap::<Verdict, usize>::new());
    for path in paths {
        let is_program = |elf: &Elf| {
            elf.arch() == Arch::X86_64 && elf.has_code() && elf.loads().next().is_some()
        };
        let Some(elf) = Elf::open(&path).ok().filter(is_program) else {
            continue;
        };
        files += 1;
        let file = Binary::of(&path, elf);
        for source in file
            .compiled
            .sources
            .iter()
            .filter(|source| source.damaged > 0 || source.error.is_some())
        {
            println!("{}: {source:?}", path.display());
        }
        for (verdict, (count, first)) in compare(&file) {
            *totals.entry(verdict).or_default() += count;
            if verdict > Verdict::Overlapped {
                println!(
                    "{}: {count} {verdict:?}, the first at {first:#x}",
                    path.display()
                );
            }
        }
    }
    println!(
        "{files} files, {} rows: {totals:#?}",
        totals.values().sum::<usize>()
    );
    assert!(!totals.keys().any(is_fault));
}
