//! The flags with which `record` and `agent` sample the heap.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use unspool_linux::heap::Preload;
use unspool_sampler::HeapOptions;

use super::size;
use crate::launch::command::Command;

/// `build.rs` makes it from `preload/`.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));

const USUAL_INTERVAL: u64 = 512 << 10;
const LONGEST_INTERVAL: u64 = 1 << 40;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// Record where memory is allocated, and what is never freed
    #[arg(long)]
    pub(crate) heap: bool,
    /// Sample once in this many allocated bytes, on average; 1 takes every allocation [default: 512K]
    #[arg(long, value_name = "SIZE", requires = "heap", value_parser = parse_interval)]
    heap_interval: Option<u64>,
}

impl Arguments {
    /// For a command, this installs the library.
    pub(crate) fn options(&self, command: &Command<'_>) -> Result<Option<HeapOptions>> {
        if !self.heap {
            return Ok(None);
        }
        let mut preload = None;
        if !command.words.is_empty() {
            preload = Some(Arc::new(Preload::install(LIBRARY)?));
        }
        Ok(Some(HeapOptions {
            interval: self.heap_interval.unwrap_or(USUAL_INTERVAL),
            preload,
            program: command.program(),
        }))
    }
}

/// The variables that have `command` load the library, and `unspool-heap` sample at the same interval.
pub(crate) fn environment(
    options: &HeapOptions,
    command: &Command<'_>,
) -> Vec<(OsString, OsString)> {
    let mut variables = vec![(
        "UNSPOOL_HEAP_INTERVAL".into(),
        options.interval.to_string().into(),
    )];
    if let Some(preload) = &options.preload {
        variables.extend(preload.environment(&command.variable("LD_PRELOAD")));
    }
    variables
}

fn parse_interval(text: &str) -> Result<u64, String> {
    match size::parse(text)? {
        interval @ 1..=LONGEST_INTERVAL => Ok(interval),
        _ => Err("it must be from 1 to 1T, as in 64K".into()),
    }
}
