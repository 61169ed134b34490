//! A comparison as text.

use unspool_profile::{Change, Comparison, Normalization, Profile};

use crate::report::text::totals;
use crate::table::{self, lay_out};

/// The lines of the whole report, with at most `limit` growths and as many falls, or all for 0.
pub(crate) fn report(
    before: &Profile,
    after: &Profile,
    comparison: &Comparison,
    wanted: Normalization,
    limit: usize,
) -> Vec<String> {
    let side = |name, profile: &Profile| format!("{name}  {}: {}", profile.title, totals(profile));
    let mut lines = vec![side("before", before), side("after ", after), scaling(comparison, wanted), String::new()];

    let limit = if limit == 0 { usize::MAX } else { limit };
    let grown = comparison.changes.iter().take_while(|change| change.growth() > 0.0).take(limit);
    let fallen = comparison.changes.iter().rev().take_while(|change| change.growth() < 0.0).take(limit);
    let heading = ["change", "", "before", "after", "relative", "with callees", "function", "hottest line"];
    let table = lay_out(heading, 6, grown.chain(fallen).map(|change| row(comparison, change)));
    lines.extend(if table.is_empty() { vec!["no function's own cost changed".into()] } else { table });
    lines
}

fn scaling(comparison: &Comparison, wanted: Normalization) -> String {
    let total = comparison.profile.amount(comparison.earlier_total);
    let how = match comparison.normalization {
        Normalization::Duration => "scaled to the later duration (for runs of the same work, use --normalize none)",
        Normalization::Total if wanted == Normalization::Total => "scaled to the later total",
        Normalization::Total => "scaled to the later total, as a profile has no duration or no sampling rate",
        Normalization::None => "as recorded",
    };
    format!("changes are shares of {total}: the earlier total, {how}")
}

fn row(comparison: &Comparison, change: &Change) -> [String; 8] {
    let (profile, growth) = (&comparison.profile, change.growth());
    let percent = |count| format!("{:+.1}%", comparison.percent(count));
    let relative = match (change.before, change.after) {
        (0.0, _) => "new".into(),
        (_, 0.0) => "gone".into(),
        (before, _) => format!("{:+.0}%", 100.0 * growth / before),
    };
    [
        percent(growth),
        format!("{}{}", if growth > 0.0 { '+' } else { '-' }, profile.amount(growth.abs())),
        profile.amount(change.before),
        profile.amount(change.after),
        relative,
        percent(change.total_growth),
        table::function(&change.name, change.kernel, usize::MAX),
        table::place(change.line.as_ref()),
    ]
}
