//! From headings and frames to the model.

use super::frame::FrameLine;
use super::heading::Heading;
use crate::formats::builder::{Builder, Subject};
use crate::formats::input::MOST_FRAMES;
use crate::formats::perf_events::PerfEvents;
use crate::{
    Code, Error, Frame, FrameId, LabelSetId, Labels, Language, Line, Mapping, Profile, Stack,
    Thread,
};

#[derive(Default)]
pub(super) struct Samples<'a> {
    builder: Builder,
    events: PerfEvents,
    /// That of the sample whose lines are being read.
    heading: Option<Heading<'a>>,
    call_chain: Vec<FrameLine<'a>>,
}

impl<'a> Samples<'a> {
    pub(super) fn is_open(&self) -> bool {
        self.heading.is_some()
    }

    pub(super) fn start(&mut self, heading: Heading<'a>) -> Result<(), Error> {
        self.end()?;
        self.heading = Some(heading);
        Ok(())
    }

    pub(super) fn add_frame(&mut self, frame: FrameLine<'a>) -> Result<(), Error> {
        if self.call_chain.len() > MOST_FRAMES {
            return Err(Error::TooDeep(MOST_FRAMES));
        }
        self.call_chain.push(frame);
        Ok(())
    }

    /// Gives the last frame its place in the source.
    pub(super) fn add_source(&mut self, line: &'a str) {
        let in_heading = self.heading.as_mut().and_then(|it| it.frame.as_mut());
        if let Some(frame) = self.call_chain.last_mut().or(in_heading) {
            frame.add_source(line);
        }
    }

    /// Of the records that are not samples, only those of lost samples matter.
    pub(super) fn skip_record(&mut self, line: &str) -> Result<(), Error> {
        if let Some((_, count)) = line.split_once("PERF_RECORD_LOST lost ") {
            let lost = &mut self.builder.profile.lost;
            *lost = lost.saturating_add(count.trim().parse().unwrap_or(0));
        }
        self.end()
    }

    pub(super) fn end(&mut self) -> Result<(), Error> {
        let Some(heading) = self.heading.take() else {
            return Ok(());
        };
        if self.call_chain.is_empty() {
            self.call_chain.extend(heading.frame);
        }
        let mut stack = Stack {
            frames: Vec::new(),
            truncated: None,
        };
        // perf's unwinder ends a stack with this address where it has lost its way.
        let failure = self.call_chain.pop_if(|root| root.address == u64::MAX);
        if failure.is_some() {
            stack.truncated = Some("perf found no caller".into());
        }
        let is_inlined_into = |inner: &FrameLine<'_>, outer: &FrameLine<'_>| {
            inner.is_inlined && inner.address == outer.address
        };
        for functions in self.call_chain.chunk_by(is_inlined_into) {
            stack.frames.push(frame_of(&mut self.builder, functions)?);
        }
        self.call_chain.clear();

        let thread = Thread {
            pid: heading.pid.unwrap_or(heading.tid),
            tid: heading.tid,
            name: heading.thread.into(),
        };
        let subject = Subject {
            thread: self.builder.thread(thread, Labels::new())?,
            stack: self.builder.stack(stack)?,
            labels: LabelSetId::EMPTY,
        };
        self.events.add(
            &mut self.builder,
            subject,
            heading.event,
            heading.period,
            heading.microseconds,
        )
    }

    pub(super) fn finish(mut self) -> Result<Profile, Error> {
        self.end()?;
        self.events.finish(self.builder)
    }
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
