//! What a recording came to: a few lines for the terminal, and JSON for `--stats`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;
use unspool_profile::Profile;
use unspool_sampler::Stats;

use crate::report::text::function_table;
use crate::sampling;
use crate::table::{share, width_of};
use crate::terminal::{counted, grouped, note, say};

/// Starting a program takes a few milliseconds of waiting, so a shorter recording proves nothing.
const SHORTEST_WAIT: Duration = Duration::from_millis(200);
const HOTTEST: usize = 8;

pub(super) fn print(profile: &Profile, stats: &Stats, sampling: &sampling::Arguments) {
    let with_stack = stats.samples - stats.no_user_stack;
    let total: u64 = profile.total();
    let what = match (profile.measure(), profile.measure().seconds()) {
        (measure, _) if measure.is_samples() => counted(stats.samples, "sample"),
        (measure, Some(unit)) => {
            format!(
                "{:.3} s of {} time, with {},",
                total as f64 * unit,
                measure.name,
                counted(stats.waits, "wait")
            )
        }
        (measure, None) => format!("{} {}", grouped(total), measure.name),
    };
    let mut line = format!("{what} in {:.2} s", profile.duration.as_secs_f64());
    // Stacks count by their weight, which for waits is not that of their number.
    let mut cuts = BTreeMap::<_, u64>::new();
    for sample in &profile.samples {
        profile.stacks[sample.stack.0 as usize]
            .truncated
            .iter()
            .for_each(|reason| *cuts.entry(reason).or_default() += profile.value(sample));
    }
    let whole = if profile.measure().is_samples() {
        with_stack
    } else {
        total
    };
    if with_stack > 0 {
        line += &format!(
            ", {} of stacks complete",
            share(whole - cuts.values().sum::<u64>(), whole)
        );
        line += &format!(
            ", {} walked in the kernel",
            share(stats.walked_in_kernel, with_stack)
        );
    }
    for (count, what) in [
        (stats.inferred, "inferred"),
        (stats.no_user_stack, "with no user stack"),
        (stats.interpreter_unread, "without their Python frames"),
        (stats.waits_estimated, "waits without a stack of their own"),
        (stats.lost, "lost"),
    ] {
        if count > 0 {
            line += &format!(", {} {what}", grouped(count));
        }
    }
    note(line);

    let mut cuts = Vec::from_iter(cuts);
    cuts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    for (reason, count) in cuts {
        let amount = if profile.measure().seconds().is_some() {
            profile.amount(count as f64)
        } else {
            grouped(count)
        };
        note(format_args!(
            "{amount} cut ({}): {reason}",
            share(count, whole)
        ));
    }
    if profile.measure().unit == "count"
        && !profile.measure().is_samples()
        && 100 * stats.lost > stats.samples
    {
        note("the events came faster than their stacks could be taken; raise --period");
    }
    if profile.measure().is_samples() {
        if let Some(stolen) = stats
            .stolen
            .filter(|&stolen| stolen >= 20 && 20 * stolen > stats.samples)
        {
            let seconds = stolen as f64 * profile.period.as_secs_f64();
            note(format_args!(
                "a hypervisor held the target up for about {seconds:.2} s, which is not CPU time"
            ));
        }
        if let Some(hint) = idleness(profile, stats, sampling) {
            note(hint);
        }
    }

    let hottest: Vec<_> = profile
        .hottest(HOTTEST)
        .into_iter()
        .filter(|hot| hot.self_count > 0)
        .collect();
    function_table(profile, &hottest, width_of(io::stderr()))
        .into_iter()
        .for_each(say);
}

/// Why a profile of CPU time has little or nothing in it.
fn idleness(profile: &Profile, stats: &Stats, sampling: &sampling::Arguments) -> Option<String> {
    let taken = stats.samples + stats.lost;
    // Without privilege, time in the kernel is due but not sampled.
    let running = taken.max(stats.due.unwrap_or(0));
    let of_one_busy_cpu = profile.duration.div_duration_f64(profile.period) as u64;
    let has_waited = profile.duration >= SHORTEST_WAIT && 20 * (running + 1) <= of_one_busy_cpu;
    if has_waited && !sampling.all {
        let amount = if running == 0 { "no" } else { "little" };
        let mut hint = format!("the target used {amount} CPU time; --wall shows where it waits");
        if sampling.no_children {
            hint += ", and without --no-children its workers are sampled too";
        }
        Some(hint)
    } else if running == 0 {
        Some("the target used no CPU time, or too little for this rate; raise -F, or give --wall if it waits".into())
    } else {
        None
    }
}

pub(super) fn write_json(profile: &Profile, stats: &Stats, out: &mut dyn Write) -> io::Result<()> {
    let mut json = json!({
        "samples": stats.samples,
        "complete": stats.complete,
        "truncated": stats.truncated,
        "no_user_stack": stats.no_user_stack,
        "walked_in_kernel": stats.walked_in_kernel,
        "walked_in_user": stats.walked_in_user,
        "inferred": stats.inferred,
        "interpreter_unread": stats.interpreter_unread,
        "lost": stats.lost,
        "due": stats.due,
        "stolen": stats.stolen,
        "waits": stats.waits,
        "waits_estimated": stats.waits_estimated,
        "duration_seconds": profile.duration.as_secs_f64(),
        "tables_built": stats.tables_built,
        "tables_evicted": stats.tables_evicted,
        "verified_instructions": stats.verified_instructions,
    });
    if stats.cross_checked + stats.cross_check_failures > 0 {
        json["cross_checked"] = stats.cross_checked.into();
        json["cross_check_failures"] = stats.cross_check_failures.into();
    }
    writeln!(out, "{json:#}")
}
