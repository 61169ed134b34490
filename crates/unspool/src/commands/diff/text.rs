//! A comparison as text.

use unspool_profile::{Change, Comparison, Function, Normalization, Profile, counted};

use crate::output::report::totals;
use crate::output::table::{self, Table};

/// The lines of the whole report, with at most `limit` growths and as many falls. 0 gives all, even
/// those within noise.
pub(crate) fn report(
    before: &Profile,
    after: &Profile,
    comparison: &Comparison,
    basis: &str,
    limit: usize,
) -> Vec<String> {
    let side = |name, profile: &Profile| format!("{name}  {}: {}", profile.title, totals(profile));
    let earlier = comparison.profile.amount(comparison.earlier_total);
    let mut lines = vec![
        side("before", before),
        side("after ", after),
        format!("changes are shares of {earlier}: the earlier total, {basis}"),
    ];
    if comparison.normalization != Normalization::Total {
        lines.push(total(comparison));
    }
    lines.push(String::new());

    let changed = comparison
        .changes
        .iter()
        .filter(|change| change.growth() != 0.0);
    let (shown, hidden): (Vec<_>, Vec<_>) =
        changed.partition(|change| change.is_beyond_noise || limit == 0);
    let limit = if limit == 0 { usize::MAX } else { limit };
    let grown = shown
        .iter()
        .take_while(|change| change.growth() > 0.0)
        .take(limit);
    let fallen = shown
        .iter()
        .rev()
        .take_while(|change| change.growth() < 0.0)
        .take(limit);
    lines.extend(function_table(
        comparison,
        &Vec::from_iter(grown.chain(fallen).copied()),
    ));

    if shown.is_empty() && hidden.is_empty() {
        lines.push("no function's own cost changed".into());
    } else if shown.is_empty() {
        lines.push(
            "no function's own cost changed by more than noise; -n 0 shows the differences".into(),
        );
    } else if !hidden.is_empty() {
        lines.push(format!(
            "  and {} within noise; see -n 0",
            counted(hidden.len() as u64, "function")
        ));
    }
    lines
}

/// How the earlier side was scaled, and why. `asked` is what `--normalize` gave.
pub(crate) fn basis(
    before: &Profile,
    after: &Profile,
    comparison: &Comparison,
    asked: Option<Normalization>,
) -> &'static str {
    match (comparison.normalization, asked) {
        (Normalization::Duration, _) => {
            "scaled to the later duration (for runs of the same work, use --normalize none)"
        }
        (Normalization::Total, Some(Normalization::Total)) => "scaled to the later total",
        (Normalization::Total, _) => {
            "scaled to the later total, as a profile has no duration or no sampling rate"
        }
        (Normalization::None, _) if after.measure().is_level() => "as recorded",
        (Normalization::None, None) if !(before.ended_by_itself() && after.ended_by_itself()) => {
            "as recorded, since a profile has no duration (for recordings of different lengths, \
             use --normalize total)"
        }
        (Normalization::None, _) => "as recorded",
    }
}

/// `total   +38.9% (+77.0 ms), beyond the noise of ±9.1%`
fn total(comparison: &Comparison) -> String {
    let growth = comparison.percent(comparison.growth);
    let noise = comparison.percent(comparison.noise);
    let verdict = if growth.abs() > noise {
        "beyond"
    } else {
        "within"
    };
    format!(
        "total   {growth:+.1}% ({}), {verdict} the noise of ±{noise:.1}%",
        signed(comparison, comparison.growth)
    )
}

fn signed(comparison: &Comparison, growth: f64) -> String {
    format!(
        "{}{}",
        if growth < 0.0 { '-' } else { '+' },
        comparison.profile.amount(growth.abs())
    )
}

fn function_table(comparison: &Comparison, changes: &[&Change]) -> Vec<String> {
    const NUMBER_COLUMNS: usize = 6;
    const NAME_COLUMN: usize = NUMBER_COLUMNS;
    let heading = [
        "change",
        "",
        "before",
        "after",
        "relative",
        "with callees",
        "function",
        "hottest line",
        "",
    ];
    let mut table = Table::new(heading, NUMBER_COLUMNS);
    let mut names = Vec::new();
    for &change in changes {
        table.push(row(comparison, change));
        names.push(Function::from(change));
    }
    table.fill_with_names(NAME_COLUMN, &names, table::width_of(std::io::stdout()));
    table.lines()
}

/// All but the function's name.
fn row(comparison: &Comparison, change: &Change) -> [String; 9] {
    let profile = &comparison.profile;
    let percent = |count| format!("{:+.1}%", comparison.percent(count));
    let relative = match (change.before, change.after) {
        (0.0, _) => "new".into(),
        (_, 0.0) => "gone".into(),
        (before, _) => format!("{:+.0}%", 100.0 * change.growth() / before),
    };
    [
        percent(change.growth()),
        signed(comparison, change.growth()),
        profile.amount(change.before),
        profile.amount(change.after),
        relative,
        percent(change.total_growth),
        String::new(),
        table::place(change.line.as_ref()),
        if change.is_beyond_noise {
            String::new()
        } else {
            "within noise".into()
        },
    ]
}
