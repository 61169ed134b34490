//! What a recording came to: a few lines for the terminal, and JSON for `--stats`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::json;
use unspool_profile::{Measure, Profile};
use unspool_sampler::Stats;

use crate::report::text::function_table;
use crate::table::share;
use crate::terminal::{counted, grouped, note, say};

const HOTTEST: usize = 8;
const LONGEST_NAME: usize = 100;

pub(super) fn print(profile: &Profile, stats: &Stats) {
    let with_stack = stats.samples - stats.no_user_stack;
    let total: u64 = profile.samples.iter().map(|sample| sample.count).sum();
    let what = match (&profile.measure, profile.measure.seconds()) {
        (Measure::Samples, _) => counted(stats.samples, "sample"),
        (measure, Some(unit)) => {
            format!("{:.3} s of {} time, with {},", total as f64 * unit, measure.name(), counted(stats.waits, "wait"))
        }
        (measure, None) => format!("{} {}", grouped(total), measure.name()),
    };
    let mut line = format!("{what} in {:.2} s", profile.duration.as_secs_f64());
    // Stacks count by their weight, which for waits is not that of their number.
    let mut cuts = BTreeMap::<_, u64>::new();
    for sample in &profile.samples {
        profile.stacks[sample.stack.0 as usize]
            .truncated
            .iter()
            .for_each(|reason| *cuts.entry(reason).or_default() += sample.count);
    }
    let whole = if profile.measure == Measure::Samples { with_stack } else { total };
    if with_stack > 0 {
        line += &format!(", {} of stacks complete", share(whole - cuts.values().sum::<u64>(), whole));
        line += &format!(", {} walked in the kernel", share(stats.walked_in_kernel, with_stack));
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
        let amount = if profile.measure.seconds().is_some() { profile.amount(count as f64) } else { grouped(count) };
        note(format_args!("{amount} cut ({}): {reason}", share(count, whole)));
    }
    if profile.measure.unit() == "count" && profile.measure != Measure::Samples && 100 * stats.lost > stats.samples {
        note("the events came faster than their stacks could be taken; raise --period");
    }
    if stats.samples + stats.lost == 0 && profile.measure == Measure::Samples {
        note("the target used no CPU time, or too little for this rate; see -F");
    }

    let hottest: Vec<_> = profile.hottest(HOTTEST).into_iter().filter(|hot| hot.self_count > 0).collect();
    function_table(profile, &hottest, LONGEST_NAME).into_iter().for_each(say);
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
