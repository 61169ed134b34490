//! The folded lines that `inferno` draws.
//!
//! It keeps every frame of every line in memory, even those that are too narrow to draw. So we
//! leave those out first.

use rustc_hash::FxHashMap;

use crate::FrameKind;
use crate::compare::noise::Cost;
use crate::display::{Label, Path};
use crate::folded::last_field;

/// `inferno` draws no box with less than one part in this many of the total.
const NARROWEST: u64 = 10_000;
/// Past either of these, wider boxes are left out too. A single stack of any allowed depth stays
/// within both.
const MOST_BOXES: usize = 200_000;
const MOST_TEXT: usize = 256 << 20;

/// The start of a path, with all the samples that have nothing more to be drawn.
struct Line<'a> {
    steps: &'a [u32],
    count: u64,
    /// The path that ends exactly there.
    own: Option<&'a Path>,
}

/// `fields` has the text of each label, and `whole` is the totals of a comparison.
pub(super) fn of(
    paths: &[Path],
    labels: &[Label],
    fields: &[String],
    whole: Option<Cost>,
) -> Vec<String> {
    let total: u64 = paths.iter().map(|path| path.count).sum();
    let mut least = total.div_ceil(NARROWEST);
    let lines = loop {
        match drawn(paths, least) {
            Some(lines) if text_size(&lines, fields) <= MOST_TEXT => break lines,
            _ => least = least.saturating_mul(2),
        }
    };

    let functions = self_costs(paths, labels);
    let mut texts = Vec::with_capacity(lines.len());
    for line in lines {
        let Some((&leaf, callers)) = line.steps.split_last() else {
            continue;
        };
        let mut text = String::new();
        for &step in callers {
            text += &fields[step as usize];
            text.push(';');
        }
        text += &last_field(&fields[leaf as usize]);
        if let Some(whole) = &whole {
            // `inferno` colours a box by the difference between two counts, so noise must make
            // none.
            let cost = line.own.map(|path| path.cost).unwrap_or_default();
            let function = functions
                .get(&function_of(&labels[leaf as usize]))
                .copied()
                .unwrap_or_default();
            let is_real = cost.is_beyond_noise(whole)
                || function.is_beyond_noise(whole)
                    && function.growth().signum() == cost.growth().signum();
            let growth = if is_real { cost.growth() } else { 0.0 };
            text += &format!(" {}", (line.count as f64 - growth).round() as u64);
        }
        texts.push(format!("{text} {}", line.count));
    }
    texts
}

/// The lines for the boxes with a count of at least `least`, each before its callees', unless there
/// are too many.
fn drawn(paths: &[Path], least: u64) -> Option<Vec<Line<'_>>> {
    let mut lines = Vec::new();
    let mut boxes = 0;
    // The paths through a box, and its depth. They are sorted, so those through each callee are
    // neighbours.
    let mut pending = vec![(paths, 0)];
    while let Some((paths, depth)) = pending.pop() {
        let mut line = Line {
            steps: &paths.first()?.steps[..depth],
            count: 0,
            own: None,
        };
        for callee in paths
            .chunk_by(|a, b| a.steps.get(depth) == b.steps.get(depth))
            .rev()
        {
            let count: u64 = callee.iter().map(|path| path.count).sum();
            if callee[0].steps.len() == depth {
                line.own = Some(&callee[0]);
                line.count += count;
            } else if count >= least || depth == 0 {
                // A thread has no caller to take its count.
                pending.push((callee, depth + 1));
                boxes += usize::from(depth > 0);
            } else {
                line.count += count;
            }
        }
        if boxes > MOST_BOXES {
            return None;
        }
        if line.count > 0 || line.own.is_some() {
            lines.push(line);
        }
    }
    Some(lines)
}

/// Threads are drawn whatever their width, so their own lines do not count.
fn text_size(lines: &[Line<'_>], fields: &[String]) -> usize {
    let with_frames = lines.iter().filter(|line| line.steps.len() > 1);
    let mut size = 0;
    for line in with_frames {
        size += line
            .steps
            .iter()
            .map(|&step| fields[step as usize].len() + 1)
            .sum::<usize>();
        if size > MOST_TEXT {
            break;
        }
    }
    size
}

fn function_of(label: &Label) -> (&str, bool) {
    (&label.name, label.kind == Some(FrameKind::Kernel))
}

fn self_costs<'a>(paths: &[Path], labels: &'a [Label]) -> FxHashMap<(&'a str, bool), Cost> {
    let mut costs = FxHashMap::<_, Cost>::default();
    for path in paths {
        if let Some(&leaf) = path.steps.last() {
            *costs
                .entry(function_of(&labels[leaf as usize]))
                .or_default() += path.cost;
        }
    }
    costs
}
