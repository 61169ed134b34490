//! The folded lines that `inferno` draws.
//!
//! It keeps every frame of every line in memory, even those that are too narrow to draw. So those
//! are left out here first, and their counts go to their callers.

use rustc_hash::FxHashMap;

use crate::Function;
use crate::compare::Cost;
use crate::formats::folded::last_field;
use crate::formats::paths::{Path, Paths};

/// `inferno` draws no box with less than one part in this many of the total.
const NARROWEST: u64 = 10_000;
/// Past either of these, wider boxes are left out too. A single stack of any allowed depth stays
/// within both.
const MOST_BOXES: usize = 200_000;
const MOST_TEXT: usize = 256 << 20;

/// One box, as the path that leads to it.
struct Line<'a> {
    steps: &'a [u32],
    /// The box's self count, and the counts of its callees that are too narrow to draw.
    count: u64,
    /// The path that ends exactly there.
    own: Option<&'a Path>,
}

/// `fields` has the text of each caption, and `whole` is the totals of a comparison.
pub(super) fn folded_lines(paths: &Paths, fields: &[String], whole: Option<Cost>) -> Vec<String> {
    let changes = whole.map(|whole| Changes::new(paths, whole));
    let mut texts = Vec::new();
    for line in lines_within_limits(&paths.paths, fields) {
        let Some((&leaf, callers)) = line.steps.split_last() else {
            continue;
        };
        let mut text = String::new();
        for &step in callers {
            text += &fields[step as usize];
            text.push(';');
        }
        text += &last_field(&fields[leaf as usize]);
        if let Some(changes) = &changes {
            // `inferno` colours a box by the difference between its two counts.
            let earlier = line.count as f64 - changes.significant_growth(&line, leaf);
            text += &format!(" {}", earlier.round() as u64);
        }
        texts.push(format!("{text} {}", line.count));
    }
    texts
}

/// Doubles the width of the narrowest box until the image is small enough.
fn lines_within_limits<'a>(paths: &'a [Path], fields: &[String]) -> Vec<Line<'a>> {
    let total: u64 = paths.iter().map(|path| path.count).sum();
    let mut least = total.div_ceil(NARROWEST);
    loop {
        if let Some(lines) = lines_of_boxes(paths, least)
            && text_fits(&lines, fields)
        {
            return lines;
        }
        least = least.saturating_mul(2);
    }
}

/// A box that is still to be visited.
struct Pending<'a> {
    /// The paths through it. They are sorted, so those through each callee are neighbours.
    paths: &'a [Path],
    depth: usize,
}

/// The lines for the boxes with a count of at least `least`, each before its callees'. It is `None`
/// if there are more than [`MOST_BOXES`].
fn lines_of_boxes(paths: &[Path], least: u64) -> Option<Vec<Line<'_>>> {
    let mut lines = Vec::new();
    let mut boxes = 0;
    let mut pending = vec![Pending { paths, depth: 0 }];
    while let Some(Pending { paths, depth }) = pending.pop() {
        let mut line = Line {
            steps: &paths.first()?.steps[..depth],
            count: 0,
            own: None,
        };
        let by_callee = paths.chunk_by(|a, b| a.steps.get(depth) == b.steps.get(depth));
        for paths in by_callee.rev() {
            let count: u64 = paths.iter().map(|path| path.count).sum();
            // A thread is drawn however narrow it is, since it has no caller to take its count.
            let is_thread = depth == 0;
            if paths[0].steps.len() == depth {
                line.own = Some(&paths[0]);
                line.count += count;
            } else if is_thread || count >= least {
                pending.push(Pending {
                    paths,
                    depth: depth + 1,
                });
                if !is_thread {
                    boxes += 1;
                }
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

/// Threads are drawn whatever their width, so their own lines do not count against [`MOST_TEXT`].
fn text_fits(lines: &[Line<'_>], fields: &[String]) -> bool {
    let mut size = 0;
    for line in lines.iter().filter(|line| line.steps.len() > 1) {
        for &step in line.steps {
            size += fields[step as usize].len() + 1;
        }
        if size > MOST_TEXT {
            return false;
        }
    }
    true
}

/// Tells which boxes of a comparison have changed by more than noise.
struct Changes {
    whole: Cost,
    /// For each caption, the self cost of its function over all paths.
    self_costs: Vec<Cost>,
}

impl Changes {
    fn new(paths: &Paths, whole: Cost) -> Self {
        let captions = paths.captions.iter().cloned();
        let functions: Vec<_> = captions.map(Function::of).collect();
        let mut by_function = FxHashMap::<&Function, Cost>::default();
        for path in &paths.paths {
            if let Some(&leaf) = path.steps.last() {
                *by_function.entry(&functions[leaf as usize]).or_default() += path.cost;
            }
        }
        let cost_of = |function| by_function.get(function).copied().unwrap_or_default();
        Self {
            whole,
            self_costs: functions.iter().map(cost_of).collect(),
        }
    }

    /// The growth of a box's self cost, or 0 if that could be noise. A small change still counts if
    /// its function as a whole has moved the same way by more than noise.
    fn significant_growth(&self, line: &Line<'_>, caption: u32) -> f64 {
        let here = line.own.map(|path| path.cost).unwrap_or_default();
        let function = self.self_costs[caption as usize];
        let follows_function = function.is_beyond_noise(&self.whole)
            && function.growth().signum() == here.growth().signum();
        if here.is_beyond_noise(&self.whole) || follows_function {
            here.growth()
        } else {
            0.0
        }
    }
}
