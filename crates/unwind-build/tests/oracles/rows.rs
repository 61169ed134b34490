//! Tables agree with `readelf -wF`, row for row.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use unspool_elf::go::FunctionTable;
use unspool_elf::{Arch, Elf, SegmentKind, VirtualAddress};
use unspool_unwind::{Abi, Base, Cfa, Rule, Saved, Step};

use crate::columns::Columns;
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

/// The rows that got one verdict.
#[derive(Debug)]
struct Rows {
    count: usize,
    first_address: u64,
}

type Verdicts = BTreeMap<Verdict, Rows>;

/// A file whose rows are being compared.
struct Comparison<'a> {
    file: &'a Binary,
    /// The contents and the address of `.eh_frame`.
    eh_frame: Option<(Vec<u8>, u64)>,
    /// Where the rows of our table start, in order.
    starts: Vec<u64>,
}

fn compare(file: &Binary) -> Verdicts {
    let comparison = Comparison::new(file);
    let fdes = readelf::fdes(file);
    let go = FunctionTable::read(&file.elf);
    let is_go = |address| {
        go.as_ref()
            .is_some_and(|go| go.find(VirtualAddress(address)).is_some())
    };
    let is_code = |address| {
        file.elf
            .segments(SegmentKind::Code)
            .any(|code| code.addresses().contains(&address))
    };
    let mut verdicts = Verdicts::new();
    let mut note = |verdict, first_address| {
        let rows = verdicts.entry(verdict).or_insert(Rows {
            count: 0,
            first_address,
        });
        rows.count += 1;
    };

    let mut covered = 0;
    for (index, fde) in fdes.iter().enumerate() {
        let Range { start, end } = fde.addresses;
        if !is_code(start) {
            continue;
        }
        let next = fdes
            .get(index + 1)
            .map_or(u64::MAX, |next| next.addresses.start);
        let is_overlapped = start < covered || next < end || is_go(start);
        covered = covered.max(end);
        for (addresses, row) in fde.rows() {
            let verdict = if is_overlapped {
                Verdict::Overlapped
            } else {
                comparison.judge_row(fde, row, &addresses)
            };
            note(verdict, addresses.start);
        }
        if covered == end && end < next && !is_go(end) && has_stated_rule_in_padding(file, end) {
            note(Verdict::GapHasRule, end);
        }
    }
    verdicts
}

impl<'a> Comparison<'a> {
    fn new(file: &'a Binary) -> Self {
        let elf = &file.elf;
        let eh_frame = elf
            .section(".eh_frame")
            .map(|section| (elf.read_section(section).unwrap(), section.address.0));
        let rows = file.compiled.table.rows();
        let mut starts: Vec<_> = rows
            .filter_map(|row| Some(elf.address_of(row.start)?.0))
            .collect();
        starts.sort_unstable();
        Self {
            file,
            eh_frame,
            starts,
        }
    }

    /// The worst verdict of the rules that our table has at the `addresses` of readelf's `row`.
    fn judge_row(&self, fde: &Fde, row: &Row, addresses: &Range<u64>) -> Verdict {
        let judge_from =
            |start| self.judge(self.file.rule_at(start), fde, row, start..addresses.end);
        let mut verdict = judge_from(addresses.start);
        let begun = self
            .starts
            .partition_point(|&start| start <= addresses.start);
        for &start in self.starts[begun..]
            .iter()
            .take_while(|&&start| start < addresses.end)
        {
            verdict = verdict.max(judge_from(start));
        }
        if addresses.start == fde.addresses.start && self.is_landing_pad_with_next_rule(addresses) {
            verdict = verdict.min(Verdict::Corrected);
        }
        verdict
    }

    fn is_landing_pad_with_next_rule(&self, addresses: &Range<u64>) -> bool {
        let Range { start, end } = *addresses;
        let file = self.file;
        if file.elf.arch() != Arch::Aarch64
            || end != start + 4
            || file.rule_at(start) != file.rule_at(end)
        {
            return false;
        }
        // `nop` or `bti`
        let instruction = file.elf.read_up_to(VirtualAddress(start), 4).unwrap();
        matches!(instruction[..], [_, 0x20 | 0x24, 0x03, 0xd5])
    }

    fn judge(&self, rule: Rule, fde: &Fde, row: &Row, addresses: Range<u64>) -> Verdict {
        let abi = self.file.compiled.abi;
        let plain_cells_agree = match rule {
            Rule::Unsupported => return Verdict::Unsupported(why_unsupported(row)),
            Rule::Invalid => {
                return why_invalid(row, abi).map_or(Verdict::Differs, Verdict::Invalid);
            }
            Rule::NonLocalJump | Rule::Step(Step { inferred: true, .. }) => {
                return Verdict::Replaced;
            }
            Rule::Root if row.saved.pc == Cell::Undefined => return Verdict::Agrees,
            Rule::Step(step) if has_sp_above_return_address(&step, row) => {
                let stated = Rule::Step(Step {
                    sp: abi.entry.sp,
                    ..step
                });
                return self
                    .judge(stated, fde, row, addresses)
                    .max(Verdict::Corrected);
            }
            Rule::Step(step) => plain_cells_agree(&step, row, abi),
            Rule::Signal => row.has_expression(),
            _ => false,
        };
        if !plain_cells_agree {
            return Verdict::Differs;
        }
        if !row.has_expression() {
            return Verdict::Agrees;
        }
        // A PLT's expression depends on the place within a stub of 16 bytes.
        let verdicts = addresses.take(16).map(|pc| self.evaluate(rule, fde, pc));
        verdicts.max().unwrap()
    }

