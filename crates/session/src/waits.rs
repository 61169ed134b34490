//! Completes the labels of waits, with what takes the names of frames to tell.

use unspool_profile::{
    BLOCKED, GIL, LabelSets, Labels, Profile, Stack, WAIT_LABEL, WAKER_LABEL, WAKER_STACK_LABEL,
    WAKER_STACK_SEPARATOR, WAKER_TID_LABEL,
};
use unspool_sampler::{GIL_HOLDER_LABEL, GIL_HOLDER_TID_LABEL};

use crate::assemble::SampledProfile;
use crate::gil::name_gil_waits;

/// How many of a waker's innermost functions its label has.
const WAKER_FUNCTIONS: usize = 32;

/// Names the waits for Python's GIL, and gives each wait its waker's stack. This comes after the frames are named.
pub fn name_waits(sampled: &mut SampledProfile) {
    let profile = &mut sampled.profile;
    if !profile
        .samples
        .iter()
        .any(|sample| profile.is_waiting(sample))
    {
        return;
    }
    let texts = Vec::from_iter(
        sampled
            .wakers
            .iter()
            .map(|(stack, _)| spell(profile, stack)),
    );
    let mut waker_stacks = vec![""; profile.samples.len()];
    for ((_, samples), text) in sampled.wakers.iter().zip(&texts) {
        for &sample in samples {
            waker_stacks[sample as usize] = text;
        }
    }
    let is_for_gil = name_gil_waits(profile);

    let mut sets = LabelSets::default();
    for (sample, waker_stack) in profile.samples.iter_mut().zip(waker_stacks) {
        let mut labels = profile.label_sets[sample.labels].clone();
        let holder = labels
            .remove(GIL_HOLDER_LABEL)
            .zip(labels.remove(GIL_HOLDER_TID_LABEL));
        if is_for_gil[sample.stack.index()] {
            label_gil_wait(&mut labels, holder);
        }
        if !waker_stack.is_empty() {
            labels.insert(WAKER_STACK_LABEL.into(), waker_stack.into());
        }
        sample.labels = sets.intern(labels);
    }
    profile.label_sets = sets;
}

/// A wait for the GIL that ends by its timer only asks the holder to let go, and begins again. So what
/// stands for its waker is the `holder`, with its name and tid.
fn label_gil_wait(labels: &mut Labels, holder: Option<(String, String)>) {
    if labels.get(WAIT_LABEL).is_none_or(|wait| wait != BLOCKED) {
        return;
    }
    labels.insert(WAIT_LABEL.into(), GIL.into());
    if let Some((name, tid)) = holder
        && !labels.contains_key(WAKER_TID_LABEL)
    {
        labels.insert(WAKER_LABEL.into(), name);
        labels.insert(WAKER_TID_LABEL.into(), tid);
    }
}

/// Empty where the frames are to be named later, since a label will not be.
fn spell(profile: &Profile, stack: &Stack) -> String {
    let mut places = Vec::new();
    let mut has_managed_frame = false;
    for &id in &stack.frames {
        let frame = profile.frame(id);
        if profile.mapping(frame.mapping).code_hash.is_some() {
            return String::new();
        }
        // The native frames among a script's are mostly its interpreter's.
        if frame.code.is_managed() || !has_managed_frame {
            places.extend(profile.places_of(frame).into_iter().rev());
        }
        has_managed_frame |= frame.code.is_managed();
    }
    if places.len() > WAKER_FUNCTIONS {
        places.truncate(WAKER_FUNCTIONS);
        places.push("...".into());
    } else if let Some(reason) = &stack.truncated {
        places.push(format!("[truncated: {reason}]"));
    }
    places.join(WAKER_STACK_SEPARATOR)
}
