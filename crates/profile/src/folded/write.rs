//! From the model to folded text. A comparison's lines have two counts, the earlier one first.

use std::io::{self, Write};

use super::{INLINED_SUFFIX, JIT_SUFFIX, KERNEL_SUFFIX};
use crate::display::{Label, Path, Paths};
use crate::{Error, FrameKind, Profile};

/// Every line spells out its names, so a small profile can make any amount of text.
const TEXT_LIMIT: usize = 2 << 30;

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Folded { mut lines, .. } = Folded::new(profile)?;

    // Distinct paths can have equal text: `a;b` and `a:b` are one name here.
    lines.sort_unstable_by(|a, b| a.stack.cmp(&b.stack));
    lines.dedup_by(|line, kept| {
        let equal = line.stack == kept.stack;
        if equal {
            kept.count += line.count;
            kept.earlier = kept.earlier.zip(line.earlier).map(|(a, b)| a + b);
        }
        equal
    });

    // Readers that check the order compare whole lines, and a count can sort after a longer name's next word.
    let mut lines: Vec<_> = lines.into_iter().map(Line::into_text).collect();
    lines.sort();
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}

/// A profile's lines, in the order of [`Paths::paths`].
pub(crate) struct Folded {
    /// Each label, and its field in a line.
    pub(crate) names: Vec<(Label, String)>,
    pub(crate) lines: Vec<Line>,
}

pub(crate) struct Line {
    stack: String,
    /// The baseline's count, scaled.
    pub(crate) earlier: Option<f64>,
    pub(crate) count: u64,
}

impl Folded {
    pub(crate) fn new(profile: &Profile) -> io::Result<Self> {
        let (Paths { labels, paths }, earlier) = match &profile.baseline {
            Some(baseline) => Paths::compared(profile, baseline),
            None => (Paths::new(profile), Vec::new()),
        };
        let names: Vec<_> = labels.iter().map(name).collect();
        let size: usize = paths.iter().flat_map(|path| &path.steps).map(|&step| names[step as usize].len() + 1).sum();
        if size > TEXT_LIMIT {
            return Err(io::Error::other(Error::TooLarge { what: "its folded text", limit: TEXT_LIMIT }));
        }
        let line = |(index, path): (usize, &Path)| Line {
            stack: stack(&names, path),
            earlier: earlier.get(index).copied(),
            count: path.count,
        };
        let lines = paths.iter().enumerate().map(line).collect();
        Ok(Self { names: labels.into_iter().zip(names).collect(), lines })
    }
}

impl Line {
    pub(crate) fn into_text(self) -> String {
        match self.earlier {
            Some(earlier) => format!("{} {} {}", self.stack, earlier.round() as u64, self.count),
            None => format!("{} {}", self.stack, self.count),
        }
    }
}

/// A label as a field of a line. The format has no escape for its separator.
fn name(label: &Label) -> String {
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

/// A line without its count, given the [`name`] of each label.
fn stack(names: &[String], path: &Path) -> String {
    let mut text = path.steps.iter().map(|&step| names[step as usize].as_str()).collect::<Vec<_>>().join(";");
    // `worker 2 17` would be read as a differential line: the stack `worker`, with two counts.
    let before_number = text.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    if let Some(space) = before_number.strip_suffix(' ').map(str::len) {
        text.replace_range(space..=space, "_");
    }
    text
}
