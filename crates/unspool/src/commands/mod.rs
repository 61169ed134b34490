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
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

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
    /// Exits if the arguments are wrong, or ask for help.
    pub(crate) fn read() -> Self {
        let matches = manuals::with_long_help(Self::command()).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    /// The arguments of each run of unspool among the examples under `--help`.
    fn examples(command: &clap::Command) -> Vec<Vec<String>> {
        let help = command.get_after_long_help().map(ToString::to_string);
        let mut runs = Vec::new();
        for line in help.unwrap_or_default().lines() {
            if !line.starts_with("      ") {
                continue;
            }
            for words in shlex::split(line).expect(line).split(|word| word == "|") {
                if let Some(start) = words.iter().position(|word| word == "unspool") {
                    runs.push(words[start..].to_vec());
                }
            }
        }
        runs
    }

    #[test]
    fn every_command_has_examples_of_itself_and_the_parser_accepts_them_all() {
        let whole = manuals::with_long_help(CommandLine::command());
        assert!(!examples(&whole).is_empty());
        for command in whole.get_subcommands() {
            let name = command.get_name();
            assert!(examples(command).iter().any(|run| run[1] == name), "{name}");
        }
        for run in whole.get_subcommands().chain([&whole]).flat_map(examples) {
            if let Err(error) = CommandLine::try_parse_from(&run) {
                panic!("{}\n{error}", run.join(" "));
            }
        }
    }
}
