//! `unspool symbolize`: names the frames of a profile that was recorded without names.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unspool_profile::{Format, Profile, grouped};
use unspool_session::Source;
use unspool_symbols::Origin;

use crate::flags::naming;
use crate::output::files::Outputs;
use crate::output::{privacy, terminal};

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

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let outputs = Outputs::check(&arguments.outputs, arguments.privacy)?;
    arguments.naming.check()?;
    let path = &arguments.profile;
    let mut profile = read(path).with_context(|| format!("cannot read {}", path.display()))?;

    let mut namer = arguments.naming.namer_with_progress();
    let source = |_| Source::Other(&Origin::Search);
    let notes = namer.name_frames(&mut profile.frames, &profile.mappings, source);
    drop(namer);
    terminal::notes(notes);

    let all = profile.frames.len() as u64;
    let named = profile
        .frames
        .iter()
        .filter(|frame| !frame.lines.is_empty())
        .count() as u64;
    terminal::note(format_args!(
        "{} of {} addresses have a name",
        grouped(named),
        grouped(all)
    ));
    if named < all && is_from_another_tool(&profile) {
        terminal::note(
            "this profile is not from `unspool record`: other tools give the addresses that code \
             ran at, not those in its file; name them with `go tool pprof -proto`",
        );
    }
    outputs.write(&mut profile)
}

fn read(path: &Path) -> Result<Profile> {
    let is_other_format = Format::from_path(path).is_ok_and(|format| format != Format::Pprof);
    ensure!(
        !is_other_format,
        "only a .pb.gz profile has the addresses to name"
    );
    Ok(Profile::read_pprof(File::open(path)?)?)
}

fn is_from_another_tool(profile: &Profile) -> bool {
    profile.title.is_empty()
        && profile
            .mappings
            .iter()
            .all(|mapping| mapping.code_hash.is_none())
}
