//! `unspool report`: prints a profile's hottest functions and lines, or converts it.

use std::path::PathBuf;

use anyhow::Result;

use crate::flags::input;
use crate::output::files::Outputs;
use crate::output::{heap, privacy, report, table, terminal};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// pprof or folded text, gzipped or not, from unspool or another tool; - is standard input
    profile: PathBuf,
    /// Convert, and print no report; the extension picks the format: .pb.gz, .folded, .html, .svg,
    /// .json or .json.gz; `-` prints folded text [repeatable]
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    #[command(flatten)]
    privacy: privacy::Arguments,
    #[command(flatten)]
    text: report::Options,
    #[command(flatten)]
    input: input::Arguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let outputs = Outputs::check(&arguments.outputs, arguments.privacy)?;
    let mut profile = arguments.input.read(&arguments.profile)?;
    if profile.awaits_names() {
        terminal::note(
            "this profile was recorded with --no-symbols; `unspool symbolize` names its frames",
        );
    }
    if !arguments.outputs.is_empty() {
        return outputs.write(&mut profile);
    }
    if arguments.input.sample_type.is_none()
        && let Some(lines) = heap::report(&mut profile, &arguments.text)
    {
        return table::print(&lines);
    }
    table::print(&report::report(&mut profile, &arguments.text))
}
