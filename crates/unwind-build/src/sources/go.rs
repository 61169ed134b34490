//! Rules for Go functions, from the frame sizes in `.gopclntab`.

use std::collections::BTreeMap;

use unspool_elf::go::{Function, FunctionTable};
use unspool_elf::{Elf, VirtualAddress};
use unspool_unwind::{Abi, Rule};

use super::Read;
use crate::architectures::instruction_set;
use crate::builder::Builder;
use crate::instructions::Flow;
use crate::instructions::go::{Emit, Entered, FrameSizes, Switch};

/// Only assembly and a few functions of the runtime are decoded, up to this many bytes each.
const MAX_DECODED: u64 = 128 << 10;

pub(crate) fn read(file: &Elf, builder: &mut Builder) -> Option<Read> {
    let (table, abi) = (FunctionTable::read(file)?, builder.abi);
    let code = |function: &Function| {
        let addresses = function.addresses();
        file.read_up_to(
            VirtualAddress(addresses.start),
            MAX_DECODED.min(addresses.end - addresses.start),
        )
        .ok()
    };
    let curg = (table
        .functions()
        .find(|function| function.name() == "runtime.systemstack"))
    .and_then(|systemstack| instruction_set(abi).current_goroutine_offset(&code(&systemstack)?));

    // Functions share their tables, so a damaged file could make each of them decode the longest.
    let mut budget = 64 * table.size() as usize;
    let mut damaged = 0;
    for function in table.functions() {
        let (name, entry) = (function.name(), function.addresses().start);
        let sizes: Vec<_> = function.frame_sizes().take(budget).collect();
        budget = budget.saturating_sub(sizes.len());
        // C code that the Go linker took in has no frame sizes.
        let Some(end) = sizes.last().map(|(addresses, _)| addresses.end) else {
            continue;
        };
        if name.starts_with("runtime.sigreturn") {
            // A handler returns to the first byte, and the lookup is for the byte before.
            if builder.function(entry.saturating_sub(1)..end) {
                builder.row(entry.saturating_sub(1), Rule::Signal);
            }
            continue;
        }
        if !builder.function(entry..end) {
            continue;
        }
        // The runtime stops its own tracebacks at `sigtramp`, but a signal frame lies below it.
        let starts_process = matches!(
            name,
            "_rt0_amd64" | "_rt0_amd64_linux" | "_rt0_arm64" | "_rt0_arm64_linux"
        );
        // Assembly can keep a link register anywhere, whatever the size of its frame.
        let is_odd = abi.has_link_register && function.is_assembly();
        // The signal handler fakes calls to these from any instruction.
        let interrupts_caller = [
            "runtime.asyncPreempt",
            "runtime.sigpanic",
            "runtime.sigpanic0",
        ]
        .contains(&name);
        let emit = &mut |address, rule| builder.row(address, rule);
        if starts_process || function.is_top_frame() && name != "runtime.sigtramp" {
            emit(entry, Rule::Root);
        } else if name == "runtime.(*sigctxt).pushCall" {
            // It rewrites the signal's frame, whose registers disagree until it is done.
            emit(entry, Rule::Unsupported);
        } else if interrupts_caller {
            instruction_set(abi).plain_rules(&sizes, Entered::BySignal, emit);
        } else if function.writes_stack_pointer()
            || is_odd
            || sizes.iter().any(|&(_, size)| size < 0)
        {
            let switch = match name {
                "runtime.mcall" | "runtime.clone" | "gogo" => Switch::ForGood,
                "runtime.morestack_noctxt" => Switch::BeforeGrowing,
                "runtime.morestack" => curg.map_or(Switch::Unknown, Switch::Grow),
                "runtime.systemstack" => curg.map_or(Switch::Unknown, Switch::System),
                "runtime.asmcgocall" => Switch::Cgo,
                _ => Switch::Unknown,
            };
            budget =
                budget.saturating_sub(MAX_DECODED.min(function.addresses().end - entry) as usize);
            match code(&function) {
                Some(code) => instruction_set(abi).switching_rules(&code, &sizes, switch, emit),
                None => damaged += 1,
            }
        } else if let Some(code) = (name == "runtime.newstack")
            .then(|| code(&function))
            .flatten()
        {
            budget =
                budget.saturating_sub(MAX_DECODED.min(function.addresses().end - entry) as usize);
            let gives_up_goroutine = |callee| {
                let name = table
                    .find(VirtualAddress(callee))
                    .map(|callee| callee.name());
                matches!(
                    name,
                    Some("runtime.gopreempt_m" | "runtime.goschedImpl" | "runtime.preemptPark")
                )
            };
            rules_with_roots(abi, &code, &sizes, gives_up_goroutine, emit);
        } else {
            instruction_set(abi).plain_rules(&sizes, Entered::ByCall, emit);
        }
    }
    Some(Read {
        bytes: table.size(),
        damaged,
    })
}

/// The rules of a plain function, except that it is the root during calls to what `is_last_call`
/// accepts. `newstack` preempts a goroutine by entering the scheduler, and `m.curg` is then none or
/// another.
fn rules_with_roots(
    abi: &Abi,
    code: &[u8],
    sizes: &FrameSizes,
    is_last_call: impl Fn(u64) -> bool,
    emit: Emit<'_>,
) {
    let mut rows = BTreeMap::new();
    instruction_set(abi).plain_rules(sizes, Entered::ByCall, &mut |address, rule| {
        _ = rows.insert(address, rule)
    });
    for (call, flow) in instruction_set(abi).flows(code, sizes[0].0.start) {
        if let (Flow::Call(Some(callee)), Some((_, &after))) =
            (flow, rows.range(..=call.end).next_back())
            && is_last_call(callee)
        {
            // A return address is looked up by the call's last byte, where no thread is ever
            // interrupted.
            rows.extend([(call.end.wrapping_sub(1), Rule::Root), (call.end, after)]);
        }
    }
    rows.into_iter()
        .for_each(|(address, rule)| emit(address, rule));
}
