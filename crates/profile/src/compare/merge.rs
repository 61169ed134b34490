//! The stacks of two profiles over one table of frames, which has one frame for each function.

use rustc_hash::{FxHashMap, FxHashSet};

use super::labels::SharedLabels;
use super::names::name_in_any_build;
use crate::display::{Caption, Kind, bare_root, file_name, functions_in};
use crate::model::push;
use crate::{
    Code, Frame, FrameId, Function, Line, Mapping, MappingId, Profile, Sample, Stack, StackId,
    Thread, ThreadId,
};

/// Threads are merged into this one, since programs are often renamed between builds.
const ONLY_THREAD: ThreadId = ThreadId(0);

pub(super) struct Merger<'a> {
    /// The shared tables. It has no samples.
    pub(super) profile: Profile,
    /// The frames of code with no symbol.
    pub(super) nameless: FxHashSet<FrameId>,
    /// For the build id of each file that both sides have, its path on the later side.
    shared_builds: FxHashMap<&'a str, &'a str>,
    shared_labels: SharedLabels<'a>,
    /// By path.
    mappings: FxHashMap<&'a str, MappingId>,
    frames: FxHashMap<Function, FrameId>,
    stacks: FxHashMap<Stack, StackId>,
}

/// One side's samples, over the shared tables and with one value each.
pub(super) struct Merged {
    pub(super) samples: Vec<Sample>,
    /// For each of the side's original samples whose value is not zero, its index in `samples`.
    pub(super) new_indices: Vec<usize>,
}

/// Where a function was first seen. The merged frame takes both from there.
#[derive(Clone, Copy)]
struct Origin<'a> {
    mapping_path: &'a str,
    code: Code,
}

impl<'a> Merger<'a> {
    pub(super) fn new(before: &'a Profile, after: &'a Profile) -> Self {
        let earlier_builds: FxHashSet<_> = before
            .mappings
            .iter()
            .filter_map(|mapping| mapping.build_id.as_deref())
            .collect();
        let mut shared_builds = FxHashMap::default();
        for mapping in &after.mappings {
            if let Some(build_id) = mapping.build_id.as_deref()
                && earlier_builds.contains(build_id)
            {
                shared_builds.insert(build_id, mapping.path.as_str());
            }
        }
        let all_threads = Thread {
            pid: 0,
            tid: 0,
            name: "all threads".into(),
        };
        Self {
            profile: Profile {
                threads: vec![all_threads],
                ..Profile::default()
            },
            nameless: FxHashSet::default(),
            shared_builds,
            shared_labels: SharedLabels::new(before, after),
            mappings: FxHashMap::default(),
            frames: FxHashMap::default(),
            stacks: FxHashMap::default(),
        }
    }

    pub(super) fn add(&mut self, side: &'a Profile) -> Merged {
        let mut functions_by_frame = Vec::with_capacity(side.frames.len());
        for frame in &side.frames {
            functions_by_frame.push(self.functions_of(side, frame));
        }
        let mut merged = Merged {
            samples: Vec::new(),
            new_indices: vec![0; side.samples.len()],
        };
        let mut known = FxHashMap::default();
        let mut label_sets = FxHashMap::default();
        for (index, sample) in side.samples.iter().enumerate() {
            let value = side.value(sample);
            if value == 0 {
                continue;
            }
            let stack = self.stack_of(side, sample, &functions_by_frame);
            let add_labels = || {
                let labels = self.shared_labels.of(side, sample);
                self.profile.label_sets.intern(labels)
            };
            let key = (sample.thread, sample.labels);
            let labels = *label_sets.entry(key).or_insert_with(add_labels);
            let new_index = *known.entry((stack, labels)).or_insert(merged.samples.len());
            if let Some(sum) = merged.samples.get_mut(new_index) {
                sum.values[0] += value;
            } else {
                merged.samples.push(Sample {
                    labels,
                    ..Sample::new(ONLY_THREAD, stack, value)
                });
            }
            merged.new_indices[index] = new_index;
        }
        merged
    }

