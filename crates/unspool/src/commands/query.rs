//! `unspool query`: gets a profile from the agent's store, by time and label.

use std::mem::ManuallyDrop;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use unspool_agent::query_profile;
use unspool_profile::{Measure, Profile, grouped};
use unspool_store::{Matcher, Query, Reader, Share, format_time, parse_range};

use crate::flags::naming;
use crate::output::files::Outputs;
use crate::output::table::{self, Table};
use crate::output::{privacy, report, terminal};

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
    /// What to show: samples of CPU time, or after `agent --heap` one of inuse_space, inuse_objects,
    /// alloc_space and alloc_objects. What is in use is as of the range's end
    #[arg(long, value_name = "NAME", default_value = "samples")]
    sample_type: String,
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
    text: report::Options,
    #[command(flatten)]
    naming: naming::Arguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let outputs = Outputs::check(&arguments.outputs, arguments.privacy)?;
    arguments.naming.check()?;
    let range = parse_range(arguments.since.as_deref(), arguments.until.as_deref())
        .map_err(|cause| anyhow!(cause))?;
    let folder = arguments.data.display();
    let store = Reader::open(&arguments.data)
        .with_context(|| format!("cannot read the store in {folder}"))?;
    let failure = || format!("cannot query {folder}");
    let query = Query {
        since: range.since,
        until: range.until,
        matchers: arguments.matchers.clone(),
        measure: Measure::named(&arguments.sample_type),
    };
    if arguments.labels {
        let lines = label_table(&store, &query, arguments.text.limit()).with_context(failure)?;
        return table::print(&lines);
    }

    let (profile, notes) =
        query_profile(&store, &query, &arguments.naming.options()).with_context(failure)?;
    terminal::notes(notes);
    if profile.samples.is_empty() {
        terminal::note(explain_emptiness(&store, &query, &profile).with_context(failure)?);
    }
    // We exit soon, and freeing a large profile would add a twentieth to the time.
    let mut profile = ManuallyDrop::new(profile);
    if arguments.outputs.is_empty() {
        table::print(&report::report(&mut profile, &arguments.text))
    } else {
        outputs.write(&mut profile)
    }
}

/// Each label, with at most `limit` of its values.
fn label_table(store: &Reader, query: &Query, limit: usize) -> Result<Vec<String>> {
    let measure = &query.measure;
    let heading = if measure.is_samples() {
        "CPU"
    } else {
        &measure.name
    };
    let mut table = Table::new([heading, "label"], 1);
    for (name, values) in store.labels(query)? {
        for Share { value, amount } in values.into_iter().take(limit) {
            let amount = match measure.unit.as_str() {
                _ if measure.is_samples() => format!("{amount:.2} s"),
                "bytes" => Profile::size(amount as u64),
                _ => grouped(amount as u64),
            };
            table.push([amount, format!("{name}={value}")]);
        }
    }
    Ok(table.lines())
}

fn explain_emptiness(store: &Reader, query: &Query, profile: &Profile) -> Result<String> {
    let Some(span) = store.span()? else {
        return Ok("the store has no profiles yet".into());
    };
    // A profile has a start if any interval lay in its range.
    let text = if profile.start.is_none() {
        format!(
            "nothing was recorded then; the store runs from {} to {}",
            format_time(span.start),
            format_time(span.end)
        )
    } else if query.matchers.is_empty() && !query.measure.is_samples() {
        format!("the targets had no {} then", query.measure.name)
    } else if query.matchers.is_empty() {
        "the targets used no CPU time then".into()
    } else {
        "no sample matches; --labels lists what there is, and * fits the rest of a value".into()
    };
    Ok(text)
}
