//! The stacks of two profiles over one table of frames, which has one frame for each function.

use rustc_hash::{FxHashMap, FxHashSet};

use super::names::without_compiler_suffixes;
use crate::display::{Label, labels_of, short_name};
use crate::model::push;
use crate::{
    Code, Frame, FrameId, FrameKind, LabelSetId, Line, Mapping, MappingId, Profile, Sample, Stack,
    StackId, Thread, ThreadId,
};

pub(super) struct Merger<'a> {
    /// All but its samples.
    pub(super) profile: Profile,
    /// The frames of code with no symbol.
    pub(super) nameless: FxHashSet<FrameId>,
    /// The files that both sides have, by build id, with their paths on the later side.
    unchanged: FxHashMap<&'a str, &'a str>,
    mappings: FxHashMap<&'a str, MappingId>,
    /// By name, and whether it is the kernel's.
    frames: FxHashMap<(String, bool), FrameId>,
    stacks: FxHashMap<Stack, StackId>,
}

/// One side's samples, over the shared tables.
pub(super) struct Merged {
    pub(super) samples: Vec<Sample>,
    /// For each of the side's own samples that has a count, its index among these.
    pub(super) places: Vec<usize>,
}

impl<'a> Merger<'a> {
    pub(super) fn new(before: &'a Profile, after: &'a Profile) -> Self {
        let earlier: FxHashSet<_> = before
            .mappings
            .iter()
            .filter_map(|mapping| mapping.build_id.as_deref())
            .collect();
        let later = after
            .mappings
            .iter()
            .filter_map(|mapping| Some((mapping.build_id.as_deref()?, &*mapping.path)));
        Self {
            profile: Profile {
                threads: vec![Thread {
                    pid: 0,
                    tid: 0,
                    name: "all threads".into(),
                }],
                ..Profile::default()
            },
            nameless: FxHashSet::default(),
            unchanged: later.filter(|(id, _)| earlier.contains(id)).collect(),
            mappings: FxHashMap::default(),
            frames: FxHashMap::default(),
            stacks: FxHashMap::default(),
        }
    }

    pub(super) fn add(&mut self, side: &'a Profile) -> Merged {
        let frames: Vec<_> = side
            .frames
            .iter()
            .map(|frame| self.functions_of(side, frame))
            .collect();
        let mut merged = Merged {
            samples: Vec::new(),
            places: vec![0; side.samples.len()],
        };
        let mut known = FxHashMap::default();
        for (index, sample) in side
            .samples
            .iter()
            .enumerate()
            .filter(|(_, sample)| side.value(sample) > 0)
        {
            let stack = &side.stacks[sample.stack.0 as usize];
            let root = side
                .bare_root(sample)
                .map(|label| self.function_without_source(label.name, "", Code::NATIVE));
            let frames = stack
                .frames
                .iter()
                .flat_map(|frame| &frames[frame.0 as usize])
                .copied()
                .chain(root)
                .collect();
            let stack = *self
                .stacks
                .entry(Stack {
                    frames,
                    truncated: stack.truncated.clone(),
                })
                .or_insert_with_key(|stack| StackId(push(&mut self.profile.stacks, stack.clone())));
            let labels = if side.is_waiting(sample) {
                self.profile.label_sets.intern_waiting()
            } else {
                LabelSetId::EMPTY
            };
            let place = *known.entry((stack, labels)).or_insert_with(|| {
                push(
                    &mut merged.samples,
                    Sample {
                        labels,
                        ..Sample::new(ThreadId(0), stack, 0)
                    },
                ) as usize
            });
            merged.samples[place].values[0] += side.value(sample);
            merged.places[index] = place;
        }
        merged
    }

    /// Innermost first.
    fn functions_of(&mut self, side: &'a Profile, frame: &Frame) -> Vec<FrameId> {
        let mapping = &side.mappings[frame.mapping.0 as usize];
        if frame.lines.is_empty() {
            // An offset means the same only in the same build.
            let same_build = mapping
                .build_id
                .as_deref()
                .and_then(|id| self.unchanged.get(id))
                .copied();
            let name = match same_build {
                Some(path) => frame.placeholder(&Mapping {
                    path: path.into(),
                    ..mapping.clone()
                }),
                None => short_name(&mapping.path).into(),
            };
            let function = self.function_without_source(
                Label::new(&name, None).name,
                &mapping.path,
                frame.code,
            );
            self.nameless.insert(function);
            return vec![function];
        }
        let mut functions = Vec::new();
        for (label, line) in labels_of(side, frame).zip(frame.lines.iter().rev()) {
            let is_managed = matches!(label.kind, Some(FrameKind::Jit | FrameKind::Interpreted));
            let name = if is_managed {
                &label.name
            } else {
                shared_name(&label.name, line.file.as_deref())
            };
            // The file tells whose code it is, and so where a wait is charged. A runtime's label is
            // made from it.
            let function = if is_managed { &line.function } else { name };
            let source = Line {
                function: function.into(),
                file: line.file.clone(),
                line: None,
            };
            functions.push(self.function(name.into(), source, &mapping.path, frame.code));
        }
        functions.reverse();
        functions
    }

    fn function_without_source(&mut self, name: String, path: &'a str, code: Code) -> FrameId {
        self.function(
            name.clone(),
            Line {
                function: name,
                ..Line::default()
            },
            path,
            code,
        )
    }

    fn function(&mut self, name: String, source: Line, path: &'a str, code: Code) -> FrameId {
        *self
            .frames
            .entry((name, code.is_kernel()))
            .or_insert_with(|| {
                let mapping = *self.mappings.entry(path).or_insert_with(|| {
                    let mapping = Mapping {
                        path: path.into(),
                        end: u64::MAX,
                        ..Mapping::default()
                    };
                    MappingId(push(&mut self.profile.mappings, mapping))
                });
                let address = self.profile.frames.len() as u64;
                FrameId(push(
                    &mut self.profile.frames,
                    Frame::new(mapping, address, vec![source]).with_code(code),
                ))
            })
    }
}

/// In Go, `main.cold` is a function of its own.
pub(super) fn shared_name<'n>(name: &'n str, file: Option<&str>) -> &'n str {
    if file.is_some_and(|file| file.ends_with(".go")) {
        name
    } else {
        without_compiler_suffixes(name)
    }
}
