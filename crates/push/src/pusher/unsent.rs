//! What is left of the batch that is being sent, and the requests that it goes in.
//!
//! Pyroscope stores each series of a request by itself, and answers with an error if it has refused
//! any one. Trying such a request again would count the other series twice. So a request has one
//! series, also over OTLP, which may lead to Pyroscope. Parca takes a request whole or not at all,
//! and gets all threads in one. To every backend, each measure is another series.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use unspool_profile::{Labels, MeasureId, Profile, Sample};

use super::pace::Pace;
use crate::backend::Backend;
use crate::request::Encoded;
use crate::settings::Settings;
use crate::spool::{Batch, Settled, count_samples};
use crate::{labels, limits, otlp, parca, pyroscope};

/// What the samples of one request must have in common, besides their measure.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey<'a> {
    thread_labels: Option<&'a Labels>,
    pid: Option<u32>,
}

impl<'a> SeriesKey<'a> {
    fn of(profile: &'a Profile, sample: &Sample, settings: &Settings) -> Self {
        let mut key = Self::default();
        if settings.backend != Backend::Parca {
            key.thread_labels = Some(profile.labels_of_thread(sample.thread));
        }
        if settings.sends_pids {
            key.pid = Some(profile.thread(sample.thread).pid);
        }
        key
    }
}

/// The samples that may share a request.
struct Group {
    measure: MeasureId,
    /// Indexes into the profile's samples.
    waiting: Vec<u32>,
    /// How many requests of it the backend has taken, or never will.
    requests: u32,
}

/// One request, with the first samples that wait in a group.
pub(super) struct Part {
    group: usize,
    /// How many of the group's entries it has, each of which is one stack of one thread.
    pub(super) stacks: usize,
    /// How many samples those are.
    pub(super) samples: u64,
    pub(super) encoded: Encoded,
}

pub(super) struct Unsent {
    profile: Profile,
    groups: Vec<Group>,
    /// The indexes of the groups that still have samples, in the order to send them.
    order: VecDeque<usize>,
}

impl Unsent {
    /// After each of its `failed_tries` a batch begins with another series and stack, so that one
    /// which the backend will not take holds up no other.
    pub(super) fn new(batch: Batch, settings: &Settings, failed_tries: u32) -> Self {
        let mut groups = Vec::new();
        for index in 0..batch.profile.measures.len() {
            groups.extend(groups_of(&batch, MeasureId(index as u32), settings));
        }
        for group in &mut groups {
            let turn = failed_tries as usize % group.waiting.len();
            group.waiting.rotate_left(turn);
        }
        let mut order: VecDeque<_> = (0..groups.len()).collect();
        order.rotate_left(failed_tries as usize % groups.len().max(1));
        Self {
            profile: batch.profile,
            groups,
            order,
        }
    }

    /// How many samples wait.
    pub(super) fn samples(&self) -> u64 {
        let mut samples = 0u64;
        for group in &self.groups {
            samples = samples.saturating_add(self.count(group, group.waiting.len()));
        }
        samples
    }

    /// The first `stacks` entries that wait in a group.
    fn first<'a>(&'a self, group: &'a Group, stacks: usize) -> impl Iterator<Item = &'a Sample> {
        let indexes = group.waiting[..stacks].iter();
        indexes.map(|&index| &self.profile.samples[index as usize])
    }

    fn count(&self, group: &Group, stacks: usize) -> u64 {
        count_samples(&self.profile, group.measure, self.first(group, stacks))
    }

    /// The requests to send side by side, each from another group, or none if all is sent. Together
    /// they stay well within Pyroscope's burst.
    pub(super) fn next_parts(&self, settings: &Settings, pace: &Pace) -> Vec<Part> {
        let mut parts = Vec::new();
        let mut weight = 0;
        for &group in self.order.iter().take(pace.concurrency) {
            let part = self.first_part(settings, group, pace.most_stacks);
            weight += part.encoded.weight;
            parts.push(part);
            if weight > limits::MAX_BYTES / 2 {
                break;
            }
        }
        parts
    }

    /// The next request of a group. Its stacks are halved until it is within Pyroscope's limit.
    fn first_part(&self, settings: &Settings, index: usize, most_stacks: usize) -> Part {
        let group = &self.groups[index];
        let mut stacks = group.waiting.len().min(most_stacks);
        loop {
            let encoded = self.encode(settings, group, stacks);
            if encoded.weight <= limits::MAX_BYTES || stacks == 1 {
                return Part {
                    group: index,
                    stacks,
                    samples: self.count(group, stacks),
                    encoded,
                };
            }
            stacks = stacks.div_ceil(2);
        }
    }

    fn encode(&self, settings: &Settings, group: &Group, stacks: usize) -> Encoded {
        let mut part = self
            .profile
            .subset(self.first(group, stacks))
            .into_measure(group.measure);
        part.measures = vec![labels::spell_measure(part.measure())];
        // Pyroscope's ingesters take two profiles of one series and millisecond for copies, and
        // show only one.
        if let Some(start) = &mut part.start {
            *start += Duration::from_millis(group.requests.into());
        }
        match settings.backend {
            Backend::OtlpHttp | Backend::OtlpGrpc => otlp::encode(part, settings),
            Backend::Pyroscope => pyroscope::encode(part),
            Backend::Parca => parca::encode(part),
        }
    }

    /// Takes out a part that is never to be sent again, and gives the spool's record of that.
    pub(super) fn settle(&mut self, part: &Part) -> Settled {
        let group = &mut self.groups[part.group];
        let samples = group.waiting.drain(..part.stacks).collect();
        group.requests += 1;
        if group.waiting.is_empty() {
            self.order.retain(|&other| other != part.group);
        }
        Settled {
            samples,
            measure: group.measure.0,
        }
    }
}

/// The groups that still have samples with a value in this measure.
fn groups_of(batch: &Batch, measure: MeasureId, settings: &Settings) -> Vec<Group> {
    let profile = &batch.profile;
    let key = |index: u32| SeriesKey::of(profile, &profile.samples[index as usize], settings);
    let new_group = || Group {
        measure,
        waiting: Vec::new(),
        requests: 0,
    };
    let mut groups = BTreeMap::new();
    let mut is_settled = vec![false; profile.samples.len()];
    for request in &batch.settled {
        if request.measure != measure.0 {
            continue;
        }
        if let Some(&first) = request.samples.first() {
            groups.entry(key(first)).or_insert_with(new_group).requests += 1;
        }
        for &index in &request.samples {
            is_settled[index as usize] = true;
        }
    }
    for (index, sample) in (0..).zip(&profile.samples) {
        if sample.values[measure.index()] > 0 && !is_settled[index as usize] {
            let group = groups.entry(key(index)).or_insert_with(new_group);
            group.waiting.push(index);
        }
    }
    groups
        .into_values()
        .filter(|group| !group.waiting.is_empty())
        .collect()
}
