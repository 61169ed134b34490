//! The tables that all threads share. The format stores each as one array for each column.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::category::Category;
use crate::display::{Label, labels_of, short_name, truncation_marker};
use crate::{FrameKind, Profile, Sample, printable};

/// Distinct rows, numbered in the order that they are first seen.
struct Rows<T> {
    indices: FxHashMap<T, u32>,
    rows: Vec<T>,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self {
            indices: FxHashMap::default(),
            rows: Vec::new(),
        }
    }
}

impl<T: Clone + Eq + Hash> Rows<T> {
    fn index(&mut self, row: T) -> u32 {
        *self
            .indices
            .entry(row)
            .or_insert_with_key(|row| crate::model::push(&mut self.rows, row.clone()))
    }

    fn column<'a, C>(&'a self, cell: impl FnMut(&'a T) -> C) -> Vec<C> {
        self.rows.iter().map(cell).collect()
    }

    fn all<C: Clone>(&self, cell: C) -> Vec<C> {
        vec![cell; self.rows.len()]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Func {
    name: u32,
    /// Each library has the resource of the same index.
    lib: Option<u32>,
    source: Option<u32>,
    is_script: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    func: u32,
    category: Category,
    line: Option<u32>,
    inline_depth: u8,
    /// The function that this one is inlined into.
    symbol: Option<u32>,
}

#[derive(Default)]
pub(super) struct Tables<'a> {
    /// For each of the model's frames, its frames here, outermost first.
    expanded: Vec<Vec<u32>>,
    strings: Rows<String>,
    /// Paths and build ids.
    libs: Rows<(&'a str, Option<&'a str>)>,
    /// File names.
    sources: Rows<u32>,
    /// Libraries and names.
    symbols: Rows<(u32, u32)>,
    funcs: Rows<Func>,
    frames: Rows<Frame>,
    /// Callers' stacks and frames.
    stacks: Rows<(Option<u32>, u32)>,
}

/// `RawProfileSharedData`
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Shared {
    stack_table: StackTable,
    #[serde(flatten)]
    smaller: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StackTable {
    frame: Vec<u32>,
    /// How many rows back the caller's stack is, or 0 for a root.
    prefix_offset: Vec<u32>,
    length: usize,
}

impl<'a> Tables<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        let mut tables = Self::default();
        tables.expanded = profile
            .frames
            .iter()
            .map(|frame| tables.expand(profile, frame))
            .collect();
        tables
    }

    fn expand(&mut self, profile: &'a Profile, frame: &crate::Frame) -> Vec<u32> {
        let mapping = &profile.mappings[frame.mapping.0 as usize];
        let lib = self
            .libs
            .index((&mapping.path, mapping.build_id.as_deref()));
        let is_script = frame.code.is_managed();
        let (mut frames, mut lines, mut holder) = (Vec::new(), frame.lines.iter().rev(), None);
        for Label { name, kind } in labels_of(profile, frame) {
            let (name, line) = (self.strings.index(name), lines.next());
            let file = line.and_then(|line| line.file.as_deref());
            let source = file.map(|file| {
                self.sources
                    .index(self.strings.index(printable(file).into()))
            });
            frames.push(self.frames.index(Frame {
                func: self.funcs.index(Func {
                    name,
                    lib: Some(lib),
                    source,
                    is_script,
                }),
                category: Category::of(kind),
                line: line.and_then(|line| line.line),
                inline_depth: frames.len().try_into().unwrap_or(u8::MAX),
                symbol: holder.map(|holder| self.symbols.index((lib, holder))),
            }));
            holder.get_or_insert(name);
        }
        frames
    }

