//! `unspool report`

pub(crate) mod text;

use std::path::PathBuf;

use anyhow::Result;

use crate::output::Outputs;
use crate::{input, privacy, table, terminal};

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
    text: text::Options,
    #[command(flatten)]
    input: input::Arguments,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let outputs = Outputs::check(&arguments.outputs)?.with_privacy(arguments.privacy);
    let mut profile = arguments.input.read(&arguments.profile)?;
    if profile.awaits_names() {
        terminal::note(
            "this profile was recorded with --no-symbols; `unspool symbolize` names its frames",
        );
    }
    if arguments.outputs.is_empty() {
        table::print(&text::report(&mut profile, &arguments.text))
    } else {
        outputs.write(&mut profile)
    }
}
