//! A report as JSON. `docs/reports.md` lists the members.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use unspool_profile::{Branch, Function, Handover, Hot, Profile};

use super::annotate::Annotation;
use super::calls::Neighbours;
use crate::output::report::{self, Options};
use crate::output::{table, waits};

/// Prints `members`, with those that describe the profile.
pub(super) fn print(profile: &Profile, mut members: Value) -> Result<()> {
    members["title"] = json!(profile.title);
    members["measure"] = json!(profile.measure().name);
    members["unit"] = json!(profile.measure().unit);
    members["seconds_per_unit"] = json!(profile.seconds_per_count());
    members["total"] = json!(profile.total());
    members["duration_seconds"] = json!(profile.duration.as_secs_f64());
    members["lost"] = json!(profile.lost);
    table::print_with(|out| {
        serde_json::to_writer(&mut *out, &members)?;
        writeln!(out)
    })
}

fn hot(hot: &Hot) -> Value {
    json!({
        "function": hot.name,
        "kernel": hot.kernel,
        "self": hot.self_count,
        "total": hot.total_count,
        "file": hot.line.as_ref().map(|(file, _)| file).or(hot.file.as_ref()),
        "line": hot.line.as_ref().map(|(_, line)| line),
    })
}

fn cause((wait, waker, total): (&str, Option<&str>, u64)) -> Value {
    json!({ "wait": wait, "waker": waker, "total": total })
}

fn handover(handover: &Handover) -> Value {
    let wakers = handover
        .wakers
        .iter()
        .map(|(name, total)| json!({ "name": name, "total": total }));
    let stacks = handover
        .waker_stacks
        .iter()
        .map(|(functions, total)| json!({ "functions": functions, "total": total }));
    json!({
        "place": handover.place,
        "lock": handover.is_for_lock,
        "gil": handover.is_for_gil,
        "wakers": Vec::from_iter(wakers),
        "waker_stacks": Vec::from_iter(stacks),
        "total": handover.count,
    })
}

pub(super) fn hottest(profile: &Profile, options: &Options) -> Value {
    let (functions, lines) = options.choose(profile);
    json!({
        "functions": Vec::from_iter(functions.iter().map(hot)),
        "lines": Vec::from_iter(lines.iter().map(hot)),
        "waits": Vec::from_iter(waits::causes(profile).into_iter().map(cause)),
        "handovers": Vec::from_iter(profile.handovers().iter().take(options.limit()).map(handover)),
        "threads": BTreeMap::from_iter(report::threads(profile)),
        "cuts": BTreeMap::from_iter(report::cuts(profile)),
    })
}

pub(super) fn tree(tree: &[Branch]) -> Value {
    let branch = |branch: &Branch| {
        json!({
            "depth": branch.depth,
            "function": branch.function.name,
            "kernel": branch.function.kernel,
            "self": branch.self_count,
            "total": branch.total_count,
        })
    };
    json!({ "tree": Vec::from_iter(tree.iter().map(branch)) })
}

pub(super) fn neighbours(found: &Neighbours) -> Value {
    let call = |(function, count): &(Function, u64)| json!({ "function": function.name, "kernel": function.kernel, "total": count });
    json!({
        "function": hot(&found.own),
        "callers": Vec::from_iter(found.callers.iter().map(call)),
        "callees": Vec::from_iter(found.callees.iter().map(call)),
    })
}

pub(super) fn annotation(found: &Annotation) -> Value {
    let lines = found.source.iter().map(|line| {
        json!({ "file": line.file, "line": line.number, "text": line.text, "self": line.counts.own, "total": line.counts.total })
    });
    let instructions = found.instructions.iter().map(|row| {
        json!({
            "module": row.file,
            "address": format!("{:#x}", row.instruction.addresses.start),
            "text": row.instruction.text,
            "target": row.instruction.target_name,
            "self": row.counts.own,
            "total": row.counts.total,
        })
    });
    json!({
        "function": hot(&found.own),
        "lines": Vec::from_iter(lines),
        "instructions": Vec::from_iter(instructions),
    })
}
