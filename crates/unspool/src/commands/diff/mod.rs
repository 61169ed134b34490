//! `unspool diff`: compares two profiles, and can fail if the later one is too much costlier.

mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use unspool_profile::{Change, Comparison, Format, Function, Normalization, Profile};

use crate::flags::{filter, input};
use crate::output::files::Outputs;
use crate::output::table;
use crate::output::{privacy, terminal};

/// As with diff(1), 1 is a difference and 2 is trouble.
const OVER_THRESHOLD: u8 = 1;
const TROUBLE: u8 = 2;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The earlier profile, in any format that `report` reads; - is standard input
    before: PathBuf,
    /// The later profile
    after: PathBuf,
    /// Also write a differential flame graph, .html or .svg, or .folded with two counts
    /// [repeatable]
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// What to make equal before comparing; sampling rates always are [default: none for two
    /// commands that ran to their end and for profiles with no duration, else duration]
    #[arg(long, alias = "normalise", value_enum, value_name = "BY")]
    normalize: Option<Normalize>,
    /// Exit with 1 if the total, or a function's own cost, grew beyond noise and by more than this
    /// share of the earlier total; errors exit with 2
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    threshold: Option<f64>,
    /// How many functions to show of those that grew, and of those that fell; 0 shows all, even
    /// those within noise
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10)]
    limit: usize,
    #[command(flatten)]
    privacy: privacy::Arguments,
    #[command(flatten)]
    input: input::Arguments,
    #[command(flatten)]
    filter: filter::Arguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Normalize {
    /// Compare costs per second: for a service under steady load
    Duration,
    /// Compare shares of the total
    Total,
    /// Compare costs as they are: for two runs of the same work
    None,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage such as 5 or 0.5")
}

pub(super) fn run(arguments: &Arguments) -> ExitCode {
    compare(arguments).unwrap_or_else(|error| {
        terminal::note(format_args!("{error:#}"));
        ExitCode::from(TROUBLE)
    })
}

fn compare(arguments: &Arguments) -> Result<ExitCode> {
    for path in &arguments.outputs {
        let is_fit = Format::from_path(path).is_ok_and(Format::can_compare);
        ensure!(
            is_fit,
            "cannot write a comparison to {}; use .html, .svg or .folded",
            path.display()
        );
    }
    let outputs = Outputs::check(&arguments.outputs, arguments.privacy)?;
    ensure!(
        !(input::is_standard(&arguments.before) && input::is_standard(&arguments.after)),
        "only one of the profiles can be standard input"
    );
    let before = arguments.input.read(&arguments.before)?;
    let after = arguments.input.read_like(&arguments.after, &before)?;
    let first = input::name(&arguments.before);
    let second = input::name(&arguments.after);
    note_other_measures(&before, &after);
    arguments.filter.check(&[&before, &after])?;
    let before = arguments.filter.apply(before, &first);
    let after = arguments.filter.apply(after, &second);
    for (name, profile) in [(&first, &before), (&second, &after)] {
        ensure!(
            !(arguments.filter.narrows() && profile.samples.is_empty()),
            "there is nothing to compare, since the filters keep nothing of {name}"
        );
    }
    let wanted = match arguments.normalize {
        Some(Normalize::Duration) => Normalization::Duration,
        Some(Normalize::Total) => Normalization::Total,
        Some(Normalize::None) => Normalization::None,
        None => Normalization::suited_to(&before, &after),
    };
    let mut comparison = Comparison::new(&before, &after, wanted)
        .with_context(|| format!("cannot compare {first} with {second}"))?;
    for (name, profile) in [(first, &before), (second, &after)] {
        if profile.awaits_names() {
            terminal::note(format_args!(
                "{name} was recorded with --no-symbols; `unspool symbolize` names its frames"
            ));
        }
    }

    let asked = arguments.normalize.and(Some(wanted));
    let basis = text::basis(&before, &after, &comparison, asked);
    table::print(&text::report(
        &before,
        &after,
        &comparison,
        basis,
        arguments.limit,
    ))?;
    if !arguments.outputs.is_empty() {
        outputs.write(&mut comparison.profile)?;
    }
    let Some(threshold) = arguments.threshold else {
        return Ok(ExitCode::SUCCESS);
    };
    if apply_threshold(&comparison, threshold) == Verdict::Over {
        return Ok(ExitCode::from(OVER_THRESHOLD));
    }
    check_that_passing_means_something(&before, &after, &comparison, arguments)?;
    Ok(ExitCode::SUCCESS)
}

/// A change in one of those would otherwise pass for no change at all.
fn note_other_measures(before: &Profile, after: &Profile) {
    let compared = before.measure();
    let mut others = Vec::new();
    for measure in &before.measures {
        if measure != compared && after.measures.contains(measure) {
            others.push(measure.name.as_str());
        }
    }
    if !others.is_empty() {
        terminal::note(format_args!(
            "this compares {}; --sample-type can also be {}",
            compared.name,
            others.join(", ")
        ));
    }
}

fn check_that_passing_means_something(
    before: &Profile,
    after: &Profile,
    comparison: &Comparison,
    arguments: &Arguments,
) -> Result<()> {
    // Some programs have a status other than 0 on every run.
    if before.failure != after.failure {
        let (side, failure) = match &after.failure {
            Some(failure) => ("later", failure.as_str()),
            None => ("earlier", before.failure.as_deref().unwrap_or_default()),
        };
        bail!("cannot apply --threshold to runs that ended differently: in the {side}, {failure}");
    }
    ensure!(
        arguments.normalize.is_some() || comparison.normalization != Normalization::Total,
        "cannot apply --threshold to the total, since only one profile has a sampling rate; give \
         --normalize none if both were sampled alike, or --normalize total to compare shares"
    );
    Ok(())
}

#[derive(PartialEq, Eq)]
enum Verdict {
    Within,
    Over,
}

/// Says what grew by more than `threshold`. If nothing did, it says when noise could have hidden
/// something.
fn apply_threshold(comparison: &Comparison, threshold: f64) -> Verdict {
    const NAMED: usize = 10;
    let functions = comparison.functions_over(threshold);
    for change in functions.iter().take(NAMED) {
        let name = Function::from(*change);
        let growth = comparison.percent(change.growth());
        terminal::note(format_args!(
            "{name} grew by {growth:.2}% of the earlier total, over the threshold of {threshold}%"
        ));
    }
    if functions.len() > NAMED {
        terminal::note(format_args!(
            "and {} more are over it",
            functions.len() - NAMED
        ));
    }

    let unmatched = comparison.unmatched_code();
    if let Some(Change { name, .. }) = unmatched {
        terminal::note(format_args!(
            "{name} has no symbols and is in only one of the profiles, so what is new counts only \
             towards the total"
        ));
    }

    let growth = comparison.percent(comparison.growth);
    if comparison.is_total_over(threshold) {
        terminal::note(format_args!(
            "the total grew by {growth:.2}%, over the threshold of {threshold}%"
        ));
        return Verdict::Over;
    }
    if !functions.is_empty() {
        return Verdict::Over;
    }
    let is_larger = |change: &Change| {
        !change.is_beyond_noise && comparison.percent(change.growth()) > threshold
    };
    let is_any_larger = comparison.changes.iter().any(is_larger);
    if is_any_larger || growth > threshold {
        terminal::note(format_args!(
            "what grew by more than {threshold}% is within noise; longer recordings would tell \
             whether it is real"
        ));
    }
    Verdict::Within
}
