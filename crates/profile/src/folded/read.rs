//! From folded text to the model.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::counts::Counts;
use super::prose::Survey;
use super::{INLINED_SUFFIX, JIT_SUFFIX, KERNEL_SUFFIX, line};
use crate::display::{placeholder, truncation_reason};
use crate::input::{Budget, MOST_FRAMES};
use crate::model::push;
use crate::{
    Code, Error, Frame, FrameId, Language, Line, Mapping, MappingId, Profile, Sample, Stack,
    StackId, Thread, ThreadId,
};

pub(crate) fn read(text: &str) -> Result<Profile, Error> {
    let survey = Survey::of(text)?;
    let mut counts = Counts::default();
    let (mut stacks, mut with_two_counts) = (0, 0);
    survey.for_each_stack(text, |number, counted| {
        if is_too_deep(counted.stack) {
            return Err(Error::BadLine {
                number,
                problem: Error::TooDeep.to_string(),
            });
        }
        stacks += 1;
        with_two_counts += usize::from(has_count(counted.stack));
        counts.add(number, counted)
    })?;
    if stacks == 0 {
        return Err(Error::Unreadable("it has no stacks".into()));
    }
    // One such line proves nothing, as a name can end in a number.
    if stacks > 1 && with_two_counts == stacks {
        let problem = "every line has two counts, as in a comparison; give one of the profiles that were compared";
        return Err(Error::Unreadable(problem.into()));
    }

    let mut reader = Reader::default();
    reader.profile.measures = vec![counts.measure()?];
    let unit = line::ONE / u128::from(reader.profile.measure().parts());
    survey.for_each_stack(text, |_, counted| {
        reader.add(counted.stack, (counted.billionths / unit) as u64)
    })?;
    Ok(reader.profile)
}

/// Neither the thread nor a truncation marker is a frame.
fn is_too_deep(stack: &str) -> bool {
    let has_marker = stack
        .split(';')
        .nth(1)
        .is_some_and(|field| truncation_reason(field.trim()).is_some());
    let most = MOST_FRAMES + usize::from(has_marker);
    stack.len() > most && stack.split(';').nth(most + 1).is_some()
}

fn has_count(stack: &str) -> bool {
    stack.ends_with(|last: char| last.is_ascii_digit()) && line::split(stack).is_ok()
}

/// Each table is keyed by the text that its entries were read from.
#[derive(Default)]
struct Reader<'a> {
    profile: Profile,
    budget: Budget,
    mappings: FxHashMap<&'a str, MappingId>,
    frames: FxHashMap<&'a str, FrameId>,
    stacks: FxHashMap<&'a str, StackId>,
    threads: FxHashMap<&'a str, ThreadId>,
    samples: FxHashMap<(ThreadId, StackId), u32>,
}

impl<'a> Reader<'a> {
    fn add(&mut self, text: &'a str, count: u64) -> Result<(), Error> {
        let (thread, stack) = text.split_once(';').unwrap_or((text, ""));
        let (thread, stack) = (self.thread(thread.trim())?, self.stack(stack)?);
        match self.samples.entry((thread, stack)) {
            Entry::Occupied(known) => {
                self.profile.samples[*known.get() as usize].values[0] += count
            }
            Entry::Vacant(new) => {
                self.budget.spend(Budget::ENTRY)?;
                new.insert(push(
                    &mut self.profile.samples,
                    Sample::new(thread, stack, count),
                ));
            }
        }
        Ok(())
    }

    fn thread(&mut self, name: &'a str) -> Result<ThreadId, Error> {
        Ok(match self.threads.entry(name) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.budget.spend(Budget::ENTRY + name.len())?;
                *new.insert(ThreadId(push(
                    &mut self.profile.threads,
                    Thread {
                        pid: 0,
                        tid: 0,
                        name: name.into(),
                    },
                )))
            }
        })
    }

    fn stack(&mut self, text: &'a str) -> Result<StackId, Error> {
        if let Some(&id) = self.stacks.get(text) {
            return Ok(id);
        }
        let (first, others) = text.split_once(';').unwrap_or((text, ""));
        let truncated = truncation_reason(first.trim());
        let mut rest = if truncated.is_some() { others } else { text };
        let mut stack = Stack {
            frames: Vec::new(),
            truncated: truncated.map(Into::into),
        };
        self.budget.spend(Budget::ENTRY + first.len())?;
        while !rest.is_empty() {
            // A frame is a field and the inlined ones after it.
            let mut fields = rest.split(';');
            let holder = fields.next().unwrap_or_default();
            let inlined = fields.take_while(|field| field.trim_end().ends_with(INLINED_SUFFIX));
            let end = inlined.fold(holder.len(), |end, field| end + 1 + field.len());
            self.budget.spend(2 * size_of::<FrameId>())?;
            stack.frames.push(self.frame(&rest[..end])?);
            rest = rest.get(end + 1..).unwrap_or_default();
        }
        stack.frames.reverse();
        let id = StackId(push(&mut self.profile.stacks, stack));
        self.stacks.insert(text, id);
        Ok(id)
    }

    fn frame(&mut self, text: &'a str) -> Result<FrameId, Error> {
        if let Some(&id) = self.frames.get(text) {
            return Ok(id);
        }
        self.budget
            .spend(Budget::ENTRY * text.split(';').count() + text.len())?;
        let fields = || text.split(';').map(str::trim);
        let (holder, code) = without_suffix(fields().next().unwrap_or_default());
        let path = code.mapping_name().unwrap_or_default();
        let unnamed = file_and_offset(holder)
            .filter(|&(file, _)| !text.contains(';') && (path.is_empty() || path == file));
        let mut frame = match unnamed {
            Some((file, address)) => Frame::new(self.mapping(file)?, address, Vec::new()),
            None => {
                let line = |field| Line {
                    function: without_suffix(field).0.into(),
                    ..Line::default()
                };
                let address = self.profile.frames.len() as u64;
                Frame::new(
                    self.mapping(path)?,
                    address,
                    fields().rev().map(line).collect(),
                )
            }
        };
        frame.infer_code(self.profile.mapping(frame.mapping));
        let id = FrameId(push(&mut self.profile.frames, frame));
        self.frames.insert(text, id);
        Ok(id)
    }

    fn mapping(&mut self, path: &'a str) -> Result<MappingId, Error> {
        Ok(match self.mappings.entry(path) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.budget.spend(Budget::ENTRY + path.len())?;
                *new.insert(MappingId(push(
                    &mut self.profile.mappings,
                    everything_in(path),
                )))
            }
        })
    }
}

fn everything_in(path: &str) -> Mapping {
    Mapping {
        path: path.into(),
        end: u64::MAX,
        ..Mapping::default()
    }
}

/// A field's name, and the path of the mapping that its suffix stands for.
fn without_suffix(field: &str) -> (&str, Code) {
    let suffixes = [
        (KERNEL_SUFFIX, Code::KERNEL),
        (JIT_SUFFIX, Code::jit(Language::Unknown)),
        (INLINED_SUFFIX, Code::NATIVE),
    ];
    suffixes
        .into_iter()
        .find_map(|(suffix, path)| Some((field.strip_suffix(suffix)?, path)))
        .unwrap_or((field, Code::NATIVE))
}

/// The inverse of [`placeholder`].
fn file_and_offset(name: &str) -> Option<(&str, u64)> {
    let (file, offset) = name.rsplit_once("+0x")?;
    let offset = u64::from_str_radix(offset, 16).ok()?;
    (placeholder(&everything_in(file), offset) == name).then_some((file, offset))
}
