//! What the code at a frame's address says about that frame.

use unspool_elf::{FileOffset, Source};
use unspool_unwind::{Abi, Frame, Rule};

use super::code::{Exit, direct_callee, exit_of};
use crate::architectures::instruction_set;
use crate::instructions::LONGEST_CALL;
use crate::table::Table;

/// What a frame's place in its file says about it. This depends on nothing else, so it can be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// The offset that names the frame.
    pub offset: FileOffset,
    pub(super) plausibility: Plausibility,
    /// The step from this frame to its caller is an inference.
    pub inferred: bool,
}

/// Whether a stack can have a frame at some address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plausibility {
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
            inferred: true,
            ..Self::plain(offset)
        }
    }

    /// A frame that can be on a stack, and is named by its own offset, as nearly all are.
    pub fn plain(offset: FileOffset) -> Self {
        Self {
            offset,
            plausibility: Plausibility::Possible,
            inferred: false,
        }
    }

    /// The same frame, which is known to be true although no call may have made it. V8 makes such
    /// frames when it deoptimises a function.
    pub fn vouched_for(mut self) -> Self {
        self.plausibility = Plausibility::Possible;
        self
    }

    /// Whether it is such a frame, whose lookup address is at `offset`. Its step may be inferred.
    pub fn is_plain_at(&self, offset: FileOffset) -> bool {
        self.offset == offset && self.plausibility == Plausibility::Possible
    }

    /// Examines `frame`, whose lookup address is at `offset` in a file that has `table`.
    pub fn of(frame: Frame, offset: FileOffset, table: &Table, file: Option<&Source>) -> Self {
        if frame.is_interrupted() {
            Self::interrupted(offset, table)
        } else {
            Self::calling(offset, table, file)
        }
    }

    /// A frame that was interrupted at `offset`, which can happen anywhere.
    pub fn interrupted(offset: FileOffset, table: &Table) -> Self {
        Self {
            inferred: table.rule_at(offset).is_inferred(),
            ..Self::plain(offset)
        }
    }

    /// A frame whose return address is just after `offset`, so that a call should end there.
    /// Without the file, the frame is believed.
    pub fn calling(offset: FileOffset, table: &Table, file: Option<&Source>) -> Self {
        let rule = table.rule_at(offset);
        let mut site = Self {
            inferred: rule.is_inferred(),
            ..Self::plain(offset)
        };
        let return_offset = FileOffset(offset.0.saturating_add(1));
        match (rule, file) {
            // The kernel pushed the trampoline's first byte, and no call comes before that.
            (Rule::Signal, _) => site.offset = return_offset,
            (Rule::Root, _) | (_, None) => {}
            (_, Some(file)) => site.plausibility = plausibility(table, file, rule, return_offset),
        }
        if site.plausibility == Plausibility::Planted {
            site.offset = return_offset;
        }
        site
    }

    /// [`Site::calling`], if the last few bytes before the return address settle it, as they nearly
    /// always do. `read` fills a buffer from an offset in the file, and says whether it could.
    pub fn calling_plainly(
        offset: FileOffset,
        table: &Table,
        read: impl FnOnce(FileOffset, &mut [u8]) -> bool,
    ) -> Option<Self> {
        let start = offset.0.checked_sub(LONGEST_CALL as u64 - 1)?;
        let mut before = [0; LONGEST_CALL];
        if read(FileOffset(start), &mut before)
            && instruction_set(table.abi()).ends_with_call(&before)
        {
            return Some(Self::calling(offset, table, None));
        }
        None
    }

    /// The same frame, found as the caller of [unseen](Self::unseen) code. If it has called a
    /// function of its own file that makes no tail call, then the frame pointer was an outer
    /// frame's, and callers would be missing.
    pub fn calling_unseen(mut self, table: &Table, file: &Source) -> Self {
        if let Some(callee) = direct_callee(table, file, self.offset)
            && has_no_frame(table.abi(), table.rule_at(callee))
            && exit_of(table, file, callee) != Exit::Unknown
        {
            self.plausibility = Plausibility::Impossible;
        }
        self
    }
}

/// Whether a callee can return to `offset`. The byte before that has `rule_before`.
fn plausibility(
    table: &Table,
    file: &Source,
    rule_before: &Rule,
    offset: FileOffset,
) -> Plausibility {
    let start = offset.0.saturating_sub(LONGEST_CALL as u64);
    let before = &mut [0; LONGEST_CALL][..(offset.0 - start) as usize];
    let is_unreadable = file.read_into(FileOffset(start), before).is_err();
    if is_unreadable || instruction_set(table.abi()).ends_with_call(before) {
        return Plausibility::Possible;
    }
    // The start of a function that can return is no bottom of a stack. It is a function pointer
    // that a wrong rule has taken for a return address.
    let rule = table.rule_at(offset);
    if starts_function(table.abi(), rule_before, rule, before)
        && (*rule == Rule::Root || is_trampoline(table, file, offset))
    {
        Plausibility::Planted
    } else {
        Plausibility::Impossible
    }
}

fn has_no_frame(abi: &Abi, rule: &Rule) -> bool {
    matches!(rule, Rule::Step(step) if step.cfa == abi.entry.cfa)
}

/// Whether code with `rule` is a function's start, given the rule and the bytes before it.
fn starts_function(abi: &Abi, rule_before: &Rule, rule: &Rule, before: &[u8]) -> bool {
    let ends_flow = instruction_set(abi).ends_flow(before);
    // Code that is entered by a return has its stack aligned unlike any function's, so a deduced
    // rule does not show that it starts one.
    if rule.is_inferred() && ends_flow {
        return true;
    }
    let follows_end = ends_flow || !has_no_frame(abi, rule_before);
    follows_end && (has_no_frame(abi, rule) || *rule == Rule::Root)
}

fn is_trampoline(table: &Table, file: &Source, start: FileOffset) -> bool {
    let set = instruction_set(table.abi());
    file.read(start, 8)
        .is_ok_and(|code| set.starts_trampoline(&code))
        || exit_of(table, file, start) == Exit::Never
}
