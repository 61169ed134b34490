//! What is left of the batch that is being sent, and the requests that it goes in.
//!
//! Pyroscope stores each series of a request by itself, and answers with an error if it has refused
//! any one. Trying such a request again would count the other series twice. So a request has one
//! series, also over OTLP, which may lead to Pyroscope. Parca takes a request whole or not at all,
//! and gets every series in one.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use unspool_profile::Profile;

use super::Encoded;
use crate::batch::Batch;
use crate::{Backend, Settings, otlp, parca, pyroscope};

/// The samples that may share a request.
#[derive(Default)]
struct Group {
    /// Indexes into the profile's samples.
    waiting: Vec<u32>,
    /// How many requests of it are over.
    requests: u32,
}

/// One request, with the first samples that wait in a group.
pub(super) struct Part {
    group: usize,
    pub(super) indexes: Vec<u32>,
    /// The sum of their counts.
    pub(super) samples: u64,
    pub(super) encoded: Encoded,
}

pub(super) struct Unsent {
    profile: Profile,
    groups: Vec<Group>,
    /// The groups that still have samples, in the order to send them.
    order: VecDeque<usize>,
}

impl Unsent {
    /// Each of a batch's `strikes` has it begin with another series and stack, so that one which
    /// the backend will not take holds up no other.
    pub(super) fn new(
        Batch { profile, settled }: Batch,
        settings: &Settings,
        strikes: u32,
    ) -> Self {
        let key = |index: u32| {
            let thread = profile.samples[index as usize].thread.0 as usize;
            match settings.backend {
                Backend::Parca => (None, None),
                _ => (
                    profile.thread_labels.get(thread),
                    settings.sends_pids.then_some(profile.threads[thread].pid),
                ),
            }
        };
        let mut groups = BTreeMap::<_, Group>::new();
        let mut is_settled = vec![false; profile.samples.len()];
        for request in &settled {
            if let Some(&first) = request.first() {
                groups.entry(key(first)).or_default().requests += 1;
            }
            for &index in request {
                is_settled[index as usize] = true;
            }
        }
        for index in 0..profile.samples.len() as u32 {
            if !is_settled[index as usize] {
                groups.entry(key(index)).or_default().waiting.push(index);
            }
        }
        let mut groups: Vec<_> = groups
            .into_values()
            .filter(|group| !group.waiting.is_empty())
            .collect();
        for group in &mut groups {
            let turn = strikes as usize % group.waiting.len();
            group.waiting.rotate_left(turn);
        }
        let mut order: VecDeque<_> = (0..groups.len()).collect();
        order.rotate_left(strikes as usize % groups.len().max(1));
        Self {
            profile,
            groups,
            order,
        }
    }

    /// The sum of the counts that wait.
    pub(super) fn samples(&self) -> u64 {
        self.groups
            .iter()
            .map(|group| self.count(&group.waiting))
            .sum()
    }

    fn count(&self, indexes: &[u32]) -> u64 {
        indexes
            .iter()
            .map(|&index| self.profile.value(&self.profile.samples[index as usize]))
            .sum()
    }

    /// Up to `width` requests to send side by side, each from another group and of up to
    /// `most_stacks`. None if all is sent. Together they stay well within Pyroscope's burst.
    pub(super) fn next_parts(
        &self,
        settings: &Settings,
        width: usize,
        most_stacks: usize,
    ) -> Vec<Part> {
        let mut parts = Vec::new();
        let mut weight = 0;
        for &group in self.order.iter().take(width) {
            let part = self.first_part(settings, group, most_stacks);
            weight += part.encoded.weight;
            parts.push(part);
            if weight > pyroscope::MAX_BYTES / 2 {
                break;
            }
        }
        parts
    }

    fn first_part(&self, settings: &Settings, group: usize, most_stacks: usize) -> Part {
        let Group { waiting, requests } = &self.groups[group];
        let mut length = waiting.len().min(most_stacks);
        loop {
            let indexes = &waiting[..length];
            let mut part = self.profile.subset(
                indexes
                    .iter()
                    .map(|&index| &self.profile.samples[index as usize]),
            );
            // Pyroscope's ingesters take two profiles of one series and millisecond for copies, and
            // show only one.
            part.start = part
                .start
                .map(|start| start + Duration::from_millis((*requests).into()));
            let encoded = match settings.backend {
                Backend::OtlpHttp | Backend::OtlpGrpc => otlp::encode(part, settings),
                Backend::Pyroscope => pyroscope::encode(part),
                Backend::Parca => parca::encode(&part),
            };
            if encoded.weight <= pyroscope::MAX_BYTES || length == 1 {
                return Part {
                    group,
                    indexes: indexes.to_vec(),
                    samples: self.count(indexes),
                    encoded,
                };
            }
            length = length.div_ceil(2);
        }
    }

    /// Takes out a part that is never to be sent again.
    pub(super) fn settle(&mut self, part: &Part) {
        let group = &mut self.groups[part.group];
        group.waiting.drain(..part.indexes.len());
        group.requests += 1;
        if group.waiting.is_empty() {
            self.order.retain(|&other| other != part.group);
        }
    }
}
