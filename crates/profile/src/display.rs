//! How threads, frames and stacks are shown, so that every format agrees.

use rustc_hash::FxHashMap;

use crate::compare::noise::Cost;
use crate::{Execution, Frame, Line, Mapping, Profile, Sample, printable};

/// What sort of code a displayed frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FrameKind {
    Native,
    Inlined,
    Jit,
    Interpreted,
    Kernel,
    Truncated,
}

const TRUNCATED_PREFIX: &str = "[truncated: ";

/// The name of the frame that stands for the missing root of a stack.
pub(crate) fn truncation_marker(reason: &str) -> String {
    format!("{TRUNCATED_PREFIX}{reason}]")
}

/// The inverse of [`truncation_marker`].
pub(crate) fn truncation_reason(marker: &str) -> Option<&str> {
    marker.strip_prefix(TRUNCATED_PREFIX)?.strip_suffix(']')
}

/// The name of a frame with no symbol: `libfoo.so+0x1a2b`, by its offset in the file.
pub(crate) fn placeholder(mapping: &Mapping, address: u64) -> String {
    let offset = address
        .wrapping_sub(mapping.start)
        .wrapping_add(mapping.file_offset);
    format!("{}+{offset:#x}", short_name(&mapping.path))
}

impl Frame {
    /// What it is shown as if it has no name: `libfoo.so+0x1a00`, by where its function starts in
    /// the file.
    pub fn placeholder(&self, mapping: &Mapping) -> String {
        placeholder(mapping, self.function_start())
    }

    /// Undoes the storing of [`Frame::placeholder`] as a name: the frame is left with no name, and
    /// with its function's start. Any other name stays.
    pub fn drop_placeholder(&mut self, mapping: &Mapping) {
        let [
            Line {
                function,
                file: None,
                line: None,
            },
        ] = &self.lines[..]
        else {
            return;
        };
        let Some((_, digits)) = function.rsplit_once("+0x") else {
            return;
        };
        let Ok(offset) = u64::from_str_radix(digits, 16) else {
            return;
        };
        let start = offset
            .wrapping_sub(mapping.file_offset)
            .wrapping_add(mapping.start);
        if start <= self.address && *function == placeholder(mapping, start) {
            self.function_offset = self.address - start;
            self.lines = Vec::new();
        }
    }
}

/// A mapping's name without its folder.
pub(crate) fn short_name(path: &str) -> &str {
    let path = path.strip_suffix(" (deleted)").unwrap_or(path);
    if path.is_empty() {
        "[unknown]"
    } else if path.starts_with('[') {
        path
    } else if path.starts_with("/memfd:") {
        // The rest is the program's own tag, not a path, and may be empty.
        &path[1..]
    } else {
        path.rsplit_once('/').map_or(path, |(_, name)| name)
    }
}

/// A source file's name, with its folder's where every package has one of that name.
fn module_name<'a>(path: &'a str, common_names: &[&str]) -> &'a str {
    let is_common = path
        .rsplit_once('/')
        .is_some_and(|(_, name)| common_names.contains(&name));
    path.rmatch_indices('/')
        .nth(is_common.into())
        .map_or(path, |(at, _)| &path[at + 1..])
}

/// One step of a displayed stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    /// Printable and not blank.
    pub(crate) name: String,
    /// `None` for a thread's name.
    pub(crate) kind: Option<FrameKind>,
}

impl Label {
    pub(crate) fn new(name: &str, kind: Option<FrameKind>) -> Self {
        let name = match printable(name).trim() {
            "" => "[unnamed]".to_owned(),
            name => name.to_owned(),
        };
        Self { name, kind }
    }
}

/// The labels of one frame, outermost first.
pub(crate) fn labels_of(profile: &Profile, frame: &Frame) -> impl Iterator<Item = Label> {
    let mapping = &profile.mappings[frame.mapping.0 as usize];
    let kind = |depth| {
        Some(match frame.code.execution {
            Execution::Kernel => FrameKind::Kernel,
            _ if depth > 0 => FrameKind::Inlined,
            Execution::Jit => FrameKind::Jit,
            Execution::Interpreted => FrameKind::Interpreted,
            Execution::Native => FrameKind::Native,
        })
    };
    // These languages' names say nothing of their module.
    let language = frame.code.language.description();
    let name = |line: &Line| match &line.file {
        Some(file) if language.shows_file_in_name => {
            format!(
                "{} ({})",
                line.function,
                module_name(file, language.common_file_names)
            )
        }
        _ => line.function.clone(),
    };
    let unnamed = frame
        .lines
        .is_empty()
        .then(|| Label::new(&frame.placeholder(mapping), kind(0)));
    frame
        .lines
        .iter()
        .rev()
        .enumerate()
        .map(move |(depth, line)| Label::new(&name(line), kind(depth)))
        .chain(unnamed)
}

