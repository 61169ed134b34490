//! Checks the frames that either walker found against the code that they point into. Wrong unwind
//! information, or a register mistaken for a frame pointer, yields words that are not return
//! addresses; they must not become frames.

use unspool_elf::{FileOffset, Source};
use unspool_unwind::{Abi, Cut, End, Frame, HOST, Rule, Step};

use crate::architectures::instruction_set;
use crate::instructions::{Flow, LONGEST_CALL};
use crate::table::Table;

/// How much of a function is read to see how it ends.
const LONGEST_EXAMINED: u64 = 2048;

/// What a frame's place in its file says about it. This depends on nothing else, so it can be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// The offset that names the frame.
    pub offset: FileOffset,
    arrival: Arrival,
    /// The step from this frame to its caller is an inference.
    inferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Arrival {
    Possible,
    /// The first byte of a function that never returns, with no call before it: whoever made the
    /// stack put it there, as `makecontext` does.
    Planted,
    Impossible,
}

impl Site {
    /// A frame in code that we cannot read, at an offset of the caller's choice.
    pub fn unseen(offset: FileOffset) -> Self {
        Self {
            offset,
            arrival: Arrival::Possible,
            inferred: true,
        }
    }

    /// [`Site::of`], for a frame that was or was not interrupted.
    pub fn examine(
        table: &Table,
        file: Option<&Source>,
        offset: FileOffset,
        interrupted: bool,
    ) -> Self {
        Self::of(
            Frame::new(unspool_unwind::RuntimeAddress(0), interrupted),
            offset,
            table,
            file,
        )
    }

    /// Examines `frame`, whose lookup address is at `offset` in a file that has `table`. Without the
    /// file, the frame is believed.
    pub fn of(frame: Frame, offset: FileOffset, table: &Table, file: Option<&Source>) -> Self {
        let rule = table.rule_at(offset);
        let site = Self {
            offset,
            arrival: Arrival::Possible,
            inferred: rule.is_inferred(),
        };
        let next = FileOffset(offset.0.saturating_add(1));
        let start = next.0.saturating_sub(LONGEST_CALL as u64);
        let before = &mut [0; LONGEST_CALL][..(next.0 - start) as usize];
        match rule {
            _ if frame.is_interrupted() => site,
            // The kernel pushed the trampoline's first byte.
            Rule::Signal => Self {
                offset: next,
                ..site
            },
            _ if file.is_none_or(|file| file.read_into(FileOffset(start), before).is_err())
                || instruction_set(table.abi()).ends_with_call(before) =>
            {
                site
            }
            Rule::Root => site,
            // A function that can return is no bottom of a stack, but a pointer that a wrong rule
            // has found.
            _ if starts_function(table.abi(), rule, table.rule_at(next), before)
                && (*table.rule_at(next) == Rule::Root
                    || file.is_some_and(|file| is_trampoline(table, file, next))) =>
            {
                Self {
                    offset: next,
                    arrival: Arrival::Planted,
                    ..site
                }
            }
            _ => Self {
                arrival: Arrival::Impossible,
                ..site
            },
        }
    }

    /// The same frame, found as the caller of [unseen](Self::unseen) code. If it has called a
    /// function of its own file that makes no tail call, then the frame pointer was an outer
    /// frame's, and callers would be missing.
    pub fn calling_unseen(self, table: &Table, file: &Source) -> Self {
        // The lengths of a direct call, on x86-64 and arm64.
        let callee = [5, 4].into_iter().find_map(|length| {
            let start = self.offset.0.checked_sub(length - 1)?;
            match instruction_set(table.abi())
                .flows(&file.read(FileOffset(start), length).ok()?, start)[..]
            {
                [(ref place, Flow::Call(target))] if place.end == start + length => {
                    target.map(FileOffset)
                }
                _ => None,
            }
        });
        let is_own = |&callee: &FileOffset| has_no_frame(table.abi(), table.rule_at(callee));
        match callee
            .filter(is_own)
            .and_then(|callee| function_returns(table, file, callee))
        {
            Some(_) => Self {
                arrival: Arrival::Impossible,
                ..self
            },
            None => self,
        }
    }
}

/// Whether the code that ends at `offset` is a call through a register or memory. No other can lead
/// to generated code.
pub fn follows_indirect_call(file: &Source, offset: FileOffset) -> bool {
    let Some(start) = offset.0.checked_sub(LONGEST_CALL as u64) else {
        return false;
    };
    let Ok(before) = file.read(FileOffset(start), LONGEST_CALL as u64) else {
        return false;
    };
    (1..=LONGEST_CALL).any(|length| {
        let flows = instruction_set(HOST).flows(&before[LONGEST_CALL - length..], 0);
        matches!(&flows[..], [(place, Flow::Call(None))] if place.end == length as u64)
    })
}

