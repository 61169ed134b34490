//! `unspool symbolize`: names the frames of a profile that was recorded without names, or of a trace
//! that was printed without them.

mod trace;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unspool_profile::{Format, Profile, grouped};
use unspool_session::Source;
use unspool_symbols::Origin;

use crate::flags::{input, naming};
use crate::output::destination::Destination;
use crate::output::files::Outputs;
use crate::output::{privacy, table, terminal};
use trace::Log;

const MAX_INPUT_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A pprof file from `unspool record`, or a log with traces from the library; - for standard input
    profile: PathBuf,
    /// Where to write; the extension picks the format: .pb.gz, .folded, .html, .svg, .json or
    /// .json.gz. A log stays text, and goes to standard output by default [repeatable]
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    #[command(flatten)]
    naming: naming::Arguments,
    #[command(flatten)]
    privacy: privacy::Arguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    arguments.naming.check()?;
    let path = &arguments.profile;
    let cannot_read = || format!("cannot read {}", input::name(path));
    let bytes = read_bytes(path).with_context(cannot_read)?;
    let text = match encoding_rs::Encoding::for_bom(&bytes) {
        Some((encoding, _)) => &encoding.decode(&bytes).0.into_owned().into_bytes(),
        None => &bytes,
    };
    let is_gzip = bytes.starts_with(b"\x1f\x8b");
    let log = Log::parse(if is_gzip { b"" } else { text });
    let is_profile_wanted = arguments
        .outputs
        .iter()
        .any(|path| Format::from_path(path).is_ok());
    if log.counts().1 > 0 || !(text.contains(&0) || is_gzip || is_profile_wanted) {
        return name_log(log, arguments);
    }
    let profile = read(path, &bytes).with_context(cannot_read)?;
    ensure!(
        !arguments.outputs.is_empty(),
        "a profile needs somewhere to go; give -o FILE"
    );
    name_profile(profile, arguments)
}

fn name_log(mut log: Log<'_>, arguments: &Arguments) -> Result<()> {
    let mut destinations = Vec::new();
    for path in arguments
        .outputs
        .iter()
        .filter(|path| !input::is_standard(path))
    {
        ensure!(
            Format::from_path(path).is_err(),
            "cannot write {}: a log stays text, and is no profile; call it .txt",
            path.display()
        );
        destinations.push(Destination::check(path)?);
    }
    terminal::notes(log.name(&arguments.naming.options()));
    let (named, all) = log.counts();
    match all {
        0 => terminal::note("it has no frame like `#0 PATH+0x1234 (build id …)`"),
        _ => terminal::note(format_args!(
            "{} of {} frames have a name",
            grouped(named),
            grouped(all)
        )),
    }
    for destination in &destinations {
        destination.write(|out| log.write(&mut io::BufWriter::new(out)))?;
    }
    if destinations.len() < arguments.outputs.len().max(1) {
        table::print_with(|out| log.write(out))?;
    }
    Ok(())
}

fn name_profile(mut profile: Profile, arguments: &Arguments) -> Result<()> {
    let outputs = Outputs::check(&arguments.outputs, arguments.privacy)?;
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

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let reader: Box<dyn Read> = if input::is_standard(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    reader.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_INPUT_BYTES,
        "it is larger than the limit of 256 MiB"
    );
    Ok(bytes)
}

fn read(path: &Path, bytes: &[u8]) -> Result<Profile> {
    let is_other_format = Format::from_path(path).is_ok_and(|format| format != Format::Pprof);
    ensure!(
        !is_other_format,
        "only a .pb.gz profile has the addresses to name"
    );
    Ok(Profile::read_pprof(bytes)?)
}

fn is_from_another_tool(profile: &Profile) -> bool {
    profile.title.is_empty()
        && profile
            .mappings
            .iter()
            .all(|mapping| mapping.code_hash.is_none())
}
