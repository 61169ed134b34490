//! Which native frame each Python frame takes the place of.
//!
//! A Python frame goes where the evaluation loop is that runs it. No loop runs a suspended
//! generator that an exception is thrown through, so its frame goes with the frame that threw.

use unspool_unwind::{Cut, End};

use super::greenlet;
use super::layout::{
    Config, Item, PYTHON_ABSENT, PYTHON_BROKEN, PYTHON_FRAME, PYTHON_FRAME_PER_LOOP,
    PYTHON_INTERPRETER, PYTHON_LEFT_OUT, PYTHON_LOOP, PYTHON_OUTERMOST, PYTHON_SUSPENDED,
    PYTHON_TOO_DEEP,
};
use crate::sample::Sample;

#[derive(Default)]
pub(super) struct Placement {
    /// Innermost first: the index of a native frame, and the item of a Python frame.
    pub(super) frames: Vec<(usize, Item)>,
    /// The last native frame to keep, and how the stack ends there.
    pub(super) end: Option<(usize, End)>,
    /// A loop that may run more frames than these, and so stays in the stack.
    pub(super) loop_with_more: Option<usize>,
}

impl Placement {
    fn outermost(&self) -> Option<usize> {
        self.frames.last().map(|&(native, _)| native)
    }

    /// `None` if it has no frame to end at.
    fn cut(mut self, cut: Cut) -> Option<Self> {
        self.end = Some((self.outermost()?, End::Cut(cut)));
        Some(self)
    }
}

/// The frames that the thread runs in one interpreter, innermost first.
struct Chain<'a> {
    /// Where on the stack they run, or [`PYTHON_OUTERMOST`].
    place: u64,
    items: &'a [Item],
}

/// A Python frame of 3.9 or 3.10.
struct Counted {
    item: Item,
    is_suspended: bool,
}

/// What matters here of a walk. Frames are given by index, innermost first.
pub(super) struct NativeFrames<'a> {
    pub(super) loops: Vec<usize>,
    pub(super) greenlet_frames: Vec<usize>,
    stack_pointers: &'a [u64],
    is_whole: bool,
    python: Config,
}

impl<'a> NativeFrames<'a> {
    pub(super) fn new(sample: &Sample<'a>, python: &Config) -> Self {
        let greenlet_code = sample.module(greenlet::MODULE);
        let mut loops = Vec::new();
        let mut greenlet_frames = Vec::new();
        for (index, frame) in sample.stack.frames.iter().enumerate() {
            let address = frame.lookup_address().0;
            let is_within = |start: u64, bytes: u32| address.wrapping_sub(start) < bytes.into();
            if is_within(python.hot_loop_start, python.hot_loop_bytes)
                || is_within(python.cold_loop_start, python.cold_loop_bytes)
            {
                loops.push(index);
            } else if greenlet_code.is_some_and(|code| code.contains(&address)) {
                greenlet_frames.push(index);
            }
        }
        Self {
            loops,
            greenlet_frames,
            stack_pointers: &sample.stack.stack_pointers,
            is_whole: sample.stack.end == End::Root,
            python: *python,
        }
    }

    /// `None` if the frames in `items` do not fit this stack.
    pub(super) fn place(&self, items: &[Item]) -> Option<Placement> {
        if items.last().is_some_and(|item| item.kind == PYTHON_BROKEN) {
            return None;
        }
        if let [first, outer @ ..] = items
            && first.kind == PYTHON_LEFT_OUT
        {
            return self.place_outer(outer);
        }
        let mut chains = Vec::new();
        for items in items.chunk_by(|_, next| next.kind != PYTHON_INTERPRETER) {
            if items.iter().any(|item| item.kind == PYTHON_FRAME) {
                let place = if items[0].kind == PYTHON_INTERPRETER {
                    items[0].value
                } else {
                    PYTHON_OUTERMOST
                };
                chains.push(Chain { place, items });
            }
        }
        chains.sort_by_key(|chain| chain.place);
        if chains.is_empty() {
            return Some(Placement::default());
        }
        if self.python.style != PYTHON_FRAME_PER_LOOP {
            return self.place_by_address(&chains);
        }
        // A stale pointer on the stack can make a sub-interpreter that another thread runs look
        // like this one's.
        self.place_by_count(&chains).or_else(|| {
            chains.retain(|chain| chain.place == PYTHON_OUTERMOST);
            self.place_by_count(&chains)
        })
    }

    /// The same for a list that lacks its innermost frames.
    fn place_outer(&self, items: &[Item]) -> Option<Placement> {
        if self.python.style != PYTHON_FRAME_PER_LOOP {
            let mut placement = self.place(items)?;
            placement.loop_with_more = placement.frames.first().map(|&(native, _)| native);
            return Some(placement);
        }
        let are_running = items.iter().all(|item| item.kind == PYTHON_FRAME);
        if !are_running || !self.is_whole || !self.greenlet_frames.is_empty() {
            return None;
        }
        let loops = self.loops[self.loops.len().checked_sub(items.len())?..].iter();
        Some(Placement {
            frames: loops.copied().zip(items.iter().copied()).collect(),
            ..Placement::default()
        })
    }