    fn stack_of(
        &mut self,
        side: &Profile,
        sample: &Sample,
        functions_by_frame: &[Vec<FrameId>],
    ) -> StackId {
        let original = side.stack(sample.stack);
        let mut stack = Stack {
            frames: Vec::with_capacity(original.frames.len()),
            truncated: original.truncated.clone(),
        };
        for id in &original.frames {
            stack.frames.extend(&functions_by_frame[id.index()]);
        }
        if let Some(root) = bare_root(side, sample) {
            let origin = Origin {
                mapping_path: "",
                code: Code::NATIVE,
            };
            stack
                .frames
                .push(self.function_without_source(root.name, origin));
        }
        let add = |stack: &Stack| StackId(push(&mut self.profile.stacks, stack.clone()));
        *self.stacks.entry(stack).or_insert_with_key(add)
    }

    /// The merged frames that one of a side's frames stands for, innermost first.
    fn functions_of(&mut self, side: &'a Profile, frame: &Frame) -> Vec<FrameId> {
        let mapping = side.mapping(frame.mapping);
        let origin = Origin {
            mapping_path: &mapping.path,
            code: frame.code,
        };
        let mut functions = Vec::new();
        for shown in functions_in(side, frame) {
            let id = match shown.source {
                Some(line) => self.named_function(&shown.caption, line, origin),
                None => self.nameless_function(frame, mapping, origin),
            };
            functions.push(id);
        }
        functions.reverse();
        functions
    }

    fn named_function(&mut self, caption: &Caption, line: &Line, origin: Origin<'a>) -> FrameId {
        // The source file is kept because it tells whose code this is, and so where a wait is
        // charged. A managed function's caption is also made again from its name and its file.
        let mut source = Line {
            line: None,
            ..line.clone()
        };
        if matches!(caption.kind, Kind::Jit | Kind::Interpreted) {
            return self.function(caption.name.clone(), source, origin);
        }
        source.function = name_in_any_build(&caption.name, line.file.as_deref()).into();
        self.function(source.function.clone(), source, origin)
    }

    /// An offset means the same only in the same build. Otherwise all of a file's code that has no
    /// symbol counts as one function, named after the file.
    fn nameless_function(
        &mut self,
        frame: &Frame,
        mapping: &Mapping,
        origin: Origin<'a>,
    ) -> FrameId {
        let build_id = mapping.build_id.as_deref();
        let name = match build_id.and_then(|id| self.shared_builds.get(id)) {
            Some(&later_path) => frame.placeholder(&Mapping {
                path: later_path.into(),
                ..mapping.clone()
            }),
            None => file_name(&mapping.path).into(),
        };
        let id = self.function_without_source(Caption::new(&name, Kind::Native).name, origin);
        self.nameless.insert(id);
        id
    }

    fn function_without_source(&mut self, name: String, origin: Origin<'a>) -> FrameId {
        let source = Line {
            function: name.clone(),
            ..Line::default()
        };
        self.function(name, source, origin)
    }

    /// The frame of the function that is shown as `name`. If it is new, `source` is its one line.
    fn function(&mut self, name: String, source: Line, origin: Origin<'a>) -> FrameId {
        let function = Function {
            name,
            kernel: origin.code.is_kernel(),
        };
        if let Some(&id) = self.frames.get(&function) {
            return id;
        }
        let mapping = self.mapping(origin.mapping_path);
        let address = self.profile.frames.len() as u64;
        let frame = Frame::new(mapping, address, vec![source]).with_code(origin.code);
        let id = FrameId(push(&mut self.profile.frames, frame));
        self.frames.insert(function, id);
        id
    }

    fn mapping(&mut self, path: &'a str) -> MappingId {
        let add = || MappingId(push(&mut self.profile.mappings, Mapping::unbounded(path)));
        *self.mappings.entry(path).or_insert_with(add)
    }
}
