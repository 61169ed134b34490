//! Adds profiles up.

use super::builder::{Builder, Subject, cpu_time};
use crate::{Error, Frame, FrameId, Measure, MeasureId, Profile, Stack, printable};

const MOST_TITLES: usize = 3;

impl Profile {
    /// The sum of `profiles`, whose `names` are for a message. If all count alike, it has the measures
    /// that all have. Otherwise it has their default, in a unit that each converts to. It has no
    /// timeline, and lasts as long as they all do together.
    pub fn merge(profiles: &[Self], names: &[String]) -> Result<Self, Error> {
        let mut builder = Builder::default();
        describe_sum(&mut builder.profile, profiles);
        // One with no samples may not even say what it measures.
        let mut parts = Vec::from_iter(profiles.iter().zip(names));
        parts.retain(|(profile, _)| !profile.samples.is_empty());
        let Some(&(first, first_name)) = parts.first() else {
            return builder.finish();
        };

        let counts_alike = parts.iter().all(|(other, _)| {
            other.measure() == first.measure() && other.cpu_period() == first.cpu_period()
        });
        if counts_alike {
            builder.profile.period = first.period;
            let mut measures = vec![first.measure()];
            for measure in &first.measures {
                let is_in_all = parts.iter().all(|(it, _)| it.measures.contains(measure));
                if is_in_all && !measures.contains(&measure) {
                    measures.push(measure);
                }
            }
            for (profile, _) in parts {
                let mut columns = Vec::new();
                for &measure in &measures {
                    let index = profile.measures.iter().position(|own| own == measure);
                    let own = MeasureId(index.unwrap_or_default() as u32);
                    columns.push((own, builder.measure(measure.clone())?, 1));
                }
                add(&mut builder, profile, &columns)?;
            }
            return builder.finish();
        }

        let measures = parts.iter().map(|(profile, _)| profile.measure());
        let finest = measures.max_by_key(|measure| measure.parts());
        let finest = finest.unwrap_or(first.measure());
        let (common, _) = converted(first, finest);
        for (profile, name) in parts {
            let (measure, factor) = converted(profile, finest);
            if measure != common {
                return Err(Error::Incomparable(
                    printable(&format!(
                        "{first_name} has {}, but {name} has {}",
                        first.total_in_words(),
                        profile.total_in_words()
                    ))
                    .into_owned(),
                ));
            }
            let column = (profile.default_measure, builder.measure(measure)?, factor);
            add(&mut builder, profile, &[column])?;
        }
        builder.finish()
    }
}

/// The default measure in nanoseconds if it is a time, or else in the `finest` fraction that any of the
/// profiles has; and what its values are to be multiplied by.
fn converted(profile: &Profile, finest: &Measure) -> (Measure, u64) {
    let own = profile.measure();
    if let Some(seconds) = profile.seconds_per_count() {
        let nanoseconds = (seconds * 1e9).round() as u64;
        if own.is_samples() {
            return (cpu_time(), nanoseconds);
        }
        return (Measure::new(&own.name, "nanoseconds"), nanoseconds);
    }
    let is_count = own.is_samples() || own.parts() > 1;
    if is_count && finest.parts() > 1 && own.name == finest.name {
        return (finest.clone(), finest.parts() / own.parts());
    }
    (own.clone(), 1)
}

fn describe_sum(sum: &mut Profile, profiles: &[Profile]) {
    let mut titles = Vec::new();
    sum.title_is_safe = true;
    sum.ran_to_end = true;
    for profile in profiles {
        if !titles.contains(&profile.title.as_str()) {
            titles.push(profile.title.as_str());
        }
        sum.title_is_safe &= profile.title_is_safe;
        sum.ran_to_end &= profile.ran_to_end;
        if sum.failure.is_none() {
            sum.failure.clone_from(&profile.failure);
        }
        sum.heap_interval = sum.heap_interval.max(profile.heap_interval);
        sum.duration = sum.duration.saturating_add(profile.duration);
        sum.lost = sum.lost.saturating_add(profile.lost);
        sum.caveats.extend(profile.caveats.iter().cloned());
        for name in profile.label_sets.iter().flat_map(|labels| labels.keys()) {
            if let Some(unit) = profile.label_sets.unit_of_numbers(name) {
                sum.label_sets.set_unit_of_numbers(name, unit);
            }
        }
    }
    sum.start = profiles.iter().filter_map(|each| each.start).min();
    sum.caveats.sort();
    sum.caveats.dedup();
    sum.title = titles[..titles.len().min(MOST_TITLES)].join(" + ");
    if titles.len() > MOST_TITLES {
        sum.title += &format!(" + {} more", titles.len() - MOST_TITLES);
    }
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
