//! Samples, the threads that they are of, and when they were taken.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::ids::{LabelSetId, StackId, ThreadId};

/// The sum of all that was seen of one thread with one stack and one set of labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    /// The thread.
    pub thread: ThreadId,
    /// The stack.
    pub stack: StackId,
    /// Its own labels, such as `state`. Those of its thread are not repeated here.
    pub labels: LabelSetId,
    /// One for each of the profile's measures.
    pub values: Values,
}

impl Sample {
    /// A sample with no labels, for a profile that has one measure.
    pub fn new(thread: ThreadId, stack: StackId, value: u64) -> Self {
        Self {
            thread,
            stack,
            labels: LabelSetId::EMPTY,
            values: Values::one(value),
        }
    }
}

/// A sample's values, which are used as a slice. Most profiles have one measure, so a single value
/// is held without an allocation.
#[derive(Clone, PartialEq, Eq)]
pub struct Values(Storage);

#[derive(Clone, PartialEq, Eq)]
enum Storage {
    One(u64),
    /// Never of length 1, so that equal values are stored alike.
    Many(Box<[u64]>),
}

impl Values {
    /// A single value.
    pub fn one(value: u64) -> Self {
        Self(Storage::One(value))
    }

    /// A zero for each of so many measures.
    pub fn zeros(measures: usize) -> Self {
        std::iter::repeat_n(0, measures).collect()
    }
}

impl FromIterator<u64> for Values {
    fn from_iter<I: IntoIterator<Item = u64>>(values: I) -> Self {
        let mut values = values.into_iter().peekable();
        let first = values.next();
        match (first, values.peek()) {
            (Some(only), None) => Self::one(only),
            _ => Self(Storage::Many(first.into_iter().chain(values).collect())),
        }
    }
}

impl<const N: usize> From<[u64; N]> for Values {
    fn from(values: [u64; N]) -> Self {
        values.into_iter().collect()
    }
}

impl Deref for Values {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        match &self.0 {
            Storage::One(value) => std::slice::from_ref(value),
            Storage::Many(values) => values,
        }
    }
}

impl DerefMut for Values {
    fn deref_mut(&mut self) -> &mut [u64] {
        match &mut self.0 {
            Storage::One(value) => std::slice::from_mut(value),
            Storage::Many(values) => values,
        }
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(formatter)
    }
}

/// A thread, under one of the names that it had.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    /// Its process, or 0 if that is not known.
    pub pid: u32,
    /// Its own id, or 0 if that is not known.
    pub tid: u32,
    /// Its name.
    pub name: String,
}

/// A part of a sample's value in the profile's default measure, and when that part arose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Microseconds since [`Profile::start`](crate::Profile::start). If the measure is a time, the
    /// moment begins then and lasts for `count`.
    pub time: u64,
    /// An index into [`Profile::samples`](crate::Profile::samples).
    pub sample: u32,
    /// How much of the value. It is never zero.
    pub count: u64,
}

/// The earlier side of a comparison. It shares the measures, threads, stacks and sets of labels of
/// the profile that holds it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    /// What was profiled.
    pub title: String,
    /// Its samples, with their values as recorded.
    pub samples: Vec<Sample>,
    /// What their values in the default measure are multiplied by, to be compared with the
    /// profile's.
    pub scale: f64,
    /// What each sample adds to the variance of a difference: first for the profile's samples, and
    /// then for these.
    pub variances: Vec<f64>,
    /// The variance of the difference between the two totals. It is less than the sum of
    /// `variances`.
    pub total_variance: f64,
}