impl Profile {
    /// The first field of a folded line that has no other. Other tools put a function there, and
    /// this is its own count.
    pub(crate) fn bare_root(&self, sample: &Sample) -> Option<Label> {
        let (thread, stack) = (
            &self.threads[sample.thread.0 as usize],
            &self.stacks[sample.stack.0 as usize],
        );
        let is_bare = thread.pid == 0 && stack.frames.is_empty() && stack.truncated.is_none();
        is_bare.then(|| Label::new(&thread.name, Some(FrameKind::Native)))
    }
}

/// A displayed stack and its samples.
pub(crate) struct Path {
    /// Indices into [`Paths::labels`]: the thread, the truncation marker if any, then functions
    /// from root to leaf.
    pub(crate) steps: Vec<u32>,
    /// Zero only in a comparison.
    pub(crate) count: u64,
    /// For a comparison.
    pub(crate) cost: Cost,
}

/// A profile as it is displayed: inlined functions expanded, addresses and thread ids forgotten.
pub(crate) struct Paths {
    pub(crate) labels: Vec<Label>,
    /// Distinct, and sorted name by name, so that those with a common prefix are neighbours.
    pub(crate) paths: Vec<Path>,
}

impl Paths {
    /// In a comparison, the paths of either side.
    pub(crate) fn new(profile: &Profile) -> Self {
        let mut labels = Labels::default();
        let threads: Vec<_> = profile
            .threads
            .iter()
            .map(|thread| labels.intern(Label::new(&thread.name, None)))
            .collect();
        let intern_frame = |frame| {
            labels_of(profile, frame)
                .map(|label| labels.intern(label))
                .collect()
        };
        let frames: Vec<Vec<_>> = profile.frames.iter().map(intern_frame).collect();

        let mut counts = FxHashMap::<Vec<u32>, (u64, Cost)>::default();
        for (sample, cost) in profile
            .costs()
            .filter(|(sample, _)| profile.value(sample) > 0)
        {
            let stack = &profile.stacks[sample.stack.0 as usize];
            let mut steps = Vec::with_capacity(stack.frames.len() + 2);
            steps.push(threads[sample.thread.0 as usize]);
            if let Some(reason) = &stack.truncated {
                steps.push(labels.intern(Label::new(
                    &truncation_marker(reason),
                    Some(FrameKind::Truncated),
                )));
            }
            steps.extend(
                stack
                    .frames
                    .iter()
                    .rev()
                    .flat_map(|frame| &frames[frame.0 as usize]),
            );
            let (count, sum) = counts.entry(steps).or_default();
            *sum += cost;
            // A cost is in floating point, which would round a large count.
            if cost.after > 0.0 {
                *count += profile.value(sample);
            }
        }

        let (labels, ranks) = labels.into_sorted();
        let mut paths: Vec<_> = counts
            .into_iter()
            .map(|(steps, (count, cost))| Path { steps, count, cost })
            .collect();
        for step in paths.iter_mut().flat_map(|path| &mut path.steps) {
            *step = ranks[*step as usize];
        }
        paths.sort_unstable_by(|a, b| a.steps.cmp(&b.steps));
        Self { labels, paths }
    }
}

/// Numbers labels in the order that they are first seen.
#[derive(Default)]
struct Labels(FxHashMap<Label, u32>);

impl Labels {
    fn intern(&mut self, label: Label) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(label).or_insert(next)
    }

    /// The labels by name, and for each number given out, its label's place among them.
    fn into_sorted(self) -> (Vec<Label>, Vec<u32>) {
        let mut entries: Vec<_> = self.0.into_iter().collect();
        entries.sort_unstable_by(|(a, a_id), (b, b_id)| (&a.name, a_id).cmp(&(&b.name, b_id)));
        let mut ranks = vec![0; entries.len()];
        for (rank, (_, id)) in (0..).zip(&entries) {
            ranks[*id as usize] = rank;
        }
        (entries.into_iter().map(|(label, _)| label).collect(), ranks)
    }
}
