//! `unspool symbolize`

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use unspool_profile::{Format, Profile};
use unspool_symbols::Origin;

use crate::output::Outputs;
use crate::{naming, privacy, terminal};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A pprof file from `unspool record`
    profile: PathBuf,
    /// Where to write; the extension picks the format: .pb.gz, .folded, .html, .svg, .json or
    /// .json.gz [repeatable]
    #[arg(short, long = "output", value_name = "FILE", required = true)]
    outputs: Vec<PathBuf>,
    #[command(flatten)]
    naming: naming::Arguments,
    #[command(flatten)]
    privacy: privacy::Arguments,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let outputs = Outputs::check(&arguments.outputs)?.with_privacy(arguments.privacy);
    arguments.naming.check()?;
    let is_other =
        Format::from_path(&arguments.profile).is_ok_and(|format| format != Format::Pprof);
    ensure!(
        !is_other,
        "cannot read {}: only a .pb.gz profile has the addresses to name",
        arguments.profile.display()
    );
    let read = || anyhow::Ok(Profile::read_pprof(File::open(&arguments.profile)?)?);
    let mut profile =
        read().with_context(|| format!("cannot read {}", arguments.profile.display()))?;
    let is_foreign = profile.title.is_empty()
        && profile
            .mappings
            .iter()
            .all(|mapping| mapping.code_hash.is_none());
    arguments.naming.name(&mut profile, |_| Origin::Search);
    let named = profile
        .frames
        .iter()
        .filter(|frame| !frame.lines.is_empty())
        .count();
    let [named, all] = [named, profile.frames.len()].map(terminal::grouped);
    terminal::note(format_args!("{named} of {all} addresses have a name"));
    if is_foreign && profile.frames.iter().any(|frame| frame.lines.is_empty()) {
        terminal::note(
            "this profile is not from `unspool record`: other tools give the addresses that code ran at, not those \
             in its file; name them with `go tool pprof -proto`",
        );
    }
    outputs.write(&mut profile)
}
