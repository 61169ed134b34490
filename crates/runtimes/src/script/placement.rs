//! Which native frames a script's frames take the place of.
//!
//! The frames come in groups, each of which one call of the interpreter's loop runs. Nothing links a
//! group to its call, so they are matched by count, from the root. Only the innermost can differ: a
//! group is made a moment before its loop starts, and is gone a moment before that returns.

use unspool_unwind::{Cut, End};

use super::layout::{
    Item, SCRIPT_ANCHOR, SCRIPT_BROKEN, SCRIPT_FRAME, SCRIPT_LEFT_OUT, SCRIPT_LOOP,
    SCRIPT_OTHER_STACK, SCRIPT_TOO_DEEP,
};
use crate::sample::NativeStack;

/// The native frames of one call of the loop, by their indices.
#[derive(Clone, Copy)]
pub(crate) struct Loop {
    pub(crate) innermost: usize,
    pub(crate) outermost: usize,
}

impl Loop {
    pub(crate) fn at(index: usize) -> Self {
        Self {
            innermost: index,
            outermost: index,
        }
    }
}

#[derive(Default)]
pub(crate) struct Loops {
    /// Innermost first.
    pub(crate) calls: Vec<Loop>,
    /// The last of those runs the frames that follow the last [`SCRIPT_LOOP`].
    pub(crate) runs_outermost_frames: bool,
    /// The first frame of a fiber, which has no caller whatever the walk has made of it.
    pub(crate) fiber_root: Option<usize>,
}

#[derive(Default)]
pub(super) struct Placement {
    /// Innermost first, each with its frames.
    pub(super) loops: Vec<(Loop, Vec<Item>)>,
    /// The frames that called the outermost native frame from another stack, innermost first.
    pub(super) resumers: Vec<Item>,
    /// The innermost loop runs more frames than these.
    pub(super) lacks_innermost: bool,
    /// The last native frame to keep, and how the stack ends there.
    pub(super) end: Option<(usize, End)>,
}

/// `None` if the frames in `items` do not fit this stack.
pub(super) fn place(items: &[Item], loops: &Loops, stack: &NativeStack) -> Option<Placement> {
    let last = stack.frames.len().checked_sub(1)?;
    let root = loops
        .fiber_root
        .or((stack.end == End::Root).then_some(last));
    let mut placement = Placement::default();
    let mut groups: Vec<Vec<Item>> = Vec::new();
    let mut rest = Vec::new();
    let (mut is_on_other_stack, mut is_too_deep) = (false, false);
    for &item in items {
        match item.kind {
            SCRIPT_FRAME if is_on_other_stack => placement.resumers.push(item),
            SCRIPT_FRAME => rest.push(item),
            SCRIPT_LOOP if !is_on_other_stack => groups.push(std::mem::take(&mut rest)),
            SCRIPT_ANCHOR if root.is_some() && is_elsewhere(item.value, &stack.stack_pointers) => {
                return None;
            }
            SCRIPT_OTHER_STACK => is_on_other_stack = true,
            SCRIPT_LEFT_OUT => placement.lacks_innermost = true,
            SCRIPT_TOO_DEEP => is_too_deep = true,
            SCRIPT_BROKEN => return None,
            _ => {}
        }
    }
    let calls = &loops.calls[..];
    let has_all_groups = is_on_other_stack || !is_too_deep;
    match groups.last_mut() {
        Some(outermost) if has_all_groups && !loops.runs_outermost_frames => {
            outermost.append(&mut rest);
        }
        _ => groups.push(rest),
    }
    let Some(root) = root.filter(|_| has_all_groups) else {
        if placement.lacks_innermost {
            return None;
        }
        // What is left is to count from the leaf.
        placement.loops = calls.iter().copied().zip(groups).collect();
        placement.resumers.clear();
        if is_too_deep {
            placement.end = Some((placement.loops.last()?.0.outermost, End::Cut(Cut::TooDeep)));
        }
        return Some(placement);
    };

    if groups.len() > calls.len() + 1 {
        return None;
    }
    for &call in calls.iter().rev() {
        let Some(group) = groups.pop() else { break };
        placement.loops.push((call, group));
    }
    placement.loops.reverse();
    let end = if is_too_deep {
        End::Cut(Cut::TooDeep)
    } else {
        End::Root
    };
    placement.end = Some((root, end));
    // PHP unlinks a fiber from its resumer a little before it leaves it.
    if is_on_other_stack && placement.resumers.is_empty() {
        placement.end = Some((root.saturating_sub(1), End::Cut(Cut::UnlinkedCallers)));
    }
    Some(placement)
}

/// Whether all the stack `pointers` of a walk are known, and no frame holds `anchor`.
fn is_elsewhere(anchor: u64, pointers: &[u64]) -> bool {
    let is_known = !pointers.is_empty() && !pointers.contains(&0);
    let mut frames = pointers.windows(2);
    is_known && anchor != 0 && !frames.any(|frame| (frame[0]..frame[1]).contains(&anchor))
}
