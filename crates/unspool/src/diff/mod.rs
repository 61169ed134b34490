//! `unspool diff`

pub(crate) mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use unspool_profile::{Comparison, Format, Normalization};

use crate::output::Outputs;
use crate::{input, table, terminal};

/// As with diff(1), 1 is a difference and 2 is trouble.
const OVER_THRESHOLD: u8 = 1;
const TROUBLE: u8 = 2;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The earlier profile: pprof or folded text; - is standard input
    before: PathBuf,
    /// The later profile
    after: PathBuf,
    /// Also write a differential flame graph, .html or .svg, or .folded with two counts [repeatable]
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    /// What to make equal before comparing; sampling rates always are
    #[arg(long, alias = "normalise", value_enum, value_name = "BY", default_value_t = Normalize::Duration)]
    normalize: Normalize,
    /// Exit with 1 if a function's own cost grew by more than this share of the earlier total; errors exit with 2
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    threshold: Option<f64>,
    /// How many functions to show of those that grew, and of those that fell; 0 shows all
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10)]
    limit: usize,
    #[command(flatten)]
    input: input::Arguments,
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
    number.filter(|number| number.is_finite() && *number >= 0.0).ok_or("give a percentage such as 5 or 0.5")
}

pub(crate) fn run(arguments: &Arguments) -> ExitCode {
    compare(arguments).unwrap_or_else(|error| {
        terminal::note(format_args!("{error:#}"));
        ExitCode::from(TROUBLE)
    })
}

fn compare(arguments: &Arguments) -> Result<ExitCode> {
    for path in &arguments.outputs {
        let is_fit = Format::from_path(path).is_ok_and(Format::can_compare);
        ensure!(is_fit, "cannot write a comparison to {}; use .html, .svg or .folded", path.display());
    }
    let outputs = Outputs::check(&arguments.outputs)?;
    let paths = [&*arguments.before, &*arguments.after];
    ensure!(!paths.into_iter().all(input::is_standard), "only one of the profiles can be standard input");
    let (before, after) = (arguments.input.read(paths[0])?, arguments.input.read(paths[1])?);
    let wanted = match arguments.normalize {
        Normalize::Duration => Normalization::Duration,
        Normalize::Total => Normalization::Total,
        Normalize::None => Normalization::None,
    };
    let [first, second] = paths.map(input::name);
    let mut comparison =
        Comparison::new(&before, &after, wanted).with_context(|| format!("cannot compare {first} with {second}"))?;
    for (name, _) in [(first, &before), (second, &after)].iter().filter(|(_, profile)| profile.awaits_names()) {
        terminal::note(format_args!("{name} was recorded with --no-symbols; `unspool symbolize` names its frames"));
    }

    table::print(&text::report(&before, &after, &comparison, wanted, arguments.limit))?;
    if !arguments.outputs.is_empty() {
        outputs.write(&mut comparison.profile)?;
    }
    let is_over = arguments.threshold.is_some_and(|threshold| name_those_over(&comparison, threshold));
    Ok(if is_over { ExitCode::from(OVER_THRESHOLD) } else { ExitCode::SUCCESS })
}

/// Whether there are any.
fn name_those_over(comparison: &Comparison, threshold: f64) -> bool {
    const NAMED: usize = 10;
    let growths = comparison.changes.iter().map(|change| (change, comparison.percent(change.growth())));
    let over: Vec<_> = growths.take_while(|&(_, growth)| growth > threshold).collect();
    for (change, growth) in over.iter().take(NAMED) {
        let name = table::function(&change.name, change.kernel, usize::MAX);
        terminal::note(format_args!(
            "{name} grew by {growth:.2}% of the earlier total, over the threshold of {threshold}%"
        ));
    }
    if over.len() > NAMED {
        terminal::note(format_args!("and {} more are over it", over.len() - NAMED));
    }
    !over.is_empty()
}