    /// A sample's row in the stack table, unless it has no frames.
    pub(super) fn stack(&mut self, profile: &Profile, sample: &Sample) -> Option<u32> {
        let stack = &profile.stacks[sample.stack.0 as usize];
        let marker = |reason| Label::new(&truncation_marker(reason), Some(FrameKind::Truncated));
        let root = stack
            .truncated
            .as_deref()
            .map(marker)
            .or_else(|| profile.bare_root(sample));
        let mut frames = Vec::from_iter(root.map(|label| self.frame_without_code(label)));
        frames.extend(
            stack
                .frames
                .iter()
                .rev()
                .flat_map(|frame| &self.expanded[frame.0 as usize]),
        );
        // A sample has the category of its leaf.
        if let Some(leaf) = frames.last_mut().filter(|_| profile.is_waiting(sample)) {
            *leaf = self.frames.index(Frame {
                category: Category::Waiting,
                ..self.frames.rows[*leaf as usize]
            });
        }
        frames.into_iter().fold(None, |caller, frame| {
            Some(self.stacks.index((caller, frame)))
        })
    }

    fn frame_without_code(&mut self, Label { name, kind }: Label) -> u32 {
        let func = self.funcs.index(Func {
            name: self.strings.index(name),
            lib: None,
            source: None,
            is_script: false,
        });
        self.frames.index(Frame {
            func,
            category: Category::of(kind),
            line: None,
            inline_depth: 0,
            symbol: None,
        })
    }

    /// The libraries, and the other tables.
    pub(super) fn finish(self) -> (Vec<Value>, Shared) {
        let Self {
            mut strings,
            libs,
            sources,
            symbols,
            funcs,
            frames,
            stacks,
            ..
        } = self;
        let lib_of = |func: &Func| func.lib.map_or(-1, i64::from);
        let resources = libs.column(|(path, _)| strings.index(printable(short_name(path)).into()));
        let smaller = json!({
            "frameTable": {
                "func": frames.column(|frame| frame.func),
                "category": frames.column(|frame| frame.category as u8),
                "subcategory": frames.all(0),
                "line": frames.column(|frame| frame.line),
                "column": frames.all(()),
                "inlineDepth": frames.column(|frame| frame.inline_depth),
                "nativeSymbol": frames.column(|frame| frame.symbol),
                "lib": frames.column(|frame| lib_of(&funcs.rows[frame.func as usize])),
                "address": frames.all(-1),
                "innerWindowID": frames.all(0),
                "originalLocation": frames.all(()),
                "length": frames.rows.len(),
            },
            "funcTable": {
                "name": funcs.column(|func| func.name),
                "isJS": funcs.column(|func| func.is_script),
                "relevantForJS": funcs.all(false),
                "resource": funcs.column(lib_of),
                "source": funcs.column(|func| func.source),
                "lineNumber": funcs.all(()),
                "columnNumber": funcs.all(()),
                "originalLocation": funcs.all(()),
                "length": funcs.rows.len(),
            },
            "resourceTable": { "name": resources, "host": libs.all(()), "type": libs.all(1), "length": libs.rows.len() },
            "nativeSymbols": {
                "libIndex": symbols.column(|&(lib, _)| lib),
                "name": symbols.column(|&(_, name)| name),
                // The model does not know where a function starts, but the profiler tells symbols
                // apart by that.
                "address": Vec::from_iter(0..symbols.rows.len()),
                "functionSize": symbols.all(()),
                "length": symbols.rows.len(),
            },
            "sources": {
                "filename": sources.rows,
                "id": sources.all(()),
                "startLine": sources.all(1),
                "startColumn": sources.all(1),
                "sourceMapURL": sources.all(()),
                "content": sources.all(()),
                "length": sources.rows.len(),
            },
            "sourceLocationTable": { "source": [], "line": [], "column": [], "length": 0 },
            "stringArray": strings.rows,
        });
        let stack_table = StackTable {
            frame: stacks.column(|&(_, frame)| frame),
            prefix_offset: (0..)
                .zip(&stacks.rows)
                .map(|(row, (caller, _))| row - caller.unwrap_or(row))
                .collect(),
            length: stacks.rows.len(),
        };
        (
            libs.column(|&(path, build_id)| lib(path, build_id)),
            Shared {
                stack_table,
                smaller,
            },
        )
    }
}

fn lib(path: &str, build_id: Option<&str>) -> Value {
    let (name, path) = (printable(short_name(path)), printable(path));
    json!({
        "name": name, "path": path, "debugName": name, "debugPath": path, "codeId": build_id, "breakpadId": "", "arch": "",
    })
}
