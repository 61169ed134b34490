//! The profile as the page embeds it. `ProfileData` in `viewer/model.js` documents the fields.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use super::numbers::Numbers;
use super::sites::Sites;
use super::timeline::Timeline;
use crate::compare::noise::{FALSE_ALARMS, RUN_TO_RUN};
use crate::{Baseline, Profile, Sample, printable};

#[derive(Serialize)]
pub(super) struct Data<'a> {
    title: Cow<'a, str>,
    seconds: f64,
    lost: u64,
    measure: MeasureData<'a>,
    #[serde(flatten)]
    sites: Sites<'a>,
    #[serde(rename = "shortNames")]
    short_names: BTreeMap<u32, String>,
    threads: Vec<(u32, u32, u32)>,
    stacks: Numbers,
    samples: Numbers,
    timeline: Option<Timeline>,
    baseline: Option<BaselineData<'a>>,
}

#[derive(Serialize)]
struct MeasureData<'a> {
    name: Cow<'a, str>,
    unit: Cow<'a, str>,
    seconds: Option<f64>,
    period: f64,
    parts: u64,
}

#[derive(Serialize)]
struct BaselineData<'a> {
    title: Cow<'a, str>,
    scale: f64,
    samples: Numbers,
    noise: NoiseData,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NoiseData {
    false_alarms: f64,
    run_to_run: f64,
    total_variance: f64,
    variances: Vec<f32>,
}

impl<'a> BaselineData<'a> {
    /// `later_places` has the place in the page of each of the profile's own samples.
    fn new(
        profile: &Profile,
        baseline: &'a Baseline,
        stack_places: &[u64],
        later_places: &[u64],
    ) -> Self {
        let (samples, earlier_places) = sort_samples(profile, &baseline.samples, stack_places);
        let later = later_places.iter().map(|&place| place as usize);
        let earlier = earlier_places
            .iter()
            .map(|&place| later_places.len() + place as usize);
        let mut variances = vec![0.0; later_places.len() + earlier_places.len()];
        for (place, &variance) in later.chain(earlier).zip(&baseline.variances) {
            variances[place] = variance as f32;
        }
        let noise = NoiseData {
            false_alarms: FALSE_ALARMS,
            run_to_run: RUN_TO_RUN,
            total_variance: baseline.total_variance,
            variances,
        };
        Self {
            title: printable(&baseline.title),
            scale: baseline.scale,
            samples,
            noise,
        }
    }
}

impl<'a> Data<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        let mut sites = Sites::default();
        let threads = profile
            .threads
            .iter()
            .map(|it| (it.pid, it.tid, sites.thread_label(&it.name)))
            .collect();
        let (stacks, places) = front_code(&sites.of_stacks(profile));
        let (samples, sample_places) = sort_samples(profile, &profile.samples, &places);
        Self {
            title: printable(&profile.title),
            seconds: profile.duration.as_secs_f64(),
            lost: profile.lost,
            measure: MeasureData {
                name: printable(&profile.measure().name),
                unit: printable(&profile.measure().unit),
                seconds: profile.measure().seconds(),
                parts: profile.measure().parts(),
                period: if profile.measure().is_samples() {
                    profile.period.as_secs_f64()
                } else {
                    0.0
                },
            },
            short_names: sites.short_names(),
            sites,
            threads,
            stacks,
            samples,
            timeline: Timeline::new(profile, &sample_places),
            baseline: profile
                .baseline
                .as_ref()
                .map(|baseline| BaselineData::new(profile, baseline, &places, &sample_places)),
        }
    }
}

/// Sorts the stacks and writes for each distinct one how many sites it shares with the one before,
/// how many follow, and those sites. Unlike a nested tree, this takes no recursion to write or to
/// parse. Also gives each stack's place.
fn front_code(stacks: &[Vec<u32>]) -> (Numbers, Vec<u64>) {
    let mut order: Vec<_> = (0..stacks.len()).collect();
    order.sort_unstable_by_key(|&index| &stacks[index]);

    let mut numbers = Numbers::default();
    let mut places = vec![0; stacks.len()];
    let mut previous: &[u32] = &[];
    for (place, equals) in (0..).zip(order.chunk_by(|&a, &b| stacks[a] == stacks[b])) {
        let stack = &stacks[equals[0]];
        let shared = stack
            .iter()
            .zip(previous)
            .take_while(|(a, b)| a == b)
            .count();
        numbers.extend([shared as u64, (stack.len() - shared) as u64]);
        numbers.extend(stack[shared..].iter().copied().map(u64::from));
        equals.iter().for_each(|&index| places[index] = place);
        previous = stack;
    }
    (numbers, places)
}

/// Writes samples in the order of their stacks, so that the viewer's passes read memory in order.
/// Also gives each sample's place.
fn sort_samples(
    profile: &Profile,
    samples: &[Sample],
    stack_places: &[u64],
) -> (Numbers, Vec<u64>) {
    let mut order: Vec<_> = samples
        .iter()
        .enumerate()
        .map(|(at, it)| (stack_places[it.stack.0 as usize], at))
        .collect();
    order.sort_unstable();

    let mut numbers = Numbers::default();
    let mut places = vec![0; samples.len()];
    for (place, (stack, index)) in (0..).zip(order) {
        let sample = &samples[index];
        numbers.extend([
            stack,
            sample.thread.0.into(),
            profile.is_waiting(sample).into(),
            profile.value(sample),
        ]);
        places[index] = place;
    }
    (numbers, places)
}