fn has_no_frame(abi: &Abi, rule: &Rule) -> bool {
    matches!(rule, Rule::Step(Step { cfa, .. }) if *cfa == abi.entry.cfa)
}

/// Whether code with the rule `next` is a function's start, given the rule and the bytes before it.
fn starts_function(abi: &Abi, previous: &Rule, next: &Rule, before: &[u8]) -> bool {
    let follows_end = *previous == Rule::Missing
        || !has_no_frame(abi, previous)
        || instruction_set(abi).ends_flow(before);
    // Code that is entered by a return has its stack aligned unlike any function's, so a deduced
    // rule does not show it.
    let is_undescribed = next.is_inferred() && instruction_set(abi).ends_flow(before);
    follows_end && (has_no_frame(abi, next) || *next == Rule::Root) || is_undescribed
}

fn is_trampoline(table: &Table, file: &Source, start: FileOffset) -> bool {
    file.read(start, 8)
        .is_ok_and(|code| instruction_set(table.abi()).starts_trampoline(&code))
        || function_returns(table, file, start) == Some(false)
}

/// [`returns`], for the function at `start`.
fn function_returns(table: &Table, file: &Source, start: FileOffset) -> Option<bool> {
    let cfa = |distance| match table.rule_at(FileOffset(start.0 + distance)) {
        Rule::Step(step) => Some(step.cfa),
        _ => None,
    };
    let code = file
        .read(
            start,
            LONGEST_EXAMINED.min(file.size().checked_sub(start.0)?),
        )
        .ok()?;
    // A call leaves the frame as it was, so another rule after it is another function's.
    returns(table.abi(), &code, |distance| {
        cfa(distance) != cfa(distance - 1)
    })
}

/// Whether the function that `code` starts with can return; `None` if it may leave in another way,
/// as by a tail call. `ends_at` says whether it is over after a call.
fn returns(abi: &Abi, code: &[u8], ends_at: impl Fn(u64) -> bool) -> Option<bool> {
    let (mut furthest, mut returns) = (0, false);
    for (place, flow) in instruction_set(abi).flows(code, 0) {
        match flow {
            // A retpoline calls into itself, and its return is a jump.
            Flow::JumpIndirect | Flow::Call(Some(1..32)) => return None,
            Flow::Return => returns = true,
            Flow::Jump(target) | Flow::Branch(target) => furthest = furthest.max(target),
            Flow::Call(_) if ends_at(place.end) => {
                return (furthest < place.end).then_some(returns);
            }
            _ => {}
        }
        if matches!(flow, Flow::Jump(_) | Flow::Return | Flow::Trap) && furthest < place.end {
            return Some(returns);
        }
    }
    None
}

/// What stands of a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// How many frames, from the leaf.
    pub frames: usize,
    /// How the stack ends.
    pub end: End,
    /// Whether a step between those frames was an inference.
    pub inferred: bool,
}

/// Judges a walk that found `frames` and ended with `end`. `site_of` is called for each frame in
/// turn, until the verdict is clear; it fails with [`Cut::UnknownMapping`] for an address that is
/// not code.
pub fn vet(
    frames: impl ExactSizeIterator<Item = Frame>,
    end: End,
    mut site_of: impl FnMut(Frame) -> Result<Site, Cut>,
) -> Verdict {
    let (mut inferred, mut last_step_inferred) = (false, false);
    let count = frames.len();
    for (index, frame) in frames.enumerate() {
        let cut = |cut| Verdict {
            frames: index,
            end: End::Cut(cut),
            inferred,
        };
        let impossible = cut(if last_step_inferred {
            Cut::NoRule
        } else {
            Cut::BadReturnAddress
        });
        let site = match site_of(frame) {
            Ok(site) => site,
            Err(Cut::UnknownMapping) if index > 0 => return impossible,
            Err(reason) => return cut(reason),
        };
        match site.arrival {
            Arrival::Possible => {}
            // Any function pointer on the stack looks planted, so only a stated rule may lead to
            // one.
            Arrival::Planted if !last_step_inferred => {
                return Verdict {
                    frames: index + 1,
                    end: End::Root,
                    inferred,
                };
            }
            Arrival::Planted | Arrival::Impossible => return impossible,
        }
        inferred |= last_step_inferred;
        last_step_inferred = site.inferred;
    }
    Verdict {
        frames: count,
        end,
        inferred,
    }
}
