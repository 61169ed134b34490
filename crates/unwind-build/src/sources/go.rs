//! Rules for Go functions, from the frame sizes in `.gopclntab`.

use std::collections::BTreeMap;

use unspool_elf::go::{Function, FunctionTable};
use unspool_elf::{Elf, VirtualAddress};
use unspool_unwind::{Abi, Rule};

use super::Totals;
use crate::architectures::instruction_set;
use crate::builder::Builder;
use crate::instructions::go::{self, Emit, Entered, FrameSizes, Switch};
use crate::instructions::{Flow, InstructionSet};

/// Only assembly and a few functions of the runtime are decoded, up to this many bytes each.
const MAX_DECODED: u64 = 128 << 10;

const PROCESS_ENTRIES: [&str; 4] = [
    "_rt0_amd64",
    "_rt0_amd64_linux",
    "_rt0_arm64",
    "_rt0_arm64_linux",
];

/// The signal handler fakes calls to these from any instruction.
const ENTERED_BY_SIGNAL: [&str; 3] = [
    "runtime.asyncPreempt",
    "runtime.sigpanic",
    "runtime.sigpanic0",
];

/// What `newstack` calls to preempt a goroutine.
const SCHEDULER_ENTRIES: [&str; 3] = [
    "runtime.gopreempt_m",
    "runtime.goschedImpl",
    "runtime.preemptPark",
];

pub(super) fn read(file: &Elf, builder: &mut Builder) -> Option<Totals> {
    let table = FunctionTable::read(file)?;
    let set = instruction_set(builder.abi);
    let mut reader = Reader {
        file,
        table: &table,
        abi: builder.abi,
        set,
        curg: current_goroutine_offset(file, &table, set),
        budget: 64 * table.size() as usize,
        damaged: 0,
    };
    for function in table.functions() {
        reader.add(&function, builder);
    }
    Some(Totals {
        bytes: table.size(),
        damaged: reader.damaged,
    })
}

struct Reader<'a> {
    file: &'a Elf,
    table: &'a FunctionTable,
    abi: &'static Abi,
    set: &'static dyn InstructionSet,
    /// The offset of `m.curg`.
    curg: Option<u16>,
    /// How many more frame sizes and bytes of code may be decoded. Functions share their tables, so
    /// a damaged file could make each of them decode the longest.
    budget: usize,
    damaged: usize,
}

