//! Processes and stacks that are written down here, for cases that no small program gives.

use std::ops::Range;
use std::sync::Arc;

use unspool_replay::{
    CodeFile, Machine, Mapping, PAGE_BYTES, Pages, Process, Snapshot, ThreadState,
};
use unspool_unwind::{Base, Cfa, Frame, Register, Rule, RuntimeAddress, Saved, Step};
use unspool_unwind_build::Table;

/// Where the code is mapped.
pub(crate) const CODE: u64 = 0x40_0000;
/// Where it is in its file: beyond the first page of a table, and not at the start of another.
const CODE_OFFSET: u64 = 24 << 10;
const FUNCTION_BYTES: u64 = 16;

/// A process with one mapping, in which each rule holds for a range of bytes counted from [`CODE`].
pub(crate) fn process_with_rules(machine: Machine, rules: Vec<(Range<u64>, Rule)>) -> Process {
    let bytes = rules.last().unwrap().0.end.next_multiple_of(PAGE_BYTES);
    let mut in_file = Vec::new();
    for (range, rule) in rules {
        in_file.push((CODE_OFFSET + range.start..CODE_OFFSET + range.end, rule));
    }
    let file = CodeFile {
        name: "made-up".into(),
        table: Table::from_rules(machine.abi(), in_file),
        functions: Vec::new(),
    };
    Process {
        machine,
        mappings: vec![Mapping {
            addresses: CODE..CODE + bytes,
            file: Some(Arc::new(file)),
            file_offset: CODE_OFFSET,
        }],
        start_stack: 0x7fff_ffff_0000,
    }
}

/// A process with one function for each rule. [`address_in`] finds them by their index.
pub(crate) fn process_with_functions(machine: Machine, rules: &[Rule]) -> Process {
    let mut ranges = Vec::new();
    for (index, &rule) in (0..).zip(rules) {
        ranges.push((index * FUNCTION_BYTES..(index + 1) * FUNCTION_BYTES, rule));
    }
    process_with_rules(machine, ranges)
}

/// An address in the middle of a function of [`process_with_functions`].
pub(crate) fn address_in(function: u64) -> u64 {
    CODE + function * FUNCTION_BYTES + FUNCTION_BYTES / 2
}

/// The rule of a frame that ends `bytes` above `base`, with the caller's frame pointer and then the
/// return address.
pub(crate) fn frame_ending(machine: Machine, base: Register, bytes: i32) -> Rule {
    Rule::Step(Step {
        cfa: Cfa::Offset {
            base,
            offset: bytes,
        },
        pc: Saved::At(Base::Cfa, -8),
        fp: Saved::At(Base::Cfa, -16),
        ..machine.abi().entry
    })
}

/// A thread in function 0, which function 1 has called, and so on for `depth` frames. It is left to
/// the test to fill its memory accordingly.
pub(crate) fn thread_at(machine: Machine, sp: u64, depth: u64) -> Snapshot {
    let mut registers = vec![0; machine.register_count()];
    registers[machine.sp()] = sp;
    let mut true_frames = vec![Frame::interrupted_at(RuntimeAddress(address_in(0)))];
    for function in 1..depth {
        true_frames.push(Frame::returning_to(RuntimeAddress(address_in(function))));
    }
    Snapshot {
        state: ThreadState {
            pc: address_in(0),
            registers,
        },
        memory: Pages::default(),
        true_frames,
    }
}
