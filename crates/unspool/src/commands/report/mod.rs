//! `unspool report`: prints a profile's hottest functions and lines, its call tree or one function, or
//! converts it.

mod annotate;
mod calls;
mod instructions;
mod json;
mod targets;

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use unspool_profile::Profile;

use crate::flags::{filter, input};
use crate::output::files::Outputs;
use crate::output::{heap, privacy, report, table, terminal};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("view").args(["outputs", "tree", "callers", "annotate"])))]
pub(crate) struct Arguments {
    /// pprof, folded text, perf.data, the text of `perf script`, or the JSON of V8, speedscope or
    /// our own; gzipped or not; - is standard input. Several are added up
    #[arg(value_name = "PROFILE", required = true)]
    profiles: Vec<PathBuf>,
    /// Convert, and print no report; the extension picks the format: .pb.gz, .folded, .html, .svg,
    /// .json or .json.gz; `-` prints folded text [repeatable]
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// Show the call tree, down to 1% of the whole, or with -n 0 all of it
    #[arg(long)]
    tree: bool,
    /// Show who calls this function, and whom it calls. A part of its name is enough
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show this function's source lines and instructions, with their samples
    #[arg(long, value_name = "FUNCTION")]
    annotate: Option<String>,
    /// Print the same as JSON
    #[arg(long, conflicts_with = "outputs")]
    json: bool,
    #[command(flatten)]
    privacy: privacy::Arguments,
    #[command(flatten)]
    text: report::Options,
    #[command(flatten)]
    input: input::Arguments,
    #[command(flatten)]
    filter: filter::Arguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let outputs = Outputs::check(&arguments.outputs, arguments.privacy)?;
    let profile = arguments.input.read_all(&arguments.profiles)?;
    if profile.awaits_names() {
        terminal::note(
            "this profile was recorded with --no-symbols; `unspool symbolize` names its frames",
        );
    }
    arguments.filter.check(&[&profile])?;
    let mut profile = arguments.filter.apply(profile, "the profile");
    if !arguments.outputs.is_empty() {
        if arguments.input.sample_type.is_none() {
            outputs.note_other_measures(&profile);
        }
        return outputs.write(&mut profile);
    }
    let limit = arguments.text.limit();
    if arguments.tree {
        let tree = calls::tree(&profile, limit);
        arguments.print(
            &profile,
            || calls::tree_lines(&profile, &tree),
            || json::tree(&tree),
        )
    } else if let Some(name) = &arguments.callers {
        let found = calls::Neighbours::of(&profile, name, limit)?;
        arguments.print(
            &profile,
            || found.lines(&profile),
            || json::neighbours(&found),
        )
    } else if let Some(name) = &arguments.annotate {
        let found = annotate::Annotation::of(&profile, name, limit)?;
        arguments.print(
            &profile,
            || found.lines(&profile),
            || json::annotation(&found),
        )
    } else if arguments.json {
        json::print(&profile, json::hottest(&profile, &arguments.text))
    } else if arguments.input.sample_type.is_none()
        && let Some(lines) = heap::report(&mut profile, &arguments.text)
    {
        table::print(&lines)
    } else {
        table::print(&report::report(&mut profile, &arguments.text))
    }
}

impl Arguments {
    fn print(
        &self,
        profile: &Profile,
        lines: impl FnOnce() -> Vec<String>,
        members: impl FnOnce() -> serde_json::Value,
    ) -> Result<()> {
        if self.json {
            return json::print(profile, members());
        }
        table::print(&report::joined(vec![report::heading(profile), lines()]))
    }
}