impl Reader<'_> {
    fn add(&mut self, function: &Function, builder: &mut Builder) {
        let entry = function.addresses().start;
        let sizes: Vec<_> = function.frame_sizes().take(self.budget).collect();
        self.budget -= sizes.len();
        // C code that the Go linker took in has no frame sizes.
        let Some((last_run, _)) = sizes.last() else {
            return;
        };
        let name = function.name();
        if name.starts_with("runtime.sigreturn") {
            // A handler returns to the first byte, and the lookup is for the byte before.
            let before = entry.saturating_sub(1);
            if builder.function(before..last_run.end) {
                builder.row(before, Rule::Signal);
            }
        } else if builder.function(entry..last_run.end) {
            self.rules(function, name, &sizes, &mut |address, rule| {
                builder.row(address, rule);
            });
        }
    }

    fn rules(&mut self, function: &Function, name: &str, sizes: &FrameSizes, emit: Emit<'_>) {
        let entry = function.addresses().start;
        // The runtime stops its own tracebacks at `sigtramp`, but a signal frame lies below it.
        let is_top = function.is_top_frame() && name != "runtime.sigtramp";
        if is_top || PROCESS_ENTRIES.contains(&name) {
            emit(entry, Rule::Root);
        } else if name == "runtime.(*sigctxt).pushCall" {
            // It rewrites the signal's frame, whose registers disagree until it is done.
            emit(entry, Rule::Unsupported);
        } else if ENTERED_BY_SIGNAL.contains(&name) {
            self.set.plain_rules(sizes, Entered::BySignal, emit);
        } else if self.needs_decoding(function, sizes) {
            match self.code(function) {
                Some(code) => self
                    .set
                    .switching_rules(&code, sizes, self.switch(name), emit),
                None => self.damaged += 1,
            }
        } else if name == "runtime.newstack"
            && let Some(code) = self.code(function)
        {
            self.rules_of_newstack(&code, sizes, emit);
        } else {
            self.set.plain_rules(sizes, Entered::ByCall, emit);
        }
    }

    /// Whether the frame sizes of `function` are not enough to find its caller.
    fn needs_decoding(&self, function: &Function, sizes: &FrameSizes) -> bool {
        // Assembly can keep a link register anywhere, whatever the size of its frame.
        let may_move_link = self.abi.has_link_register && function.is_assembly();
        function.writes_stack_pointer() || may_move_link || sizes.iter().any(|&(_, size)| size < 0)
    }

    fn switch(&self, name: &str) -> Switch {
        match name {
            "runtime.mcall" | "runtime.clone" | "gogo" => Switch::ForGood,
            "runtime.morestack_noctxt" => Switch::BeforeGrowing,
            "runtime.morestack" => self.curg.map_or(Switch::Unknown, Switch::Grow),
            "runtime.systemstack" => self.curg.map_or(Switch::Unknown, Switch::System),
            "runtime.asmcgocall" => Switch::Cgo,
            _ => Switch::Unknown,
        }
    }

    /// The code of `function`, which is charged to the budget.
    fn code(&mut self, function: &Function) -> Option<Vec<u8>> {
        self.budget = self
            .budget
            .saturating_sub(decoded_length(function) as usize);
        read_code(self.file, function)
    }

    /// `newstack` has the rules of a plain function, but is the root during its calls to the
    /// scheduler. By then `m.curg` is another goroutine or none, so there is no way back.
    fn rules_of_newstack(&self, code: &[u8], sizes: &FrameSizes, emit: Emit<'_>) {
        let mut rows = BTreeMap::new();
        self.set
            .plain_rules(sizes, Entered::ByCall, &mut |address, rule| {
                rows.insert(address, rule);
            });
        for (call, flow) in self.set.flows(code, go::entry(sizes)) {
            if let Flow::Call(Some(target)) = flow
                && let Some(callee) = self.table.find(VirtualAddress(target))
                && SCHEDULER_ENTRIES.contains(&callee.name())
                && let Some((_, &rule_after)) = rows.range(..=call.end).next_back()
            {
                // A return address is looked up by the call's last byte, where no thread is ever
                // interrupted.
                rows.insert(call.end.wrapping_sub(1), Rule::Root);
                rows.insert(call.end, rule_after);
            }
        }
        for (address, rule) in rows {
            emit(address, rule);
        }
    }
}

/// The way from a Go thread to its pprof labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GoLabelOffsets {
    /// That of `m.curg`.
    pub current_goroutine: u16,
    /// That of `g.labels`.
    pub labels: u16,
}

impl GoLabelOffsets {
    /// Those that the code of `file` uses. `None` unless it is a Go program that can set labels.
    pub fn of(file: &Elf) -> Option<Self> {
        let table = FunctionTable::read(file)?;
        let set = instruction_set(Abi::of(file.arch())?);
        let setter = table
            .functions()
            .find(|function| function.name() == "runtime/pprof.runtime_setProfLabel")?;
        Some(Self {
            current_goroutine: current_goroutine_offset(file, &table, set)?,
            labels: set.labels_offset(&read_code(file, &setter)?)?,
        })
    }
}

fn current_goroutine_offset(
    file: &Elf,
    table: &FunctionTable,
    set: &dyn InstructionSet,
) -> Option<u16> {
    let systemstack = table
        .functions()
        .find(|function| function.name() == "runtime.systemstack")?;
    set.current_goroutine_offset(&read_code(file, &systemstack)?)
}

fn decoded_length(function: &Function) -> u64 {
    let addresses = function.addresses();
    MAX_DECODED.min(addresses.end - addresses.start)
}

fn read_code(file: &Elf, function: &Function) -> Option<Vec<u8>> {
    let entry = VirtualAddress(function.addresses().start);
    file.read_up_to(entry, decoded_length(function)).ok()
}
