//! Turns a profile into the rows of one interval.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use rusqlite::params;
use unspool_profile::{FrameId, LabelSetId, MeasureId, Profile, ThreadId};

use super::shared_rows::SharedRows;
use crate::clock::to_microseconds;
use crate::error::Result;
use crate::numbers::{put, put_part};
use crate::sample_labels;

/// What the samples of a group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    /// The id in the store of their thread's labels.
    label_set: i64,
    pid: u32,
    /// Their own labels, in the profile.
    sample_labels: LabelSetId,
}

/// A group's values, by the ids in the store of its stacks.
type StackValues = BTreeMap<i64, u64>;

/// The ids in the store of what a profile's samples refer to.
#[derive(Default)]
struct StoredIds {
    /// One for each stack.
    stacks: Vec<i64>,
    /// One for each thread.
    label_sets: Vec<i64>,
}

/// Adds the rows, and returns the frames that are new to the store and want names.
pub(super) fn add(rows: &mut SharedRows<'_>, profile: &Profile) -> Result<Vec<FrameId>> {
    let mapping_ids = rows.mappings(&profile.mappings)?;
    let mut frame_ids = Vec::new();
    let mut unnamed = Vec::new();
    for (index, frame) in (0..).zip(&profile.frames) {
        let mapping_id = mapping_ids[frame.mapping.index()];
        let row = rows.frame(frame, profile.mapping(frame.mapping), mapping_id)?;
        frame_ids.push(row.id);
        if row.wants_names {
            unnamed.push(FrameId(index));
        }
    }

    let mut ids = StoredIds::default();
    for stack in &profile.stacks {
        ids.stacks.push(rows.stack(stack, &frame_ids)?);
    }
    for (index, thread) in (0..).zip(&profile.threads) {
        let labels = profile.labels_of_thread(ThreadId(index));
        ids.label_sets.push(rows.label_set(labels, &thread.name)?);
    }

    for index in 0..profile.measures.len() {
        add_measure(rows, profile, MeasureId(index as u32), &ids)?;
    }
    Ok(unnamed)
}

/// A measure has its row even if all its values are zero, to record that it was being measured.
fn add_measure(
    rows: &SharedRows<'_>,
    profile: &Profile,
    id: MeasureId,
    ids: &StoredIds,
) -> Result<()> {
    let mut totals = Vec::new();
    let mut counts = Vec::new();
    let mut labels = sample_labels::Encoder::default();
    for (key, values) in groups(profile, id, ids) {
        let sum = values.values().copied().fold(0, u64::saturating_add);
        put(key.label_set as u64, &mut totals);
        put(key.pid.into(), &mut totals);
        put(sum, &mut totals);
        put_part(&encode_values(&values), &mut counts);
        labels.add(&profile.label_sets[key.sample_labels]);
    }

    let measure = &profile.measures[id.index()];
    let start = profile.start.unwrap_or(UNIX_EPOCH);
    let period = if measure.is_samples() {
        profile.period.as_nanos() as i64
    } else {
        0
    };
    let values = params![
        to_microseconds(start),
        to_microseconds(start + profile.duration),
        period,
        profile.lost as i64,
        totals,
        rows.measure(measure)?,
    ];
    let row = rows.insert(
        "INSERT INTO intervals VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        values,
    )?;
    rows.insert("INSERT INTO counts VALUES (?, ?)", params![row, counts])?;
    if !labels.names.is_empty() {
        let names = serde_json::Value::from(labels.names).to_string();
        let values = params![row, names, labels.bytes];
        rows.insert("INSERT INTO sample_labels VALUES (?, ?, ?)", values)?;
    }
    Ok(())
}

/// The samples that have a value in this measure.
fn groups(
    profile: &Profile,
    measure: MeasureId,
    ids: &StoredIds,
) -> BTreeMap<GroupKey, StackValues> {
    let mut groups = BTreeMap::<GroupKey, StackValues>::new();
    for sample in &profile.samples {
        let value = sample.values[measure.index()];
        if value == 0 {
            continue;
        }
        let key = GroupKey {
            label_set: ids.label_sets[sample.thread.index()],
            pid: profile.thread(sample.thread).pid,
            sample_labels: sample.labels,
        };
        let stack = ids.stacks[sample.stack.index()];
        let sum = groups.entry(key).or_default().entry(stack).or_default();
        *sum = sum.saturating_add(value);
    }
    groups
}

/// Each stack is written as the rise from the id before it, which takes fewer bytes than its id.
fn encode_values(values: &StackValues) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut last_stack = 0;
    for (&stack, &value) in values {
        put((stack - last_stack) as u64, &mut bytes);
        put(value, &mut bytes);
        last_stack = stack;
    }
    bytes
}
