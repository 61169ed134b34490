//! One stack as text, innermost frame first, in the form that the in-process library prints too.

use unspool_profile::{Frame, FrameId, Line, Profile};
use unspool_unwind::Recursion;

/// `truncated` is why the stack does not reach its root, if it does not.
pub(crate) fn lines(profile: &Profile, frames: &[FrameId], truncated: Option<&str>) -> Vec<String> {
    let mut lines = Vec::new();
    let mut index = 0;
    while index < frames.len() {
        let recursion = Recursion::at_start_of(&frames[index..]);
        for (offset, &id) in frames[index..][..recursion.frames].iter().enumerate() {
            add_frame(profile, profile.frame(id), index + offset, &mut lines);
        }
        if recursion.times > 1 {
            lines.push(format!("    ... {recursion}"));
        }
        index += recursion.frames * recursion.times;
    }
    lines.extend(truncated.map(|reason| format!("    [truncated: {reason}]")));
    lines
}

fn add_frame(profile: &Profile, frame: &Frame, number: usize, lines: &mut Vec<String>) {
    let mapping = profile.mapping(frame.mapping);
    if frame.lines.is_empty() {
        // `unspool symbolize` reads the first of these forms.
        let (path, address) = (&mapping.path, frame.address);
        return lines.push(match &mapping.build_id {
            Some(id) => format!("#{number:<2} {path}+{address:#x} (build id {id})"),
            None if path.starts_with('/') => format!("#{number:<2} {path}+{address:#x}"),
            None => format!("#{number:<2} {address:#x}"),
        });
    }
    for (
        depth,
        Line {
            function,
            file,
            line,
        },
    ) in frame.lines.iter().enumerate()
    {
        let mut text = match depth {
            0 => format!("#{number:<2} {function}"),
            _ => format!("    {function}"),
        };
        if depth + 1 < frame.lines.len() {
            text += " (inlined)";
        }
        match (file, line) {
            (Some(file), Some(line)) => text += &format!(" at {file}:{line}"),
            (Some(file), None) => text += &format!(" at {file}"),
            (None, _) => {
                text += &format!(
                    " in {}",
                    mapping.path.rsplit('/').next().unwrap_or_default()
                );
            }
        }
        lines.push(text);
    }
}
