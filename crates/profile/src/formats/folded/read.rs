//! From folded text to the model.

use rustc_hash::FxHashMap;

use super::counts::Counts;
use super::prose::Outline;
use super::{field, line};
use crate::display::{placeholder, truncation_reason};
use crate::formats::input::{Budget, MOST_FRAMES};
use crate::model::push;
use crate::{
    Error, Frame, FrameId, Line, Mapping, MappingId, Measure, Profile, Sample, Stack, StackId,
    Thread, ThreadId,
};

pub(crate) fn read(text: &str) -> Result<Profile, Error> {
    let outline = Outline::of(text)?;
    let measure = check_stacks(text, &outline)?;
    let unit = line::billionths_in(measure.parts());
    let mut reader = Reader::default();
    reader.profile.measures = vec![measure];
    outline.for_each_stack(text, |_, line| {
        reader.add_line(line.stack, (line.billionths / unit) as u64)
    })?;
    Ok(reader.profile)
}

/// Refuses what is wrong with the stacks as a whole, and gives the measure of their counts.
fn check_stacks<'a>(text: &'a str, outline: &Outline<'a>) -> Result<Measure, Error> {
    let mut counts = Counts::default();
    let mut stacks = 0;
    let mut all_have_two_counts = true;
    outline.for_each_stack(text, |number, line| {
        if is_too_deep(line.stack) {
            let problem = Error::TooDeep(MOST_FRAMES).to_string();
            return Err(Error::BadLine { number, problem });
        }
        stacks += 1;
        all_have_two_counts = all_have_two_counts && ends_in_count(line.stack);
        counts.add(number, line)
    })?;
    if stacks == 0 {
        return Err(Error::Unreadable("it has no stacks".into()));
    }
    // One such line proves nothing, as a name can end in a number.
    if stacks > 1 && all_have_two_counts {
        let problem = "every line has two counts, as in a comparison; \
                       give one of the profiles that were compared";
        return Err(Error::Unreadable(problem.into()));
    }
    counts.measure()
}

fn is_too_deep(stack: &str) -> bool {
    // Neither the thread nor a truncation marker counts as a frame.
    let mut most_fields = MOST_FRAMES + 1;
    if let Some(second) = stack.split(';').nth(1)
        && truncation_reason(second.trim()).is_some()
    {
        most_fields += 1;
    }
    // The length spares counting the fields of an ordinary line.
    stack.len() >= most_fields && stack.split(';').count() > most_fields
}

fn ends_in_count(stack: &str) -> bool {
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
    /// Indices into the profile's samples.
    samples: FxHashMap<(ThreadId, StackId), u32>,
}

impl<'a> Reader<'a> {
    fn add_line(&mut self, text: &'a str, count: u64) -> Result<(), Error> {
        let (thread, stack) = text.split_once(';').unwrap_or((text, ""));
        let thread = self.thread(thread.trim())?;
        let stack = self.stack(stack)?;
        if let Some(&index) = self.samples.get(&(thread, stack)) {
            self.profile.samples[index as usize].values[0] += count;
        } else {
            self.budget.spend(Budget::ENTRY)?;
            let index = push(&mut self.profile.samples, Sample::new(thread, stack, count));
            self.samples.insert((thread, stack), index);
        }
        Ok(())
    }

    fn thread(&mut self, name: &'a str) -> Result<ThreadId, Error> {
        if let Some(&id) = self.threads.get(name) {
            return Ok(id);
        }
        self.budget.spend(Budget::ENTRY + name.len())?;
        let thread = Thread {
            pid: 0,
            tid: 0,
            name: name.into(),
        };
        let id = ThreadId(push(&mut self.profile.threads, thread));
        self.threads.insert(name, id);
        Ok(id)
    }

    /// `text` is the fields after the thread's.
    fn stack(&mut self, text: &'a str) -> Result<StackId, Error> {
        if let Some(&id) = self.stacks.get(text) {
            return Ok(id);
        }
        let (first, others) = text.split_once(';').unwrap_or((text, ""));
        self.budget.spend(Budget::ENTRY + first.len())?;
        let truncated = truncation_reason(first.trim());
        let mut rest = if truncated.is_some() { others } else { text };
        let mut frames = Vec::new();
        while !rest.is_empty() {
            let end = length_of_first_frame(rest);
            // A growing vector may be half empty.
            self.budget.spend(2 * size_of::<FrameId>())?;
            frames.push(self.frame(&rest[..end])?);
            rest = rest.get(end + 1..).unwrap_or_default();
        }
        frames.reverse();
        let stack = Stack {
            frames,
            truncated: truncated.map(Into::into),
        };
        let id = StackId(push(&mut self.profile.stacks, stack));
        self.stacks.insert(text, id);
        Ok(id)
    }

    /// `text` is a field, and those that are inlined into it.
    fn frame(&mut self, text: &'a str) -> Result<FrameId, Error> {
        if let Some(&id) = self.frames.get(text) {
            return Ok(id);
        }
        let fields = text.split(';').count();
        self.budget.spend(Budget::ENTRY * fields + text.len())?;
        let outermost = field::parse(text.split(';').next().unwrap_or_default());
        let mapping_name = outermost.code.mapping_name();

        let mut frame;
        if fields == 1
            && let Some((file, offset)) = file_and_offset(outermost.name)
            && mapping_name.is_none_or(|name| name == file)
        {
            frame = Frame::new(self.mapping(file)?, offset, Vec::new());
            frame.infer_code(self.profile.mapping(frame.mapping));
        } else {
            let mapping = self.mapping(mapping_name.unwrap_or_default())?;
            // The text has no addresses, but pprof's tools tell frames apart by them.
            let address = self.profile.frames.len() as u64;
            let lines = text.rsplit(';').map(line_of).collect();
            frame = Frame::new(mapping, address, lines).with_code(outermost.code);
        }
        let id = FrameId(push(&mut self.profile.frames, frame));
        self.frames.insert(text, id);
        Ok(id)
    }

    fn mapping(&mut self, path: &'a str) -> Result<MappingId, Error> {
        if let Some(&id) = self.mappings.get(path) {
            return Ok(id);
        }
        self.budget.spend(Budget::ENTRY + path.len())?;
        let id = MappingId(push(&mut self.profile.mappings, Mapping::unbounded(path)));
        self.mappings.insert(path, id);
        Ok(id)
    }
}

/// In bytes. A frame is a field and the inlined ones after it.
fn length_of_first_frame(text: &str) -> usize {
    let mut fields = text.split(';');
    let mut length = fields.next().map_or(0, str::len);
    for inlined in fields.take_while(|text| field::is_inlined(text)) {
        length += 1 + inlined.len();
    }
    length
}

fn line_of(text: &str) -> Line {
    Line {
        function: field::parse(text).name.into(),
        ..Line::default()
    }
}

/// The parts of a name such as `libfoo.so+0x1a2b`, if it is just as [`placeholder`] would write it.
fn file_and_offset(name: &str) -> Option<(&str, u64)> {
    let (file, offset) = name.rsplit_once("+0x")?;
    let offset = u64::from_str_radix(offset, 16).ok()?;
    (placeholder(&Mapping::unbounded(file), offset) == name).then_some((file, offset))
}
