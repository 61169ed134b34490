//! What `--event` names: a counter, a probe in a program, or a tracepoint or a function of the kernel's.

use std::ffi::CString;
use std::io::{self, ErrorKind};

use anyhow::{Context, Result, anyhow, bail, ensure};
use unspool_linux::bpf::layout::MAX_EVENTS;
use unspool_linux::perf::tracefs::Tracepoints;
use unspool_linux::perf::{Counted, Counter, Source};
use unspool_linux::target::suggest;

use super::probe;
use crate::flags::{naming, sampling};

const CLOCK: &str = "cpu-clock";
const OTHER_FORMS: &str =
    "uprobe:FILE:SYMBOL, usdt:FILE:PROVIDER:NAME, tracepoint:GROUP:NAME or kprobe:FUNCTION";

pub(super) struct Parser<'a> {
    /// That of `--period`.
    pub(super) period: Option<u64>,
    /// The nanoseconds between samples of CPU time.
    pub(super) clock_period: u64,
    pub(super) naming: &'a naming::Arguments,
    pub(super) sampling: &'a sampling::Arguments,
}

impl Parser<'_> {
    /// Each measure is called as its event was typed, but that of a uprobe alone is `calls`.
    pub(super) fn parse_all(&self, texts: &[String]) -> Result<Vec<Counted>> {
        ensure!(
            texts.len() <= MAX_EVENTS,
            "one recording can have at most {MAX_EVENTS} events"
        );
        let mut events = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            ensure!(
                !texts[..index].contains(text),
                "the event {text} is given twice"
            );
            let (source, period) = self.parse(text)?;
            let is_lone_uprobe = texts.len() == 1 && text.starts_with("uprobe:");
            events.push(Counted {
                name: if is_lone_uprobe {
                    "calls".into()
                } else {
                    text.clone()
                },
                source,
                period,
            });
        }
        Ok(events)
    }

    fn parse(&self, text: &str) -> Result<(Source, u64)> {
        if text == CLOCK {
            return Ok((Source::Clock, self.clock_period));
        }
        if let Some(counter) = Counter::ALL
            .into_iter()
            .find(|counter| counter.name == text)
        {
            return Ok((
                Source::Counter(counter),
                self.period.unwrap_or(counter.usual_period),
            ));
        }
        let source = match text.split_once(':') {
            Some(("uprobe", place)) => probe::function(place, self.naming, self.sampling)?,
            Some(("usdt", place)) => probe::usdt(place, self.sampling)?,
            Some(("tracepoint", name)) => {
                tracepoint(name).with_context(|| format!("cannot record {text}"))?
            }
            Some(("kprobe", function)) => {
                kprobe(function).with_context(|| format!("cannot record {text}"))?
            }
            // This is how perf has them.
            Some(_) if tracepoint(text).is_ok() => {
                bail!("there is no event called {text}; write tracepoint:{text}")
            }
            _ => {
                let counters = Counter::ALL.map(|counter| counter.name).join(", ");
                bail!("there is no event called {text}; use {CLOCK}, {counters}, {OTHER_FORMS}");
            }
        };
        Ok((source, self.period.unwrap_or(1)))
    }
}

fn tracepoint(full_name: &str) -> Result<Source> {
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("the list of tracepoints is for root; run with sudo")
        }
        _ => anyhow!("cannot read tracefs: {error}"),
    };
    let tracepoints = Tracepoints::open().map_err(explain)?;
    let (group, name) = full_name.split_once(':').unwrap_or(("", full_name));
    match tracepoints.id(group, name) {
        Ok(id) => Ok(Source::Tracepoint {
            id,
            is_at_call_entry: name.starts_with("sys_enter"),
        }),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(explain(error)),
        Err(_) => {
            let near = suggest(full_name, tracepoints.all().iter().map(String::as_str));
            let advice = near.unwrap_or("write it like tracepoint:syscalls:sys_enter_write".into());
            bail!("the kernel has no such tracepoint; {advice}")
        }
    }
}

fn kprobe(function: &str) -> Result<Source> {
    // Each line is an address, a letter that is `t` for code, and a name.
    let symbols =
        std::fs::read_to_string("/proc/kallsyms").context("cannot read /proc/kallsyms")?;
    let mut functions = Vec::new();
    for line in symbols.lines() {
        let mut fields = line.split_whitespace().skip(1);
        if let (Some("t" | "T" | "w" | "W"), Some(name)) = (fields.next(), fields.next()) {
            functions.push(name);
        }
    }
    match functions.iter().filter(|&&name| name == function).count() {
        0 => {
            let near = suggest(function, functions.into_iter());
            bail!(
                "the kernel has no such function; {}",
                near.unwrap_or("it may have been inlined".into())
            )
        }
        // The kernel reads the name whenever an event is opened, as for a CPU that comes online.
        1 => Ok(Source::Kprobe(Box::leak(CString::new(function)?.into()))),
        count => bail!("the kernel has {count} functions of that name"),
    }
}
