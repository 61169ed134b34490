//! From `perf script`'s text to the model.

use super::line::{FrameLine, Heading};
use crate::formats::builder::{Builder, Subject};
use crate::formats::input::MOST_FRAMES;
use crate::{
    Code, Error, Frame, FrameId, LabelSetId, Labels, Language, Line, Mapping, Measure, Profile,
    Stack, Thread,
};

/// The first sample comes within so many lines that are neither comments nor empty.
const MOST_LINES_ON_TOP: usize = 20;

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && (!line.starts_with('#') || Heading::parse(line).is_some())
}

pub(crate) fn is_perf_script(text: &str) -> bool {
    let lines = text.lines().filter(|line| is_content(line));
    lines
        .take(MOST_LINES_ON_TOP)
        .any(|line| Heading::parse(line).is_some())
}

pub(crate) fn read(text: &str) -> Result<Profile, Error> {
    let mut builder = Builder::default();
    let mut sample: Option<(Heading<'_>, Vec<FrameLine<'_>>)> = None;
    for (index, line) in text.lines().enumerate() {
        if !is_content(line) {
            continue;
        }
        if let Some(heading) = Heading::parse(line) {
            if let Some((heading, frames)) = sample.replace((heading, Vec::new())) {
                add_sample(&mut builder, &heading, frames)?;
            }
            continue;
        }
        let Some((_, frames)) = &mut sample else {
            continue;
        };
        if frames.len() > MOST_FRAMES {
            return Err(Error::TooDeep(MOST_FRAMES));
        }
        match (FrameLine::parse(line), frames.last_mut()) {
            (Some(frame), _) => frames.push(frame),
            (None, Some(frame)) if line.starts_with([' ', '\t']) => frame.add_source(line),
            // The place of a frame that was on the heading's line, or what perf says of other records.
            _ if line.starts_with("  ") || line.contains("PERF_RECORD_") => {}
            _ => {
                return Err(Error::BadLine {
                    number: index + 1,
                    problem: "it is neither a sample of `perf script` nor one of its frames".into(),
                });
            }
        }
    }
    if let Some((heading, frames)) = sample {
        add_sample(&mut builder, &heading, frames)?;
    }
    builder.finish()
}

fn add_sample<'a>(
    builder: &mut Builder,
    heading: &Heading<'a>,
    mut lines: Vec<FrameLine<'a>>,
) -> Result<(), Error> {
    if lines.is_empty() {
        // A tracepoint's fields may stand there instead.
        lines.extend(FrameLine::parse(heading.rest).filter(|frame| !frame.path.is_empty()));
    }
    let mut frames = Vec::new();
    let is_inlined_into = |inner: &FrameLine<'_>, outer: &FrameLine<'_>| {
        inner.is_inlined && inner.address == outer.address
    };
    for functions in lines.chunk_by(is_inlined_into) {
        frames.push(frame_of(builder, functions)?);
    }
    let thread = Thread {
        pid: heading.pid.unwrap_or(heading.tid),
        tid: heading.tid,
        name: heading.thread.into(),
    };
    let subject = Subject {
        thread: builder.thread(thread, Labels::new())?,
        stack: builder.stack(Stack {
            frames,
            truncated: None,
        })?,
        labels: LabelSetId::EMPTY,
    };
    let measure = match heading.period {
        None if heading.event.contains("-clock") => builder.measure(Measure::samples())?,
        _ => builder.perf_event(heading.event)?,
    };
    builder.add(
        subject,
        measure,
        heading.period.unwrap_or(1),
        Some(heading.microseconds),
    )
}

/// `functions` are at one address, innermost first.
fn frame_of(builder: &mut Builder, functions: &[FrameLine<'_>]) -> Result<FrameId, Error> {
    let outermost = &functions[functions.len() - 1];
    let path = outermost.path;
    let code = if path.starts_with("[kernel") || outermost.address >> 63 == 1 {
        Code::KERNEL
    } else if path.contains("/perf-") && path.ends_with(".map") || path.contains("/jitted-") {
        Code::jit(Language::Unknown)
    } else {
        Code::NATIVE
    };
    let mut lines = Vec::new();
    for function in functions {
        lines.extend(function.function.map(|name| Line {
            function: name.into(),
            file: function.source.map(|(file, _)| file.into()),
            line: function.source.map(|(_, line)| line),
        }));
    }
    if !lines.is_empty() {
        return builder.named_frame(path, code, lines);
    }
    let mapping = builder.mapping(Mapping::unbounded(code.mapping_name().unwrap_or(path)))?;
    builder.frame(Frame::new(mapping, outermost.address, lines).with_code(code))
}
