//! The command line.

mod agent;
mod allocator;
mod assemble;
mod destination;
mod diff;
mod doctor;
mod ending;
mod http;
mod input;
mod inspect;
mod invoker;
mod known_names;
mod manuals;
mod naming;
mod output;
mod privacy;
mod query;
mod record;
mod report;
mod sampling;
mod serve;
mod sources;
mod sudo;
mod symbolize;
mod table;
mod tally;
mod terminal;
mod top;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Records whole call stacks of programs built without frame pointers.
#[derive(Parser)]
#[command(version, propagate_version = true, max_term_width = 120)]
struct Arguments {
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
    /// Name the frames of a profile that was recorded with --no-symbols
    Symbolize(symbolize::Arguments),
    /// Show the unwind table that an ELF file compiles to
    Inspect(inspect::Arguments),
    /// Try what this machine allows, and give the remedy for each lack
    Doctor(doctor::Arguments),
    /// Write the man pages and shell completions into a folder
    Manuals(manuals::Arguments),
}

fn main() -> ExitCode {
    allocator::configure();
    if let Err(error) = unspool_sampler::confine_cap_sys_admin() {
        terminal::note(error);
        return ExitCode::FAILURE;
    }
    let outcome = match Arguments::parse().command {
        Command::Record(arguments) => record::run(&arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Report(arguments) => report::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Diff(arguments) => Ok(diff::run(&arguments)),
        Command::Agent(arguments) => agent::run(&arguments),
        Command::Query(arguments) => query::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Serve(arguments) => serve::run(&arguments).map(|never| match never {}),
        Command::Symbolize(arguments) => symbolize::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Inspect(arguments) => inspect::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Manuals(arguments) => {
            manuals::run(&arguments, &Arguments::command()).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        terminal::note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
