//! The part of a report that says what threads waited for, and for whom.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use unspool_profile::{
    BLOCKED, GIL, Handover, Profile, RUNNABLE, WAIT_LABEL, WAKER_LABEL, printable,
};

use super::table::{Table, share, short_names};

/// How many of a waker's functions are shown, and the most that one takes of a line.
const WAKER_FUNCTIONS: usize = 10;
const LONGEST_NAME: usize = 100;

/// How much was waited for each reason and each waker, largest first.
pub(crate) fn causes(profile: &Profile) -> Vec<(&str, Option<&str>, u64)> {
    let mut sums = BTreeMap::<_, u64>::new();
    for sample in &profile.samples {
        let labels = &profile.label_sets[sample.labels];
        if let Some(wait) = labels.get(WAIT_LABEL)
            && profile.is_waiting(sample)
        {
            let waker = labels.get(WAKER_LABEL).map(String::as_str);
            let sum = sums.entry((wait.as_str(), waker)).or_default();
            *sum = sum.saturating_add(profile.value(sample));
        }
    }
    let mut causes = Vec::from_iter(
        sums.into_iter()
            .map(|((wait, waker), count)| (wait, waker, count)),
    );
    causes.sort_by_key(|&(_, _, count)| Reverse(count));
    causes
}

/// `90.0% blocked, 8.0% for the GIL, 2.0% for a CPU`, of the time that was waited.
pub(crate) fn shares(profile: &Profile) -> Option<String> {
    let causes = causes(profile);
    let whole = causes.iter().map(|&(_, _, count)| count).sum();
    let mut parts = Vec::new();
    for wanted in [BLOCKED, GIL, RUNNABLE] {
        let of_wanted = causes.iter().filter(|(wait, _, _)| *wait == wanted);
        let count: u64 = of_wanted.map(|&(_, _, count)| count).sum();
        if count > 0 {
            parts.push(format!("{} {}", share(count, whole), in_words(wanted)));
        }
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn in_words(wait: &str) -> String {
    match wait {
        GIL => "for the GIL".into(),
        RUNNABLE => "for a CPU".into(),
        other => printable(other).to_string(),
    }
}

/// A table of the causes, the longest waits on locks, and the longest other waits for threads.
pub(super) fn sections(profile: &Profile, limit: usize) -> [Vec<String>; 3] {
    let total = profile.total();
    let mut table = Table::new(["total", "", "waiting", "waker"], 2);
    for (wait, waker, count) in causes(profile).into_iter().take(limit.div_ceil(2)) {
        let waker = match waker {
            None if wait != RUNNABLE => "not seen".into(),
            _ => name(waker.unwrap_or_default()),
        };
        table.push([
            share(count, total),
            profile.amount(count as f64),
            in_words(wait),
            waker,
        ]);
    }
    let (on_locks, others): (Vec<_>, Vec<_>) = profile
        .handovers()
        .into_iter()
        .partition(|it| it.is_for_lock);
    [
        table.lines(),
        handover_lines(profile, "waits on locks", &on_locks, limit.div_ceil(5)),
        handover_lines(
            profile,
            "other waits for threads",
            &others,
            limit.div_ceil(10),
        ),
    ]
}

fn handover_lines(
    profile: &Profile,
    heading: &str,
    handovers: &[Handover],
    limit: usize,
) -> Vec<String> {
    let total = profile.total();
    let mut table = Table::new(["total", "", heading], 2);
    for handover in handovers.iter().take(limit) {
        let how = match (handover.is_for_gil, handover.is_for_lock) {
            (true, _) => "for the GIL, held by",
            (false, true) => "released by",
            (false, false) => "woken by",
        };
        let count = handover.count;
        let mut title = format!("{}, {how} {}", name(&handover.place), name(&handover.waker));
        // Most of a wait for the GIL ends with a timer, so few have their holder's stack.
        if handover.count_of_stack > 0 && handover.is_for_gil {
            title += ", which let go of it in";
        } else if handover.count_of_stack > 0 {
            title += &format!(", {} of it in", share(handover.count_of_stack, count));
        }
        table.push([share(count, total), profile.amount(count as f64), title]);
        for function in handover.waker_stack.iter().take(WAKER_FUNCTIONS) {
            table.push([
                String::new(),
                String::new(),
                format!("    {}", name(function)),
            ]);
        }
    }
    table.lines()
}

fn name(text: &str) -> String {
    short_names([text], LONGEST_NAME).concat()
}