    /// From 3.11, each loop's frames come with an address in the loop's part of the stack.
    fn place_by_address(&self, chains: &[Chain<'_>]) -> Option<Placement> {
        let mut placement = Placement::default();
        let mut has_all = true;
        for chain in chains {
            let mut last = None;
            for group in chain.items.split_inclusive(|item| item.kind == PYTHON_LOOP) {
                let mut frames = group
                    .iter()
                    .filter(|item| item.kind == PYTHON_FRAME)
                    .peekable();
                if frames.peek().is_none() {
                    continue;
                }
                let first = last.map_or(0, |last| last + 1);
                let end = group.last()?;
                last = match end.kind {
                    PYTHON_LOOP => self.holder(first, end.value),
                    PYTHON_TOO_DEEP => self.loops.iter().copied().find(|&native| native >= first),
                    // C has thrown through these frames, with no Python frame beyond it.
                    _ => Some(last?),
                };
                match last {
                    Some(native) => {
                        for &item in frames {
                            placement.frames.push((native, item));
                        }
                    }
                    None if self.is_whole => return None,
                    None => {
                        has_all = false;
                        break;
                    }
                }
            }
        }
        // A callback can enter an interpreter again, so two interpreters' loops may alternate.
        placement.frames.sort_by_key(|&(native, _)| native);
        if has_all && is_too_deep(chains) {
            return placement.cut(Cut::TooDeep);
        }
        if has_all
            && let Some(root) = placement
                .outermost()
                .and_then(|outermost| self.greenlet_root(outermost))
        {
            placement.end = Some((root, End::Root));
        }
        Some(placement)
    }

    /// The index of the frame, from `first` on, whose part of the stack holds `address`.
    fn holder(&self, first: usize, address: u64) -> Option<usize> {
        let holds = |pair: &[u64]| pair[0] != 0 && (pair[0]..pair[1]).contains(&address);
        let mut pairs = self.stack_pointers.get(first..)?.windows(2);
        Some(first + pairs.position(holds)?)
    }

    /// The frame in which the current greenlet started, given its outermost loop. The main greenlet
    /// has none.
    fn greenlet_root(&self, outermost_loop: usize) -> Option<usize> {
        self.greenlet_frames
            .iter()
            .copied()
            .find(|&frame| frame > outermost_loop)
    }

    /// In 3.9 and 3.10, nothing says which loop runs a frame, but each runs one.
    fn place_by_count(&self, chains: &[Chain<'_>]) -> Option<Placement> {
        let mut frames: Vec<Counted> = Vec::new();
        for &item in chains.iter().flat_map(|chain| chain.items) {
            match item.kind {
                PYTHON_FRAME => frames.push(Counted {
                    item,
                    is_suspended: false,
                }),
                PYTHON_SUSPENDED => frames.last_mut()?.is_suspended = true,
                _ => {}
            }
        }
        // 3.9 links a suspended frame to no caller. Those beyond one were found by a search, if at
        // all, and only a matching count can confirm them.
        let is_searched = self.python.generator_running != PYTHON_ABSENT;
        let lacks_thrower = is_searched && frames.last()?.is_suspended;
        if !is_too_deep(chains) && !lacks_thrower {
            if let Some(placement) = self.match_every_loop(&frames) {
                return Some(placement);
            }
            // A generator's frame also looks suspended while a trace function runs for it.
            let all_running: Vec<_> = frames
                .iter()
                .map(|frame| Counted {
                    is_suspended: false,
                    ..*frame
                })
                .collect();
            if !frames.last()?.is_suspended
                && let Some(placement) = self.match_every_loop(&all_running)
            {
                return Some(placement);
            }
        }
        if is_searched && let Some(suspended) = frames.iter().position(|frame| frame.is_suspended) {
            return one_each(&frames[..=suspended], &self.loops)?.cut(Cut::UnlinkedCallers);
        }
        let placement = one_each(&frames, &self.loops)?;
        let has_all = placement.frames.len() == frames.len();
        if has_all && is_too_deep(chains) {
            return placement.cut(Cut::TooDeep);
        }
        if !self.is_whole {
            return Some(placement);
        }
        // With several interpreters, the loops without frames could be anywhere. So they could
        // while greenlets switch.
        let has_one_interpreter = chains
            .iter()
            .all(|chain| chain.items[0].kind != PYTHON_INTERPRETER);
        if has_all && has_one_interpreter && self.greenlet_frames.is_empty() {
            return placement.cut(Cut::UnlinkedCallers);
        }
        None
    }

    /// `None` unless the loops are known up to the stack's root, and there are as many as `frames`
    /// need.
    fn match_every_loop(&self, frames: &[Counted]) -> Option<Placement> {
        let running = frames.iter().filter(|frame| !frame.is_suspended).count();
        let root = self.greenlet_root(*self.loops.get(running.checked_sub(1)?)?);
        let loops = match root {
            Some(root) => &self.loops[..self.loops.partition_point(|&native| native < root)],
            None if self.is_whole => &self.loops[..],
            None => return None,
        };
        let spare = loops.len() - running;
        // The innermost loop has no frame while it starts and ends, and then calls next to nothing.
        let is_between_frames = spare == 1 && loops[0] <= 1 && !frames.last()?.is_suspended;
        if spare != 0 && !is_between_frames {
            return None;
        }
        Some(Placement {
            end: root.map(|root| (root, End::Root)),
            ..one_each(frames, &loops[spare..])?
        })
    }
}

fn is_too_deep(chains: &[Chain<'_>]) -> bool {
    chains.iter().any(|chain| {
        chain
            .items
            .last()
            .is_some_and(|item| item.kind == PYTHON_TOO_DEEP)
    })
}

/// Gives each running frame the next of `loops`, as far as those go. `None` if there are only
/// suspended frames.
fn one_each(frames: &[Counted], loops: &[usize]) -> Option<Placement> {
    let mut placement = Placement::default();
    let mut loops = loops.iter().copied();
    for group in frames.split_inclusive(|frame| !frame.is_suspended) {
        let native = if group.last()?.is_suspended {
            Some(placement.outermost()?)
        } else {
            loops.next()
        };
        let Some(native) = native else { break };
        for frame in group {
            placement.frames.push((native, frame.item));
        }
    }
    Some(placement)
}
