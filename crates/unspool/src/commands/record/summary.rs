//! What a recording came to: a few lines for the terminal, and JSON for `--stats`.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;
use unspool_profile::{MeasureId, Profile, counted, grouped};
use unspool_sampler::{HeapStats, Stats};
use unspool_session::Crash;

use crate::flags::sampling;
use crate::launch::exit_status::signal_name;
use crate::output::report::{cuts, function_table};
use crate::output::table::{share, width_of};
use crate::output::terminal::{note, say};
use crate::output::{heap, stack, waits};

/// Any program waits for a few milliseconds as it starts, so a shorter recording than this does not
/// show that its target mostly waits.
const SHORTEST_WAIT: Duration = Duration::from_millis(200);
/// How many functions are listed.
const HOTTEST: usize = 8;
/// How many are for each of several events, and of the two moments of a heap.
const HOLDERS: usize = 5;
/// How many lines of the stack of a crash are.
const CRASH_LINES: usize = 40;

pub(super) fn print(profile: &Profile, stats: &Stats, sampling: &sampling::Arguments) {
    if stats.heap.is_none() && profile.measures.len() > 1 {
        return print_events(profile, stats);
    }
    let measure = profile.measure();
    // What the shares of complete and cut stacks are of. Waits and events count by their values.
    let whole = if measure.is_samples() {
        stats.samples - stats.no_user_stack
    } else {
        profile.total()
    };
    let cuts = cuts(profile);
    let complete = whole - cuts.iter().map(|&(_, count)| count).sum::<u64>();
    note(headline(
        &amount_in_words(profile, stats),
        profile,
        stats,
        &share(complete, whole),
    ));
    for (reason, count) in cuts {
        let amount = if measure.seconds().is_some() || measure.is_of_heap() {
            profile.amount(count as f64)
        } else {
            grouped(count)
        };
        note(format_args!(
            "{amount} cut ({}): {reason}",
            share(count, whole)
        ));
    }

    if let Some(heap) = &stats.heap {
        return print_heap(profile, heap);
    }
    if measure.is_samples() {
        if let Some(hint) = stolen_time(profile, stats) {
            note(hint);
        }
        if let Some(hint) = idleness(profile, stats, sampling) {
            note(hint);
        }
    } else if measure.unit == "count" {
        note_lost_events(stats);
    } else if let Some(line) = waits::summary(profile) {
        note(line);
    }

    print_hottest(profile, HOTTEST);
}

fn note_lost_events(stats: &Stats) {
    if 100 * stats.lost > stats.samples {
        note("the events came faster than their stacks could be taken; raise --period");
    }
}

/// For several events. Their values have nothing in common, so the shares of complete and cut are of stacks.
fn print_events(profile: &Profile, stats: &Stats) {
    let with_stack = stats.samples - stats.no_user_stack;
    let what = counted(stats.samples, "sample");
    note(headline(
        &what,
        profile,
        stats,
        &share(stats.complete, with_stack),
    ));
    for (reason, &count) in &stats.truncated {
        note(format_args!(
            "{} cut ({}): {reason}",
            grouped(count),
            share(count, with_stack)
        ));
    }
    note_lost_events(stats);
    let mut profile = profile.clone();
    for index in 0..profile.measures.len() as u32 {
        profile.choose_measure(MeasureId(index));
        note(amount_in_words(&profile, stats));
        print_hottest(&profile, HOLDERS);
    }
}

/// The totals, and who holds the memory at the peak and at the end.
fn print_heap(profile: &Profile, stats: &HeapStats) {
    if stats.unfollowed > 0 {
        let count = counted(stats.unfollowed, "sampled block");
        note(format_args!(
            "{count} could not be followed to a free, and never count as in use"
        ));
    }
    if stats.lost_frees > 0 {
        let count = counted(stats.lost_frees, "free");
        note(format_args!(
            "{count} went unseen; no block that one may have been of counts as in use"
        ));
    }
    if stats.allocations == 0 && !profile.caveats.is_empty() {
        return note("no allocation was seen");
    }
    if stats.allocations == 0 {
        return note("no allocation was sampled; a lower --heap-interval, such as 4K, takes more");
    }
    let mut profile = profile.clone();
    let Some([at_end, at_peak, allocated]) = heap::views(&mut profile) else {
        return;
    };
    note(&allocated.heading);
    for view in [at_peak, at_end] {
        note(&view.heading);
        profile.choose_measure(view.measure);
        print_hottest(&profile, HOLDERS);
    }
}

fn print_hottest(profile: &Profile, limit: usize) {
    let mut hottest = profile.hottest(limit);
    hottest.retain(|hot| hot.self_count > 0);
    for line in function_table(profile, &hottest, width_of(io::stderr())) {
        say(line);
    }
}

