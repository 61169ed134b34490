//! The part of a report that says what threads waited for, and for whom.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use unspool_profile::{
    BLOCKED, GIL, Handover, Profile, RUNNABLE, WAIT_LABEL, WAKER_LABEL, counted, printable,
};

use super::table::{Table, share, short_names};

/// How many of a waker's functions are shown, and the most that one takes of a line.
const WAKER_FUNCTIONS: usize = 10;
const LONGEST_NAME: usize = 100;
/// Besides the first, a waker's stack is shown if it has ended one part in so many of the time.
const LEAST_PART: u64 = 10;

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

/// The line of a recording's summary, if anything waited.
pub(crate) fn summary(profile: &Profile) -> Option<String> {
    let causes = causes(profile);
    let mut line = format!("waiting: {}", shares(&causes)?);
    if causes.iter().any(|(_, waker, _)| waker.is_some()) {
        line += "; `unspool report` shows for whom";
    }
    Some(line)
}

/// `90.0% blocked, 8.0% for the GIL, 2.0% for a CPU`, of the time that was waited.
fn shares(causes: &[(&str, Option<&str>, u64)]) -> Option<String> {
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
    let causes = causes(profile);
    for &(wait, waker, count) in causes.iter().take(limit.div_ceil(2)) {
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
        table.lines_of_first(limit.div_ceil(2), causes.len()),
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
        let place = name(&handover.place);
        let mut title = format!("{place}, {how} {}", wakers_in_words(&handover.wakers));
        let mut stacks = handover.waker_stacks.iter();
        let first = stacks.next();
        match first {
            // Most of a wait for the GIL ends with a timer, so few have their holder's stack.
            Some(_) if handover.is_for_gil => title += ", which let go of it in",
            Some(&(_, part)) => title += &format!(", {} of it in", share(part, count)),
            None => {}
        }
        table.push([share(count, total), profile.amount(count as f64), title]);

        let mut details = Vec::new();
        if let Some((functions, _)) = first {
            details.extend(stack_lines(functions));
        }
        for (functions, part) in stacks.take_while(|&&(_, part)| part >= count.div_ceil(LEAST_PART))
        {
            details.push(format!("and {} in", share(*part, count)));
            details.extend(stack_lines(functions));
        }
        let with_stack = handover.waker_stacks.iter().map(|&(_, part)| part);
        let without = count.saturating_sub(with_stack.fold(0, u64::saturating_add));
        if first.is_some() && !handover.is_for_gil && without >= count.div_ceil(LEAST_PART) {
            details.push(format!(
                "and {} where no stack was taken",
                share(without, count)
            ));
        }
        for detail in details {
            table.push([String::new(), String::new(), detail]);
        }
    }
    table.lines_of_first(limit, handovers.len())
}

/// `holder`, or `worker-3 and 11 others`.
fn wakers_in_words(wakers: &[(String, u64)]) -> String {
    match wakers {
        [] => String::new(),
        [(only, _)] => name(only),
        [(first, _), (second, _)] => format!("{} and {}", name(first), name(second)),
        [(first, _), others @ ..] => {
            format!(
                "{} and {}",
                name(first),
                counted(others.len() as u64, "other")
            )
        }
    }
}

fn stack_lines(functions: &[String]) -> impl Iterator<Item = String> {
    let shown = functions.iter().take(WAKER_FUNCTIONS);
    shown.map(|function| format!("    {}", name(function)))
}

fn name(text: &str) -> String {
    short_names([text], LONGEST_NAME).concat()
}
