//! A dump as people read it.

use std::io::{self, Write};

use unspool_profile::{Profile, counted, grouped, printable};

use super::groups::{Doing, Members, Process};
use crate::output::stack;

/// How many members of a group are listed.
const LISTED: usize = 8;

pub(super) fn write(
    profile: &Profile,
    processes: &[Process],
    out: &mut dyn Write,
) -> io::Result<()> {
    for (index, process) in processes.iter().enumerate() {
        let all = process.groups.iter().map(|(_, members)| members);
        let threads: usize = all.clone().map(|members| members.threads.len()).sum();
        let goroutines: usize = all.map(|members| members.goroutines.len()).sum();
        let gap = if index == 0 { "" } else { "\n" };
        let name = printable(&process.name);
        write!(
            out,
            "{gap}pid {} \"{name}\": {}",
            process.pid,
            counted(threads as u64, "thread")
        )?;
        if goroutines > 0 {
            write!(out, ", {}", counted(goroutines as u64, "parked goroutine"))?;
        }
        writeln!(out)?;
        for (doing, members) in &process.groups {
            writeln!(out, "\n{}", printable(&heading(doing, members)))?;
            for line in stack::lines(profile, &doing.frames, doing.truncated.as_deref()) {
                writeln!(out, "{}", printable(&line))?;
            }
        }
    }
    Ok(())
}

/// `2 threads, sleeping in futex: 4212 "worker", 4213 "worker"`
fn heading(doing: &Doing, members: &Members) -> String {
    let threads = members
        .threads
        .iter()
        .map(|thread| format!("{} \"{}\"", thread.tid, thread.name));
    let listed: Vec<String> = threads
        .chain(members.goroutines.iter().map(u64::to_string))
        .take(LISTED)
        .collect();
    let count = members.threads.len() + members.goroutines.len();
    let kind = if members.threads.is_empty() {
        "goroutine"
    } else {
        "thread"
    };
    let mut text = match &doing.signal {
        Some(signal) => format!("{}, killed by {signal}", counted(count as u64, kind)),
        None => format!("{}, {}", counted(count as u64, kind), doing.status),
    };
    if let Some(call) = &doing.system_call {
        text += &format!(" in {call}");
    }
    text += &format!(": {}", listed.join(", "));
    if count > LISTED {
        text += &format!(" and {} more", grouped((count - LISTED) as u64));
    }
    text
}
