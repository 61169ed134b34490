//! The profile as the page embeds it. `ProfileData` in `viewer/model.js` documents the fields.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use super::labels::{Label, labels_of};
use super::numbers::Numbers;
use super::sites::Sites;
use super::timeline::Timeline;
use crate::analysis::{is_charged_to_own_code, without_runtime};
use crate::compare::{FALSE_ALARMS, RUN_TO_RUN};
use crate::{Baseline, Measure, MeasureId, Profile, Sample, printable};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Data<'a> {
    title: Cow<'a, str>,
    seconds: f64,
    lost: u64,
    caveats: Vec<Cow<'a, str>>,
    measure: MeasureData,
    heap: Vec<HeapView>,
    #[serde(flatten)]
    sites: Sites<'a>,
    short_names: BTreeMap<u32, String>,
    /// A pid, a tid and a caption each.
    threads: Vec<[u32; 3]>,
    labels: Vec<Label<'a>>,
    stacks: Numbers,
    samples: Numbers,
    timeline: Option<Timeline>,
    baseline: Option<BaselineData<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MeasureData {
    name: String,
    unit: String,
    seconds: Option<f64>,
    period: f64,
    parts: u64,
}

/// One measure of a heap, which the page can switch to.
#[derive(Serialize)]
struct HeapView {
    measure: MeasureData,
    counts: Numbers,
    timeline: Option<Timeline>,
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

/// Stacks or samples, in the order that the page has them.
struct Sorted {
    numbers: Numbers,
    /// For each entry of the profile's own table, its index in the page.
    new_indices: Vec<usize>,
}

/// The profile's stacks, together with what they become when their runtime is folded away.
struct Stacks {
    sorted: Sorted,
    /// For each of the profile's stacks, the index in the page of its folded form, if that differs.
    folded: Vec<Option<usize>>,
}

impl Stacks {
    fn new<'a>(profile: &'a Profile, sites: &mut Sites<'a>) -> Self {
        let mut originals = Vec::new();
        let mut folded_stacks = Vec::new();
        for (index, stack) in profile.stacks.iter().enumerate() {
            if let Some(folded) = without_runtime(stack, &profile.frames, None) {
                originals.push(index);
                folded_stacks.push(folded);
            }
        }
        let sorted = sort_stacks(&sites.of_stacks(profile, &folded_stacks));
        let mut folded = vec![None; profile.stacks.len()];
        let new_indices = &sorted.new_indices[profile.stacks.len()..];
        for (&original, &new_index) in originals.iter().zip(new_indices) {
            folded[original] = Some(new_index);
        }
        Self { sorted, folded }
    }
}

impl<'a> Data<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        let mut sites = Sites::default();
        let mut threads = Vec::with_capacity(profile.threads.len());
        for thread in &profile.threads {
            threads.push([thread.pid, thread.tid, sites.thread_caption(&thread.name)]);
        }
        let stacks = Stacks::new(profile, &mut sites);
        let samples = sort_samples(profile, &profile.samples, &stacks);
        let baseline = profile.baseline.as_ref();
        let baseline = baseline.map(|it| BaselineData::new(profile, it, &stacks, &samples));
        Self {
            title: printable(&profile.title),
            seconds: profile.duration.as_secs_f64(),
            lost: profile.lost,
            caveats: profile
                .caveats
                .iter()
                .map(|caveat| printable(caveat))
                .collect(),
            measure: MeasureData::new(profile, profile.measure()),
            heap: heap_views(profile, &samples.new_indices),
            short_names: sites.short_names(),
            sites,
            threads,
            timeline: Timeline::new(profile, &samples.new_indices),
            labels: labels_of(profile),
            stacks: stacks.sorted.numbers,
            samples: samples.numbers,
            baseline,
        }
    }
}

impl MeasureData {
    fn new(profile: &Profile, measure: &Measure) -> Self {
        Self {
            name: printable(&measure.name).into_owned(),
            unit: printable(&measure.unit).into_owned(),
            seconds: measure.seconds(),
            period: profile.cpu_period().unwrap_or_default().as_secs_f64(),
            parts: measure.parts(),
        }
    }
}

