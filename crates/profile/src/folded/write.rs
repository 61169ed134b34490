//! From the model to folded text. A comparison's lines have two counts, the earlier one first.
//!
//! Every line spells out its names, so the text can be far larger than the profile. It is never
//! held in memory.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};

use super::line::ONE;
use super::{INLINED_SUFFIX, JIT_SUFFIX, KERNEL_SUFFIX, prose};
use crate::amount::decimal;
use crate::display::{Label, Path, Paths};
use crate::{Error, FrameKind, Profile};

const TEXT_LIMIT: usize = 2 << 30;

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Paths { labels, mut paths } = Paths::new(profile);
    let fields = number_by_text(&labels, &mut paths);
    paths.sort_unstable_by(|a, b| a.steps.cmp(&b.steps));
    paths.dedup_by(|path, kept| {
        let is_equal = path.steps == kept.steps;
        if is_equal {
            kept.count += path.count;
            kept.cost += path.cost;
        }
        is_equal
    });
    let size: usize = paths
        .iter()
        .flat_map(|path| &path.steps)
        .map(|&step| fields[step as usize].len() + 1)
        .sum();
    if size > TEXT_LIMIT {
        return Err(io::Error::other(Error::TooLarge {
            what: "its folded text",
            limit: TEXT_LIMIT,
        }));
    }

    // Readers that check the order compare whole lines, and a count can sort after a longer name's
    // next word.
    let mut lines = lines(profile, &paths, &fields);
    lines.sort_unstable_by(|a, b| a.compare(b, &fields));
    for line in &lines {
        for piece in line.pieces(0, &fields) {
            out.write_all(piece.as_bytes())?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Makes each step an index into the fields that it returns. Distinct labels can have equal text:
/// `a;b` and `a:b`.
fn number_by_text(labels: &[Label], paths: &mut [Path]) -> Vec<String> {
    let mut fields = Vec::new();
    let mut numbers = FxHashMap::default();
    let mut number = |text: String| {
        *numbers.entry(text).or_insert_with_key(|text| {
            fields.push(text.clone());
            fields.len() as u32 - 1
        })
    };
    let inner: Vec<_> = labels.iter().map(|label| number(field(label))).collect();
    let last: Vec<_> = labels
        .iter()
        .map(|label| number(last_field(&field(label)).into()))
        .collect();
    for path in paths {
        let Some((leaf, callers)) = path.steps.split_last_mut() else {
            continue;
        };
        *leaf = last[*leaf as usize];
        for step in callers {
            *step = inner[*step as usize];
        }
    }
    fields
}

struct Line<'a> {
    steps: &'a [u32],
    /// All that follows the last field.
    end: String,
}

fn lines<'a>(profile: &Profile, paths: &'a [Path], fields: &[String]) -> Vec<Line<'a>> {
    let parts = profile.measure().parts();
    let in_billionths = |count: u64| u128::from(count) * (ONE / u128::from(parts));
    let sum = in_billionths(profile.total());
    let roots: FxHashSet<_> = paths
        .iter()
        .filter(|path| path.steps.len() > 1)
        .map(|path| path.steps[0])
        .collect();
    let count_text = |count: u64| {
        let text = decimal(count, parts);
        // `1.234` could be read as 1234.
        if text
            .split_once('.')
            .is_some_and(|(_, fraction)| fraction.len() == 3)
        {
            text + "0"
        } else {
            text
        }
    };
    let mut lines = Vec::with_capacity(paths.len());
    for path in paths {
        let mut end = String::new();
        if let [only] = path.steps[..]
            && !roots.contains(&only)
            && prose::could_be_misread(&fields[only as usize], in_billionths(path.count), sum)
        {
            end.push(';');
        }
        if profile.baseline.is_some() {
            end += &format!(" {}", count_text(path.cost.before.round() as u64));
        }
        end += &format!(" {}", count_text(path.count));
        lines.push(Line {
            steps: &path.steps,
            end,
        });
    }
    lines
}

impl Line<'_> {
    /// Its text after the first `skipped` fields.
    fn pieces<'s>(&'s self, skipped: usize, fields: &'s [String]) -> impl Iterator<Item = &'s str> {
        let steps = self.steps.iter().enumerate().skip(skipped);
        let pieces = steps
            .flat_map(|(index, &step)| [if index == 0 { "" } else { ";" }, &fields[step as usize]]);
        pieces.chain([self.end.as_str()])
    }

    fn compare(&self, other: &Self, fields: &[String]) -> Ordering {
        let shared = self
            .steps
            .iter()
            .zip(other.steps)
            .take_while(|(a, b)| a == b)
            .count();
        self.pieces(shared, fields)
            .flat_map(str::bytes)
            .cmp(other.pieces(shared, fields).flat_map(str::bytes))
    }
}

/// A label as a field of a line. The format has no escape for its separator.
pub(crate) fn field(label: &Label) -> String {
    let name = label.name.replace(';', ":");
    match label.kind {
        Some(FrameKind::Kernel) => name + KERNEL_SUFFIX,
        Some(FrameKind::Inlined) => name + INLINED_SUFFIX,
        Some(FrameKind::Jit) => name + JIT_SUFFIX,
        // A line that starts with `# ` is a comment to some readers.
        None if name.starts_with("# ") => name.replacen(' ', "_", 1),
        // The space would be the one before the count, in a stack without frames.
        None if name == "#" => name + "_",
        Some(FrameKind::Native | FrameKind::Interpreted | FrameKind::Truncated) | None => name,
    }
}

/// A field as the last of its line. `worker 2 17` would be read as the stack `worker`, with two
/// counts.
pub(crate) fn last_field(field: &str) -> Cow<'_, str> {
    let before_number =
        field.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    match before_number.strip_suffix(' ') {
        Some(name) => format!("{name}_{}", &field[before_number.len()..]).into(),
        None => field.into(),
    }
}
