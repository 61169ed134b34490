//! Adds profiles up.

use super::builder::{Builder, Subject, cpu_time};
use crate::{Error, Frame, FrameId, MeasureId, Profile, Stack, printable};

impl Profile {
    /// The sum of `profiles`, with the measures that the first has, which must include each one's
    /// default. CPU time that was sampled at different rates is added up as a time. The sum has no
    /// timeline, and lasts as long as they all do together.
    pub fn merge(profiles: &[Self]) -> Result<Self, Error> {
        let mut builder = Builder::default();
        let Some(first) = profiles.first() else {
            return builder.finish();
        };
        let is_alike = |other: &Self| {
            other.measure() == first.measure() && other.cpu_period() == first.cpu_period()
        };
        let as_time = !profiles.iter().all(is_alike);
        for (index, profile) in profiles.iter().enumerate() {
            if as_time
                && (nanoseconds_per_count(first).is_none()
                    || nanoseconds_per_count(profile).is_none())
                && !is_alike(profile)
            {
                return Err(Error::Incomparable(format!(
                    "the first has {} and number {} has {}",
                    printable(&first.total_in_words()),
                    index + 1,
                    printable(&profile.total_in_words())
                )));
            }
        }
        for profile in profiles {
            let mut columns = Vec::new();
            if let Some(factor) = nanoseconds_per_count(profile).filter(|_| as_time) {
                columns.push((
                    profile.default_measure,
                    builder.measure(cpu_time())?,
                    factor,
                ));
            } else {
                let is_in_all =
                    |measure| profiles.iter().all(|each| each.measures.contains(measure));
                builder.measure(first.measure().clone())?;
                for (id, measure) in (0..).map(MeasureId).zip(&profile.measures) {
                    if is_in_all(measure) {
                        columns.push((id, builder.measure(measure.clone())?, 1));
                    }
                }
            }
            add(&mut builder, profile, &columns)?;
        }

        let whole = &mut builder.profile;
        let mut titles = Vec::from_iter(profiles.iter().map(|each| each.title.as_str()));
        titles.dedup();
        whole.title = titles.join(" + ");
        whole.title_is_safe = profiles.iter().all(|each| each.title_is_safe);
        whole.ran_to_end = profiles.iter().all(|each| each.ran_to_end);
        whole.start = profiles.iter().filter_map(|each| each.start).min();
        whole.heap_interval = profiles
            .iter()
            .map(|each| each.heap_interval)
            .max()
            .unwrap_or(0);
        if !as_time {
            whole.period = first.period;
        }
        for profile in profiles {
            whole.duration = whole.duration.saturating_add(profile.duration);
            whole.lost = whole.lost.saturating_add(profile.lost);
            whole.caveats.extend(profile.caveats.iter().cloned());
        }
        whole.caveats.sort();
        whole.caveats.dedup();
        builder.finish()
    }
}

/// `None` unless its default measure is of CPU time.
fn nanoseconds_per_count(profile: &Profile) -> Option<u64> {
    let is_cpu_time = profile.measure().is_samples() || profile.measure().name == "cpu";
    let seconds = profile.seconds_per_count().filter(|_| is_cpu_time)?;
    Some((seconds * 1e9).round() as u64)
}

/// Each of `columns` has a measure of `profile`, the one that it goes into, and a factor.
fn add(
    builder: &mut Builder,
    profile: &Profile,
    columns: &[(MeasureId, MeasureId, u64)],
) -> Result<(), Error> {
    let mut frames: Vec<FrameId> = Vec::new();
    for frame in &profile.frames {
        let mapping = builder.mapping(profile.mapping(frame.mapping).clone())?;
        frames.push(builder.frame(Frame {
            mapping,
            ..frame.clone()
        })?);
    }
    let mut stacks = Vec::new();
    for stack in &profile.stacks {
        stacks.push(builder.stack(Stack {
            frames: stack.frames.iter().map(|id| frames[id.index()]).collect(),
            truncated: stack.truncated.clone(),
        })?);
    }
    for sample in &profile.samples {
        let thread = profile.thread(sample.thread).clone();
        let labels = profile.label_sets[sample.labels].clone();
        let subject = Subject {
            thread: builder.thread(thread, profile.labels_of_thread(sample.thread).clone())?,
            stack: stacks[sample.stack.index()],
            labels: builder.profile.label_sets.intern(labels),
        };
        for &(own, measure, factor) in columns {
            builder.add(
                subject,
                measure,
                sample.values[own.index()].saturating_mul(factor),
                None,
            )?;
        }
    }
    Ok(())
}