impl<'a> BaselineData<'a> {
    /// `later` is the profile's own samples. In the page, as in the model, the baseline's follow.
    fn new(profile: &Profile, baseline: &'a Baseline, stacks: &Stacks, later: &Sorted) -> Self {
        let earlier = sort_samples(profile, &baseline.samples, stacks);
        let mut new_indices = later.new_indices.clone();
        for index in earlier.new_indices {
            new_indices.push(later.new_indices.len() + index);
        }
        let mut variances = vec![0.0; new_indices.len()];
        for (&index, &variance) in new_indices.iter().zip(&baseline.variances) {
            variances[index] = variance as f32;
        }
        Self {
            title: printable(&baseline.title),
            scale: baseline.scale,
            samples: earlier.numbers,
            noise: NoiseData {
                false_alarms: FALSE_ALARMS,
                run_to_run: RUN_TO_RUN,
                total_variance: baseline.total_variance,
                variances,
            },
        }
    }
}

/// None, unless the default measure is one of several of a heap.
fn heap_views(profile: &Profile, new_indices: &[usize]) -> Vec<HeapView> {
    let mut views = Vec::new();
    if !profile.measure().is_of_heap() || profile.measures.len() == 1 {
        return views;
    }
    let in_order = |value_of: &dyn Fn(usize) -> u64| {
        let mut counts = vec![0; new_indices.len()];
        for (index, &new_index) in new_indices.iter().enumerate() {
            counts[new_index] = value_of(index);
        }
        Numbers::from_iter(counts)
    };
    for (id, measure) in (0..).map(MeasureId).zip(&profile.measures) {
        if !measure.is_of_heap()
            || measure.name == Measure::PEAK_SPACE && profile.heap_history.is_some()
        {
            continue;
        }
        let timeline = match measure.name.as_str() {
            Measure::INUSE_SPACE => Timeline::of_levels(profile, new_indices),
            _ if id == profile.default_measure => Timeline::new(profile, new_indices),
            _ => None,
        };
        views.push(HeapView {
            measure: MeasureData::new(profile, measure),
            counts: in_order(&|index| profile.samples[index].values[id.index()]),
            timeline,
        });
    }
    if let Some(history) = &profile.heap_history {
        views.push(HeapView {
            measure: MeasureData::new(profile, &Measure::bytes(Measure::PEAK_SPACE)),
            counts: in_order(&|index| history.at_peak[index]),
            timeline: None,
        });
    }
    views
}

/// Sorts stacks of sites, and writes for each distinct one how many sites it shares with the one
/// before, how many follow, and those sites. Unlike a nested tree, this takes no recursion to write
/// or to parse.
fn sort_stacks(stacks: &[Vec<u32>]) -> Sorted {
    let mut order = Vec::from_iter(0..stacks.len());
    order.sort_unstable_by_key(|&index| &stacks[index]);

    let mut numbers = Numbers::default();
    let mut new_indices = vec![0; stacks.len()];
    let mut previous: &[u32] = &[];
    for (new_index, equals) in order.chunk_by(|&a, &b| stacks[a] == stacks[b]).enumerate() {
        let stack = &stacks[equals[0]];
        let pairs = stack.iter().zip(previous);
        let shared = pairs.take_while(|(a, b)| a == b).count();
        numbers.extend([shared as u64, (stack.len() - shared) as u64]);
        numbers.extend(stack[shared..].iter().copied().map(u64::from));
        for &index in equals {
            new_indices[index] = new_index;
        }
        previous = stack;
    }
    Sorted {
        numbers,
        new_indices,
    }
}

/// Writes samples in the order of their stacks, so that the viewer's loops read memory in order.
fn sort_samples(profile: &Profile, samples: &[Sample], stacks: &Stacks) -> Sorted {
    let mut order = Vec::with_capacity(samples.len());
    for (index, sample) in samples.iter().enumerate() {
        order.push((stacks.sorted.new_indices[sample.stack.index()], index));
    }
    order.sort_unstable();

    let mut numbers = Numbers::default();
    let mut new_indices = vec![0; samples.len()];
    for (new_index, (stack, index)) in order.into_iter().enumerate() {
        let sample = &samples[index];
        let folded = stacks.folded[sample.stack.index()];
        numbers.extend([
            stack as u64,
            folded.map_or(0, |stack| stack as u64 + 1),
            sample.thread.0.into(),
            sample.labels.0.into(),
            is_charged_to_own_code(profile, sample).into(),
            profile.value(sample),
        ]);
        new_indices[index] = new_index;
    }
    Sorted {
        numbers,
        new_indices,
    }
}