/// Shows where a command that has failed, or a child of it, has crashed.
pub(super) fn print_crash(profile: &Profile, crash: &Crash) {
    let Crash {
        signal,
        thread,
        stack,
    } = crash;
    note(format_args!(
        "{} in thread {} \"{}\" of pid {}:",
        signal_name(*signal),
        thread.tid,
        thread.name,
        thread.pid
    ));
    let lines = stack::lines(profile, &stack.frames, stack.truncated.as_deref());
    for line in lines.iter().take(CRASH_LINES) {
        say(line);
    }
    if lines.len() > CRASH_LINES {
        say("    ... `unspool dump -- COMMAND` shows the rest");
    }
}

/// `1,994 samples`, or `400 page-faults`
fn amount_in_words(profile: &Profile, stats: &Stats) -> String {
    let measure = profile.measure();
    let name = &measure.name;
    if measure.is_samples() {
        counted(stats.samples, "sample")
    } else if measure.is_of_heap() {
        counted(stats.samples, "sampled allocation")
    } else if let Some(unit) = measure.seconds() {
        let seconds = profile.total() as f64 * unit;
        match stats.waits {
            0 => format!("{seconds:.3} s of {name} time"),
            waits => format!(
                "{seconds:.3} s of {name} time, with {},",
                counted(waits, "wait")
            ),
        }
    } else if name.contains(':') {
        format!("{} of {name}", counted(profile.total(), "hit"))
    } else {
        format!("{} {name}", grouped(profile.total()))
    }
}

/// `1,994 samples in 2.00 s, 100.0% of stacks complete, 99.8% walked in the kernel`
fn headline(what: &str, profile: &Profile, stats: &Stats, complete_share: &str) -> String {
    let mut line = format!("{what} in {:.2} s", profile.duration.as_secs_f64());

    let with_stack = stats.samples - stats.no_user_stack;
    if with_stack > 0 {
        line += &format!(", {complete_share} of stacks complete");
        line += &format!(
            ", {} walked in the kernel",
            share(stats.walked_in_kernel, with_stack)
        );
    }
    for (count, what) in [
        (stats.inferred, "inferred"),
        (stats.no_user_stack, "with no user stack"),
        (
            stats.interpreter_unread,
            "without some of their runtime's frames",
        ),
        (stats.waits_estimated, "waits without a stack of their own"),
        (stats.lost, "lost"),
    ] {
        if count > 0 {
            line += &format!(", {} {what}", grouped(count));
        }
    }
    line
}

/// Says so if a hypervisor took at least 20 samples' worth of time, and over 5% of the profile's.
fn stolen_time(profile: &Profile, stats: &Stats) -> Option<String> {
    let stolen = stats.stolen?;
    if stolen < 20 || 20 * stolen <= stats.samples {
        return None;
    }
    let seconds = stolen as f64 * profile.period.as_secs_f64();
    Some(format!(
        "a hypervisor held the target up for about {seconds:.2} s, which is not CPU time"
    ))
}

/// Why a profile of CPU time has little or nothing in it.
fn idleness(profile: &Profile, stats: &Stats, sampling: &sampling::Arguments) -> Option<String> {
    let taken = stats.samples + stats.lost;
    // Without privilege, time in the kernel is due but not sampled.
    let running = taken.max(stats.due.unwrap_or(0));
    let of_one_busy_cpu = profile.duration.div_duration_f64(profile.period) as u64;
    let is_under_5_percent_busy = 20 * (running + 1) <= of_one_busy_cpu;
    let has_waited = profile.duration >= SHORTEST_WAIT && is_under_5_percent_busy;
    if has_waited && !sampling.all {
        let amount = if running == 0 { "no" } else { "little" };
        let mut hint = format!("the target used {amount} CPU time; --wall shows where it waits");
        if sampling.no_children {
            hint += ", and without --no-children its workers are sampled too";
        }
        Some(hint)
    } else if running == 0 {
        let remedy = "raise -F, or give --wall if it waits";
        Some(format!(
            "the target used no CPU time, or too little for this rate; {remedy}"
        ))
    } else {
        None
    }
}

pub(super) fn write_json(stats: &Stats, duration: Duration, out: &mut dyn Write) -> io::Result<()> {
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
        "duration_seconds": duration.as_secs_f64(),
        "tables_built": stats.tables_built,
        "tables_evicted": stats.tables_evicted,
        "verified_instructions": stats.verified_instructions,
    });
    if let Some(heap) = &stats.heap {
        json["heap"] = json!({
            "allocations": heap.allocations,
            "unfollowed": heap.unfollowed,
            "lost_frees": heap.lost_frees,
            "in_doubt": heap.in_doubt,
        });
    }
    if stats.cross_checked + stats.cross_check_failures > 0 {
        json["cross_checked"] = stats.cross_checked.into();
        json["cross_check_failures"] = stats.cross_check_failures.into();
    }
    writeln!(out, "{json:#}")
}
