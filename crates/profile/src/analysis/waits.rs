//! Which waits other threads have ended, and where those threads were.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::ownership::{Ownership, innermost_own};
use crate::{
    Frame, FrameId, GIL, Language, Profile, Stack, WAIT_LABEL, WAKER_LABEL, WAKER_STACK_LABEL,
    WAKER_STACK_SEPARATOR, WAKER_TID_LABEL,
};

/// A function that has one of these words in its name takes a lock.
const LOCK_WORDS: [&str; 10] = [
    "lock", "mutex", "rwlock", "rdlock", "wrlock", "rwsem", "flock", "setlk", "monitor", "gil",
];

/// The waits at one place that other threads have ended.
pub struct Handover {
    /// The innermost function of the user's own that waited, with its line.
    pub place: String,
    /// Whether it was waiting for a lock, and not for a message, a condition or the like.
    pub is_for_lock: bool,
    /// Whether that lock was Python's GIL.
    pub is_for_gil: bool,
    /// Their total in the default measure.
    pub count: u64,
    /// The names of the threads that ended them, each with its part of that, the largest first.
    pub wakers: Vec<(String, u64)>,
    /// Likewise those threads' stacks, innermost function first, for the waits at whose end one was taken.
    pub waker_stacks: Vec<(Vec<String>, u64)>,
}

/// The sums that become a [`Handover`].
#[derive(Default)]
struct Sums<'a> {
    by_waker: BTreeMap<&'a str, u64>,
    by_stack: BTreeMap<&'a str, u64>,
}

impl Profile {
    /// The longest first.
    pub fn handovers(&self) -> Vec<Handover> {
        let mut waiting_places = vec![None; self.stacks.len()];
        let mut groups = BTreeMap::<_, Sums<'_>>::new();
        for sample in &self.samples {
            let labels = &self.label_sets[sample.labels];
            let Some(waker) = labels.get(WAKER_LABEL) else {
                continue;
            };
            let value = self.value(sample);
            if !labels.contains_key(WAKER_TID_LABEL) || value == 0 {
                continue;
            }
            let place = waiting_places[sample.stack.index()]
                .get_or_insert_with(|| self.waiting_place(self.stack(sample.stack)));
            let is_for_gil = labels.get(WAIT_LABEL).is_some_and(|wait| wait == GIL);
            let sums = groups.entry((place.clone(), is_for_gil)).or_default();
            let sum = sums.by_waker.entry(waker).or_default();
            *sum = sum.saturating_add(value);
            if let Some(stack) = labels.get(WAKER_STACK_LABEL) {
                let sum = sums.by_stack.entry(stack).or_default();
                *sum = sum.saturating_add(value);
            }
        }

        let mut handovers = Vec::new();
        for (((place, is_for_lock), is_for_gil), sums) in groups {
            handovers.push(Handover {
                place,
                is_for_lock,
                is_for_gil,
                count: sums.by_waker.values().copied().fold(0, u64::saturating_add),
                wakers: largest_first(sums.by_waker, String::from),
                waker_stacks: largest_first(sums.by_stack, |stack| {
                    stack
                        .split(WAKER_STACK_SEPARATOR)
                        .map(String::from)
                        .collect()
                }),
            });
        }
        handovers.sort_by_key(|handover| Reverse(handover.count));
        handovers
    }

    /// Where the user's own code waits, and whether something that it has called there takes a lock.
    fn waiting_place(&self, stack: &Stack) -> (String, bool) {
        let mut steps = Vec::new();
        for &id in &stack.frames {
            let frame = self.frame(id);
            for (index, place) in self.places_of(frame).into_iter().rev().enumerate() {
                let line = frame.lines.get(index);
                let takes_lock = line.is_some_and(|line| has_lock_word(&line.function));
                steps.push((place, takes_lock, Ownership::of(self, frame, line)));
            }
        }
        let Some(own) = innermost_own(0..steps.len(), |&index| steps[index].2) else {
            return ("[unknown]".into(), false);
        };
        let is_for_lock = steps[..own].iter().any(|&(_, takes_lock, _)| takes_lock);
        (steps.swap_remove(own).0, is_for_lock)
    }
}

fn largest_first<'a, T>(
    sums: BTreeMap<&'a str, u64>,
    read: impl Fn(&'a str) -> T,
) -> Vec<(T, u64)> {
    let mut list = Vec::from_iter(sums.into_iter().map(|(text, sum)| (read(text), sum)));
    list.sort_by_key(|&(_, sum)| Reverse(sum));
    list
}

/// The innermost frame that takes a lock, among the native ones that a script has called.
pub(super) fn lock_frame(stack: &Stack, frames: &[Frame]) -> Option<FrameId> {
    for &id in &stack.frames {
        let frame = &frames[id.index()];
        if frame.code.language != Language::Unknown {
            break;
        }
        if frame.lines.iter().any(|line| has_lock_word(&line.function)) {
            return Some(id);
        }
    }
    None
}

/// A word ends before a capital that follows a small letter, and at anything but a letter.
fn has_lock_word(function: &str) -> bool {
    let mut spaced = String::new();
    let mut follows_small = false;
    for letter in function.chars() {
        if follows_small && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        follows_small = letter.is_ascii_lowercase();
        spaced.push(letter.to_ascii_lowercase());
    }
    let mut words = spaced.split(|letter: char| !letter.is_ascii_alphabetic());
    words.any(|word| LOCK_WORDS.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_told_by_a_whole_word() {
        for name in [
            "__lll_lock_wait",
            "ObjectMonitor::enter",
            "std::sync::RwLock<T>::write",
            "[waiting for the GIL]",
        ] {
            assert!(has_lock_word(name), "{name}");
        }
        for name in ["clock_nanosleep", "BlockingQueue.take", "pthread_cond_wait"] {
            assert!(!has_lock_word(name), "{name}");
        }
    }
}
