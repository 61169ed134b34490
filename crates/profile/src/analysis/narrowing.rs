//! Narrows a profile to some of its samples, or to the frames that a script's author cares about.

use rustc_hash::FxHashSet;

use super::waits::lock_frame;
use crate::{Frame, FrameId, Language, Profile, Sample, Stack, WAKER_LABEL};

impl Profile {
    /// The profile of the samples for which `is_kept` holds, with nothing left of the others. A heap's
    /// peak stays at the time of the whole profile's.
    pub fn filtered(mut self, is_kept: impl Fn(&Self, &Sample) -> bool) -> Self {
        let mut kept = Vec::new();
        let mut new_indices = Vec::with_capacity(self.samples.len());
        for sample in &self.samples {
            let is_kept = is_kept(&self, sample);
            new_indices.push(is_kept.then_some(kept.len() as u32));
            kept.extend(is_kept.then_some(sample));
        }
        let part = self.subset(kept);
        let renumber = |sample: &mut u32| {
            let new = new_indices[*sample as usize];
            *sample = new.unwrap_or(0);
            new.is_some()
        };
        self.timeline
            .retain_mut(|moment| renumber(&mut moment.sample));
        if let Some(history) = &mut self.heap_history {
            history
                .changes
                .retain_mut(|change| renumber(&mut change.sample));
            let mut indices = new_indices.iter();
            history
                .at_peak
                .retain(|_| indices.next().is_some_and(Option::is_some));
        }
        Self {
            mappings: part.mappings,
            frames: part.frames,
            stacks: part.stacks,
            threads: part.threads,
            thread_labels: part.thread_labels,
            label_sets: part.label_sets,
            samples: part.samples,
            baseline: None,
            ..self
        }
    }

    /// In each stack that has frames of a script, leaves out all that leads to the first of those, and
    /// every frame of the file that called it, which is the runtime. The other native code that the
    /// script calls stays, and so does the kernel's, and the frame that shows a wait to be for a lock.
    pub fn fold_runtimes(&mut self) {
        let mut is_of_wait = vec![false; self.stacks.len()];
        for sample in &self.samples {
            is_of_wait[sample.stack.index()] |=
                self.label_sets[sample.labels].contains_key(WAKER_LABEL);
        }
        for (stack, is_of_wait) in self.stacks.iter_mut().zip(is_of_wait) {
            let lock = is_of_wait
                .then(|| lock_frame(stack, &self.frames))
                .flatten();
            if let Some(folded) = without_runtime(stack, &self.frames, lock) {
                *stack = folded;
            }
        }
    }
}

/// What [`Profile::fold_runtimes`] makes of one stack, or `None` if it leaves it as it is. The frame
/// `spared` stays in any case.
pub(crate) fn without_runtime(
    stack: &Stack,
    frames: &[Frame],
    spared: Option<FrameId>,
) -> Option<Stack> {
    let is_script = |id: &FrameId| frames[id.index()].code.language != Language::Unknown;
    let outermost = stack.frames.iter().rposition(is_script)?;
    let mut folded = stack.clone();
    let callers = folded.frames.split_off(outermost + 1);
    // A stub that the runtime has generated may lie between.
    let mut runtime = FxHashSet::default();
    for caller in callers.iter().map(|id| &frames[id.index()]) {
        runtime.insert(caller.mapping);
        if !caller.code.is_managed() {
            break;
        }
    }
    folded.frames.retain(|id| {
        let frame = &frames[id.index()];
        // Such as `Ruby JIT`.
        let is_stub = frame.code.is_managed() && !is_script(id);
        is_script(id) || spared == Some(*id) || !(is_stub || runtime.contains(&frame.mapping))
    });
    (folded.frames.len() < stack.frames.len()).then_some(folded)
}
