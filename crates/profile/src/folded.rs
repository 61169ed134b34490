//! Folded stacks: `thread name;root;...;leaf COUNT`.

use std::io::{self, Write};

use crate::display::{Label, Path, Paths};
use crate::{FrameKind, Profile};

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Paths { labels, paths } = Paths::new(profile);
    let names: Vec<_> = labels.iter().map(name).collect();
    let mut stacks: Vec<_> = paths.iter().map(|path| (stack(&names, path), path.count)).collect();

    // Distinct paths can have equal text: `a;b` and `a:b` are one name here.
    stacks.sort_unstable();
    stacks.dedup_by(|(text, count), (kept_text, kept_count)| {
        let equal = text == kept_text;
        if equal {
            *kept_count += *count;
        }
        equal
    });

    // Readers that check the order compare whole lines, and a count can sort after a longer name's next word.
    let mut lines: Vec<_> = stacks.into_iter().map(|(text, count)| format!("{text} {count}\n")).collect();
    lines.sort();
    lines.iter().try_for_each(|line| out.write_all(line.as_bytes()))
}

/// A label as a field of a line. The format has no escape for its separator.
pub(crate) fn name(label: &Label) -> String {
    let name = label.name.replace(';', ":");
    match label.kind {
        Some(FrameKind::Kernel) => name + "_[k]",
        Some(FrameKind::Inlined) => name + "_[i]",
        Some(FrameKind::Jit) => name + "_[j]",
        // A line that starts with `# ` is a comment to some readers.
        None if name.starts_with("# ") => name.replacen(' ', "_", 1),
        Some(FrameKind::Native | FrameKind::Interpreted | FrameKind::Truncated) | None => name,
    }
}

/// A line without its count, given the [`name`] of each label.
pub(crate) fn stack(names: &[String], path: &Path) -> String {
    let mut text = path.steps.iter().map(|&step| names[step as usize].as_str()).collect::<Vec<_>>().join(";");
    // `worker 2 17` would be read as a differential line: the stack `worker`, with two counts.
    let before_number = text.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    if let Some(space) = before_number.strip_suffix(' ').map(str::len) {
        text.replace_range(space..=space, "_");
    }
    text
}