    /// Compares the caller that `rule` gives at `pc` with the one that gimli finds.
    fn evaluate(&self, rule: Rule, fde: &Fde, pc: u64) -> Verdict {
        let theirs = match &self.eh_frame {
            Some((data, address)) if fde.in_eh_frame => by_gimli(data, *address, fde.offset, pc),
            _ => None,
        };
        let Some(theirs) = theirs else {
            return Verdict::ExpressionNotEvaluated;
        };
        let ours = by_walker(rule, pc);
        let theirs_without_what_we_lose = Columns {
            fp: ours.fp.and(theirs.fp),
            extra: ours.extra.and(theirs.extra),
            ..theirs
        };
        if ours == theirs {
            Verdict::AgreesByEvaluation
        } else if ours == theirs_without_what_we_lose {
            Verdict::RegisterLost
        } else {
            Verdict::Differs
        }
    }
}

fn has_stated_rule_in_padding(file: &Binary, address: u64) -> bool {
    let rule = file.rule_at(address);
    let first_byte = || file.elf.read_up_to(VirtualAddress(address), 1).unwrap()[0];
    matches!(rule, Rule::Step(_))
        && !rule.is_inferred()
        && matches!(first_byte(), 0x00 | 0x0f | 0x66 | 0x90 | 0xcc)
}

fn why_unsupported(row: &Row) -> &'static str {
    match (row.cfa, row.saved.pc) {
        (Cell::Expression, _) => "CFA by another kind of expression",
        (Cell::Foreign, _) => "CFA in no general register",
        (_, Cell::Foreign) => "return address in no general register",
        _ => "return address or rsp out of reach",
    }
}

/// `None` if `row` could be true.
fn why_invalid(row: &Row, abi: &Abi) -> Option<&'static str> {
    if matches!(row.saved.pc, Cell::Undefined | Cell::Is(Saved::Same)) {
        return Some("no return address");
    }
    let Cell::Is((base, cfa)) = row.cfa else {
        return None;
    };
    let pc_is_below =
        matches!(row.saved.pc, Cell::Is(Saved::At(Base::Cfa, pc)) if cfa + i64::from(pc) < 0);
    (base == abi.sp && (cfa < 0 || pc_is_below)).then_some("return address below the stack pointer")
}

/// See [`Verdict::Corrected`].
fn has_sp_above_return_address(step: &Step, row: &Row) -> bool {
    match row.saved.pc {
        Cell::Is(Saved::At(Base::Cfa, pc @ 0..)) => step.sp == Saved::Value(Base::Cfa, pc + 8),
        _ => false,
    }
}

/// Whether `step` has what `row` says in each cell that is no expression.
fn plain_cells_agree(step: &Step, row: &Row, abi: &Abi) -> bool {
    let cfa_agrees = match (step.cfa, row.cfa) {
        (Cfa::Offset { base, offset }, Cell::Is(theirs)) => (base, offset.into()) == theirs,
        (_, theirs) => theirs == Cell::Expression,
    };
    // On arm64 a return address with no rule is in its column's register.
    let is_pc_in_register =
        abi.has_link_register && matches!(step.pc, Saved::Value(Base::Register(_), 0));
    cfa_agrees
        && cell_agrees(step.pc, row.saved.pc, is_pc_in_register.then_some(step.pc))
        && cell_agrees(step.fp, row.saved.fp, Some(abi.entry.fp))
        && cell_agrees(step.extra, row.saved.extra, Some(abi.entry.extra))
        && cell_agrees(step.sp, row.saved.sp, Some(abi.entry.sp))
}

/// `untouched` is how our rules say that the register has no rule of its own, if they can.
fn cell_agrees(ours: Saved, theirs: Cell<Saved>, untouched: Option<Saved>) -> bool {
    match theirs {
        Cell::Undefined => {
            untouched.is_some_and(|untouched| ours == untouched || ours == Saved::Lost)
        }
        Cell::Is(Saved::Same) => Some(ours) == untouched,
        Cell::Is(theirs) => ours == theirs,
        Cell::Foreign => ours == Saved::Lost,
        Cell::Expression => true,
    }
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
            .is_none_or(|rows| rows.count <= most),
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
        assert!(verdicts[&Verdict::Agrees].count > 1000);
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
        assert!(verdicts[&Verdict::Agrees].count > 1000);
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
    let mut same = 0;
    let mut missing = 0;
    let mut different = Vec::new();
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
                    different.push(address);
                }
                _ if matches!((theirs.pc, ours.pc), (Saved::At(..), Saved::At(..)))
                    && theirs.pc != ours.pc =>
                {
                    different.push(address);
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
            file.source(".eh_frame").damaged == 0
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
    let mut files = 0;
    let mut totals = BTreeMap::<Verdict, usize>::new();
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
        for (
            verdict,
            Rows {
                count,
                first_address,
            },
        ) in compare(&file)
        {
            *totals.entry(verdict).or_default() += count;
            if verdict > Verdict::Overlapped {
                println!(
                    "{}: {count} {verdict:?}, the first at {first_address:#x}",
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
