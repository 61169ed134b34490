//! `unspool query`

use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use unspool_profile::{Frame, FrameId, Profile};
use unspool_store::{Matcher, Query, Reader, format_time, parse_range};
use unspool_symbols::{Options, Origin, name_frames};

use crate::output::Outputs;
use crate::{naming, privacy, report, table, terminal};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder that `unspool agent` writes to
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// From this time, such as 1h, 03:12, "yesterday 23:00" or RFC 3339 [default: the oldest that
    /// is kept]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// Only samples with this label, such as unit=nginx.service, executable='python*' or thread!=gc
    /// [repeatable]
    #[arg(long = "where", value_name = "LABEL=VALUE")]
    matchers: Vec<Matcher>,
    /// Write, and print no report; the extension picks the format: .pb.gz, .folded, .html, .svg,
    /// .json or .json.gz [repeatable]
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// List the labels and their busiest values instead
    #[arg(long, conflicts_with = "outputs")]
    labels: bool,
    #[command(flatten)]
    privacy: privacy::Arguments,
    #[command(flatten)]
    text: report::text::Options,
    #[command(flatten)]
    naming: naming::Arguments,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let outputs = Outputs::check(&arguments.outputs)?.with_privacy(arguments.privacy);
    arguments.naming.check()?;
    let [since, until] = parse_range(arguments.since.as_deref(), arguments.until.as_deref())
        .map_err(|cause| anyhow!(cause))?;
    let (query, store) = (
        Query {
            since,
            until,
            matchers: arguments.matchers.clone(),
        },
        open(&arguments.data)?,
    );
    let failure = || format!("cannot query {}", arguments.data.display());
    if arguments.labels {
        let limit = if arguments.text.limit == 0 {
            usize::MAX
        } else {
            arguments.text.limit
        };
        let rows = store
            .labels(&query)
            .with_context(failure)?
            .into_iter()
            .flat_map(|(name, values)| {
                values.into_iter().take(limit).map(move |(value, seconds)| {
                    [format!("{seconds:.2} s"), format!("{name}={value}")]
                })
            });
        return table::print(&table::lay_out(["CPU", "label"], 1, rows));
    }
    let (profile, notes) =
        profile(&store, &query, &arguments.naming.options()).with_context(failure)?;
    notes.into_iter().for_each(terminal::note);
    if profile.samples.is_empty() {
        terminal::note(match store.span().with_context(failure)? {
            None => "the store has no profiles yet".into(),
            Some(_) if profile.start.is_some() && query.matchers.is_empty() => {
                "the targets used no CPU time then".into()
            }
            Some(_) if profile.start.is_some() => {
                "no sample matches; --labels lists what there is, and * fits the rest of a value"
                    .into()
            }
            Some(span) => format!(
                "nothing was recorded then; the store runs from {} to {}",
                format_time(span.start),
                format_time(span.end)
            ),
        });
    }
    // Freeing a large one would take a twentieth of the time.
    let mut profile = ManuallyDrop::new(profile);
    if arguments.outputs.is_empty() {
        table::print(&report::text::report(&mut profile, &arguments.text))
    } else {
        outputs.write(&mut profile)
    }
}

pub(crate) fn open(folder: &Path) -> Result<Reader> {
    Reader::open(folder).with_context(|| format!("cannot read the store in {}", folder.display()))
}

/// The profile that `query` asks for, with a title, and with names for the frames that the agent
/// has not named yet. The notes say what was missing for that.
pub(crate) fn profile(
    store: &Reader,
    query: &Query,
    naming: &Options,
) -> unspool_store::Result<(Profile, Vec<String>)> {
    let (mut profile, mut unnamed) = store.profile(query)?;
    // The agent may have looked for these without the debug files that are offered now.
    if !naming.debug_folders.is_empty() {
        let is_nameless = |frame: &Frame| {
            frame.lines.is_empty()
                && profile.mappings[frame.mapping.0 as usize]
                    .code_hash
                    .is_some()
        };
        unnamed = (0..)
            .map(FrameId)
            .zip(&profile.frames)
            .filter(|(_, frame)| is_nameless(frame))
            .map(|(id, _)| id)
            .collect();
    }
    let frames = unnamed
        .iter()
        .map(|id| profile.frames[id.0 as usize].clone())
        .collect();
    let mut rest = Profile {
        frames,
        mappings: profile.mappings.clone(),
        ..Profile::default()
    };
    let notes = name_frames(&mut rest, naming, |_| Origin::Search, |_, _| {});
    unnamed
        .iter()
        .zip(rest.frames)
        .for_each(|(id, frame)| profile.frames[id.0 as usize] = frame);

    let last = store
        .span()?
        .map(|span| span.end)
        .filter(|&end| query.since < Some(end));
    let ends = [query.since.or(profile.start), query.until.or(last)];
    let range = ends
        .into_iter()
        .flatten()
        .map(format_time)
        .collect::<Vec<_>>()
        .join(" to ");
    profile.title = query
        .matchers
        .iter()
        .fold(range, |title, matcher| format!("{title}, {matcher}"));
    profile.title_is_safe = true;
    Ok((profile, notes))
}
