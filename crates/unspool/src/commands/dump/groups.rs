//! Puts the threads of a dump that are doing the same thing together.

use std::collections::BTreeMap;

use unspool_profile::{FrameId, Profile, Thread};
use unspool_sampler::{GOROUTINE_LABEL, STATUS_LABEL, SYSTEM_CALL_LABEL};

/// The thread that a fatal signal was for.
pub(super) struct Death {
    pub(super) tid: u32,
    pub(super) signal: String,
}

pub(super) struct Process {
    pub(super) pid: u32,
    /// That of its main thread.
    pub(super) name: String,
    /// A thread with a fatal signal comes first, and goroutines last. Among the rest, rare stacks do.
    pub(super) groups: Vec<(Doing, Members)>,
}

/// What the members of a group share.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Doing {
    pub(super) signal: Option<String>,
    pub(super) status: String,
    pub(super) system_call: Option<String>,
    /// Innermost first.
    pub(super) frames: Vec<FrameId>,
    pub(super) truncated: Option<String>,
}

/// One of the two lists is empty.
#[derive(Default)]
pub(super) struct Members {
    pub(super) threads: Vec<Thread>,
    pub(super) goroutines: Vec<u64>,
}

pub(super) fn of(profile: &Profile, death: Option<&Death>) -> Vec<Process> {
    let mut by_pid: BTreeMap<u32, BTreeMap<(bool, Doing), Members>> = BTreeMap::new();
    for sample in &profile.samples {
        let (thread, stack) = (profile.thread(sample.thread), profile.stack(sample.stack));
        let labels = &profile.label_sets[sample.labels];
        let goroutine = labels.get(GOROUTINE_LABEL).and_then(|id| id.parse().ok());
        let own_death = death.filter(|death| death.tid == thread.tid && goroutine.is_none());
        let doing = Doing {
            signal: own_death.map(|death| death.signal.clone()),
            status: labels.get(STATUS_LABEL).cloned().unwrap_or_default(),
            system_call: labels.get(SYSTEM_CALL_LABEL).cloned(),
            frames: stack.frames.clone(),
            truncated: stack.truncated.clone(),
        };
        let members = by_pid
            .entry(thread.pid)
            .or_default()
            .entry((goroutine.is_some(), doing))
            .or_default();
        match goroutine {
            Some(id) => members.goroutines.push(id),
            None => members.threads.push(thread.clone()),
        }
    }

    let mut processes = Vec::new();
    for (pid, groups) in by_pid {
        let mut groups: Vec<_> = groups
            .into_iter()
            .map(|((_, doing), members)| (doing, members))
            .collect();
        for (_, members) in &mut groups {
            members.goroutines.sort_unstable();
        }
        groups.sort_by_key(|(doing, members)| {
            let (threads, goroutines) = (&members.threads, &members.goroutines);
            let first = (
                threads.first().map(|thread| thread.tid),
                goroutines.first().copied(),
            );
            (
                doing.signal.is_none(),
                goroutines.len(),
                threads.len(),
                first,
            )
        });
        let mut threads = profile.threads.iter().filter(|thread| thread.pid == pid);
        let main = threads
            .clone()
            .find(|thread| thread.tid == pid)
            .or(threads.next());
        processes.push(Process {
            pid,
            name: main.map(|thread| thread.name.clone()).unwrap_or_default(),
            groups,
        });
    }
    processes
}
