//! An interpreter's frames for the user walker, which can read them only some time after the sample.
//!
//! Nothing tells whether a frame is still the call that it was then. So the thread is read again and
//! again, and a sample gets only the outer frames that have **settled**: they were the same in the
//! readings on both sides of it, and they are not of a kind that comes and goes between readings.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_linux::perf;

/// A part must have been the same in so many readings in a row.
const LEAST_READINGS: u32 = 24;
/// It must also have been seen so many times for each time that it has ended.
const READINGS_PER_ENDING: u32 = 64;
/// How often a thread is read, if it keeps changing its list while we follow that.
const MAX_ATTEMPTS: usize = 8;
const MAX_REMEMBERED: usize = 1 << 16;
const MAX_THREADS: usize = 4096;

/// An item in a list of an interpreter's frames.
pub(crate) trait Watchable: Copy + Default {
    /// Starts a list that lacks its innermost frames.
    const LEFT_OUT: Self;

    /// What it stands for.
    fn value(&self) -> u64;

    /// Where it is in its code, if it is a frame.
    fn position(&self) -> Option<u32>;

    fn forget_position(&mut self);

    /// The thread has changed its list while we followed that, or runs several.
    fn is_unusable(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct Settled<Item> {
    threads: FxHashMap<u32, Watched<Item>>,
    /// By [`Part::hash`].
    history: FxHashMap<u64, History>,
}

/// The last reading of one thread.
#[derive(Default)]
struct Watched<Item> {
    read_at: u64,
    /// Innermost first.
    items: Vec<Item>,
    /// Outermost first: for each item what it is, and then where it is in its code.
    parts: Vec<Part>,
}

struct Part {
    /// Of this and all parts further out.
    hash: u64,
    /// Since when it has been the same, and in how many readings.
    since: u64,
    readings: u32,
}

#[derive(Default)]
struct History {
    readings: u32,
    endings: u32,
}

impl<Item: Watchable> Settled<Item> {
    /// The items that thread `tid` can be trusted to have had at `time`. `read` gives those that it
    /// has now.
    pub(crate) fn items(
        &mut self,
        tid: u32,
        time: u64,
        mut read: impl FnMut() -> Vec<Item>,
    ) -> Vec<Item> {
        if self.history.len() > MAX_REMEMBERED || self.threads.len() > MAX_THREADS {
            *self = Self::default();
        }
        let thread = self.threads.entry(tid).or_default();
        if thread.read_at < time {
            let now = perf::now();
            let mut items = read();
            for _ in 1..MAX_ATTEMPTS {
                if !thread.may_be_torn(&items) {
                    break;
                }
                items = read();
            }
            thread.take(items, now, &mut self.history);
        }
        let is_settled = |part: &&Part| {
            let History { readings, endings } = self.history[&part.hash];
            part.since <= time
                && part.readings >= LEAST_READINGS
                && readings >= endings.saturating_mul(READINGS_PER_ENDING)
        };
        let settled = thread.parts.iter().take_while(is_settled).count();
        let count = settled.div_ceil(2).min(thread.items.len());
        let mut items = thread.items[thread.items.len() - count..].to_vec();
        let has_all = settled >= 2 * thread.items.len();
        let has_instruction = if has_all {
            settled == thread.parts.len()
        } else {
            settled % 2 == 0
        };
        if let Some(innermost) = items.first_mut().filter(|_| !has_instruction) {
            innermost.forget_position();
        }
        if !has_all || items.is_empty() {
            items.insert(0, Item::LEFT_OUT);
        }
        items
    }
}

impl<Item: Watchable> Watched<Item> {
    /// A frame that returns lets go of its caller, so a list that was read meanwhile has another root.
    fn may_be_torn(&self, items: &[Item]) -> bool {
        let root = |items: &[Item]| {
            let outermost = items.iter().rfind(|item| item.position().is_some());
            outermost.map(Item::value)
        };
        items.iter().any(Item::is_unusable) || root(items) != root(&self.items)
    }

    fn take(&mut self, items: Vec<Item>, now: u64, history: &mut FxHashMap<u64, History>) {
        self.read_at = now;
        if items.iter().any(Item::is_unusable) {
            // Its outer frames may well be the same, but only the next reading can show that.
            self.items.clear();
            return;
        }
        self.items = items;
        let mut hashes = Vec::new();
        let mut hash = 0;
        for item in self.items.iter().rev() {
            for word in [item.value(), item.position().unwrap_or(0).into()] {
                hash = FxBuildHasher.hash_one((hash, word));
                hashes.push(hash);
            }
        }
        // That the innermost frame calls no other is a part too, and lasts longer than where it is.
        if let [.., what, _] = hashes[..] {
            hashes.insert(hashes.len() - 1, FxBuildHasher.hash_one(what));
        }

        let is_same = |(part, hash): &(&Part, &u64)| part.hash == **hash;
        let same = self.parts.iter().zip(&hashes).take_while(is_same).count();
        for ended in self.parts.drain(same..) {
            history.entry(ended.hash).or_default().endings += 1;
        }
        self.parts.extend(hashes[same..].iter().map(|&hash| Part {
            hash,
            since: now,
            readings: 0,
        }));
        for part in &mut self.parts {
            part.readings = part.readings.saturating_add(1);
            let seen = history.entry(part.hash).or_default();
            seen.readings = seen.readings.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::layout::{Item, SCRIPT_FRAME};

    /// The functions that a sample gets, innermost first, just before a reading of `functions`. 0
    /// stands for those that are left out.
    fn sampled(settled: &mut Settled<Item>, functions: &[u64]) -> Vec<u64> {
        let frame = |&value: &u64| Item {
            kind: SCRIPT_FRAME,
            position: 2,
            value,
        };
        let time = perf::now() + 1;
        while perf::now() <= time {}
        let items = settled.items(1, time, || functions.iter().map(frame).collect());
        items.iter().map(|item| item.value).collect()
    }

    #[test]
    fn a_call_is_shown_once_it_has_lasted_and_not_for_a_sample_from_before_it() {
        let mut settled = Settled::default();
        for _ in 1..LEAST_READINGS {
            assert_eq!(sampled(&mut settled, &[2, 1]), [0]);
        }
        assert_eq!(sampled(&mut settled, &[2, 1]), [2, 1]);
        assert_eq!(sampled(&mut settled, &[3, 1]), [0, 1]);
    }

    #[test]
    fn a_reading_that_has_lost_its_root_is_repeated() {
        let mut settled = Settled::default();
        for _ in 0..LEAST_READINGS {
            sampled(&mut settled, &[1]);
        }
        let frame = |value| Item {
            kind: SCRIPT_FRAME,
            position: 2,
            value,
        };
        let mut readings = vec![vec![frame(1)], vec![frame(2)]];
        let time = perf::now() + 1;
        while perf::now() <= time {}
        let items = settled.items(1, time, || readings.pop().unwrap());
        assert_eq!(items.iter().map(|item| item.value).collect::<Vec<_>>(), [1]);
    }

    #[test]
    fn calls_that_take_turns_are_left_out_even_where_one_has_most_of_the_time() {
        let mut settled = Settled::default();
        for reading in 0..1000 {
            let callee = if reading % 20 == 5 { 3 } else { 2 };
            let functions = sampled(&mut settled, &[callee, 1]);
            assert!(
                reading < LEAST_READINGS || functions == [0, 1],
                "{functions:?} at {reading}"
            );
        }
    }
}
