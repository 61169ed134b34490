//! The list of subcommands. Each has a module with its `Arguments` and a function `run`.

mod agent;
mod diff;
mod doctor;
mod dump;
mod embed;
mod inspect;
mod manuals;
mod query;
mod record;
mod report;
mod serve;
mod symbolize;
mod top;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::flags::sampling;

/// Records whole call stacks of programs built without frame pointers.
#[derive(Parser)]
#[command(version, propagate_version = true, max_term_width = 120)]
pub(crate) struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Profile a command, running processes, a cgroup or the whole machine
    #[command(mut_group(sampling::TARGET, |group| group.required(true)))]
    Record(record::Arguments),
    /// Watch the hottest functions and their callers, live
    #[command(mut_group(sampling::TARGET, |group| group.required(true)))]
    Top(top::Arguments),
    /// Show where every thread of a process is now, or was when a signal killed it
    Dump(dump::Arguments),
    /// Show a profile's hottest functions and lines, or convert it to another format
    Report(report::Arguments),
    /// Compare two profiles, and show which functions grew
    Diff(diff::Arguments),
    /// Profile the machine, or some of it, for as long as it runs, into a store
    Agent(Box<agent::Arguments>),
    /// Get a profile from the agent's store, by time and label
    Query(query::Arguments),
    /// Show the agent's store, or one profile, in a browser
    Serve(serve::Arguments),
    /// Name the frames of a profile that was recorded with --no-symbols, or of a printed trace
    Symbolize(symbolize::Arguments),
    /// Write a file's unwind table, functions and lines into the file itself
    Embed(embed::Arguments),
    /// Show the unwind table that an ELF file compiles to
    Inspect(inspect::Arguments),
    /// Try what this machine allows, and give the remedy for each lack
    Doctor(doctor::Arguments),
    /// Write the man pages and shell completions into a folder
    Manuals(manuals::Arguments),
}

impl CommandLine {
    /// Gives the status to exit with.
    pub(crate) fn run(self) -> Result<ExitCode> {
        match self.command {
            // These choose their own status.
            Command::Record(arguments) => return record::run(&arguments),
            Command::Top(arguments) => return top::run(&arguments),
            Command::Dump(arguments) => return dump::run(&arguments),
            Command::Agent(arguments) => return agent::run(&arguments),
            Command::Diff(arguments) => return Ok(diff::run(&arguments)),
            Command::Doctor(arguments) => return doctor::run(&arguments),

            Command::Report(arguments) => report::run(&arguments)?,
            Command::Query(arguments) => query::run(&arguments)?,
            Command::Serve(arguments) => serve::run(&arguments)?,
            Command::Symbolize(arguments) => symbolize::run(&arguments)?,
            Command::Embed(arguments) => embed::run(&arguments)?,
            Command::Inspect(arguments) => inspect::run(&arguments)?,
            Command::Manuals(arguments) => manuals::run(&arguments, &Self::command())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
