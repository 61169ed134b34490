//! The tables that all threads share. The format stores each as one array for each column.

use serde::Serialize;
use serde_json::{Value, json};

use super::category::Category;
use crate::display::{Caption, bare_root, file_name, functions_in};
use crate::numbering::Numbering;
use crate::{Profile, Sample, printable};

/// A mapped file. It is also the resource of the same index.
#[derive(PartialEq, Eq, Hash)]
struct Lib<'a> {
    path: &'a str,
    build_id: Option<&'a str>,
}

/// A function that others are inlined into.
#[derive(PartialEq, Eq, Hash)]
struct Symbol {
    lib: u32,
    name: u32,
}

#[derive(PartialEq, Eq, Hash)]
struct Func {
    name: u32,
    lib: Option<u32>,
    source: Option<u32>,
    /// The profiler can show these alone, as "JavaScript".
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

/// A node of the call tree.
#[derive(PartialEq, Eq, Hash)]
struct Stack {
    /// The row of the caller's stack.
    prefix: Option<u32>,
    frame: u32,
}

/// A number in a row is an index into another of these tables. Text is an index into `strings`.
#[derive(Default)]
pub(super) struct Tables<'a> {
    /// For each of the model's frames, its rows in `frames`, outermost first.
    rows_by_frame: Vec<Vec<u32>>,
    strings: Numbering<String>,
    libs: Numbering<Lib<'a>>,
    /// The names of source files.
    sources: Numbering<u32>,
    symbols: Numbering<Symbol>,
    funcs: Numbering<Func>,
    frames: Numbering<Frame>,
    stacks: Numbering<Stack>,
}

/// The format's `RawProfileSharedData`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Shared {
    /// It can have millions of rows, which as a `Value` would take several times the memory.
    stack_table: StackTable,
    #[serde(flatten)]
    other_tables: Value,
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
        for frame in &profile.frames {
            let rows = tables.add_frame(profile, frame);
            tables.rows_by_frame.push(rows);
        }
        tables
    }

    /// Adds a row for each function of a frame, and returns them, outermost first.
    fn add_frame(&mut self, profile: &'a Profile, frame: &crate::Frame) -> Vec<u32> {
        let mapping = profile.mapping(frame.mapping);
        let lib = self.libs.number(Lib {
            path: &mapping.path,
            build_id: mapping.build_id.as_deref(),
        });
        let mut rows = Vec::new();
        let mut outermost_name = None;
        for function in functions_in(profile, frame) {
            let file = function.file();
            let name = self.strings.number(function.caption.name);
            let source = file.map(|file| self.source(file));
            let func = self.funcs.number(Func {
                name,
                lib: Some(lib),
                source,
                is_script: frame.code.is_managed(),
            });
            let symbol = outermost_name.map(|name| self.symbols.number(Symbol { lib, name }));
            rows.push(self.frames.number(Frame {
                func,
                category: Category::of(function.caption.kind),
                line: function.source.and_then(|source| source.line),
                inline_depth: rows.len().try_into().unwrap_or(u8::MAX),
                symbol,
            }));
            outermost_name = outermost_name.or(Some(name));
        }
        rows
    }

    fn source(&mut self, file: &str) -> u32 {
        let name = self.strings.number(printable(file).into());
        self.sources.number(name)
    }

    /// A sample's row in the stack table, unless it has no frames.
    pub(super) fn stack(&mut self, profile: &Profile, sample: &Sample) -> Option<u32> {
        let stack = profile.stack(sample.stack);
        let mut frames = Vec::new();
        if let Some(reason) = &stack.truncated {
            frames.push(self.frame_without_code(Caption::truncated(reason)));
        } else if let Some(root) = bare_root(profile, sample) {
            frames.push(self.frame_without_code(root));
        }
        for id in stack.frames.iter().rev() {
            frames.extend(&self.rows_by_frame[id.index()]);
        }
        // The profiler gives a sample the category of its leaf.
        if profile.is_waiting(sample)
            && let Some(leaf) = frames.last_mut()
        {
            *leaf = self.frames.number(Frame {
                category: Category::Waiting,
                ..self.frames[*leaf]
            });
        }
        let mut prefix = None;
        for frame in frames {
            prefix = Some(self.stacks.number(Stack { prefix, frame }));
        }
        prefix
    }

    fn frame_without_code(&mut self, caption: Caption) -> u32 {
        let func = self.funcs.number(Func {
            name: self.strings.number(caption.name),
            lib: None,
            source: None,
            is_script: false,
        });
        self.frames.number(Frame {
            func,
            category: Category::of(caption.kind),
            line: None,
            inline_depth: 0,
            symbol: None,
        })
    }

    /// The format's list of `Lib`.
    pub(super) fn libs(&self) -> Vec<Value> {
        self.libs.iter().map(lib_entry).collect()
    }

    pub(super) fn into_shared(mut self) -> Shared {
        // This adds strings, so it comes before they are written.
        let resource_table = self.resource_table();
        Shared {
            stack_table: self.stack_table(),
            other_tables: json!({
                "frameTable": self.frame_table(),
                "funcTable": self.func_table(),
                "resourceTable": resource_table,
                "nativeSymbols": self.symbol_table(),
                "sources": self.source_table(),
                "sourceLocationTable": { "source": [], "line": [], "column": [], "length": 0 },
                "stringArray": self.strings,
            }),
        }
    }

    fn stack_table(&self) -> StackTable {
        let mut prefix_offset = Vec::with_capacity(self.stacks.len());
        for (row, stack) in (0..).zip(self.stacks.iter()) {
            prefix_offset.push(stack.prefix.map_or(0, |prefix| row - prefix));
        }
        StackTable {
            frame: column(&self.stacks, |stack| stack.frame),
            prefix_offset,
            length: self.stacks.len(),
        }
    }

    fn frame_table(&self) -> Value {
        let frames = &self.frames;
        json!({
            "func": column(frames, |frame| frame.func),
            "category": column(frames, |frame| frame.category as u8),
            "subcategory": constant(frames, 0),
            "line": column(frames, |frame| frame.line),
            "column": constant(frames, Value::Null),
            "inlineDepth": column(frames, |frame| frame.inline_depth),
            "nativeSymbol": column(frames, |frame| frame.symbol),
            "lib": column(frames, |frame| lib_index(&self.funcs[frame.func])),
            "address": constant(frames, NONE),
            "innerWindowID": constant(frames, 0),
            "originalLocation": constant(frames, Value::Null),
            "length": frames.len(),
        })
    }

    fn func_table(&self) -> Value {
        let funcs = &self.funcs;
        json!({
            "name": column(funcs, |func| func.name),
            "isJS": column(funcs, |func| func.is_script),
            "relevantForJS": vec![false; funcs.len()],
            "resource": column(funcs, lib_index),
            "source": column(funcs, |func| func.source),
            "lineNumber": constant(funcs, Value::Null),
            "columnNumber": constant(funcs, Value::Null),
            "originalLocation": constant(funcs, Value::Null),
            "length": funcs.len(),
        })
    }

    fn resource_table(&mut self) -> Value {
        const LIBRARY_TYPE: u8 = 1;
        let mut names = Vec::with_capacity(self.libs.len());
        for lib in self.libs.iter() {
            names.push(self.strings.number(printable(file_name(lib.path)).into()));
        }
        json!({
            "name": names,
            "host": constant(&self.libs, Value::Null),
            "type": constant(&self.libs, LIBRARY_TYPE),
            "length": self.libs.len(),
        })
    }

    fn symbol_table(&self) -> Value {
        let symbols = &self.symbols;
        json!({
            "libIndex": column(symbols, |symbol| symbol.lib),
            "name": column(symbols, |symbol| symbol.name),
            // The profiler tells symbols apart by where they start. The model does not know that,
            // so each gets its index for an address.
            "address": Vec::from_iter(0..symbols.len()),
            "functionSize": constant(symbols, Value::Null),
            "length": symbols.len(),
        })
    }

    fn source_table(&self) -> Value {
        let sources = &self.sources;
        json!({
            "filename": sources,
            "id": constant(sources, Value::Null),
            "startLine": constant(sources, 1),
            "startColumn": constant(sources, 1),
            "sourceMapURL": constant(sources, Value::Null),
            "content": constant(sources, Value::Null),
            "length": sources.len(),
        })
    }
}

/// What some columns hold in place of an index or an address.
const NONE: i64 = -1;

fn lib_index(func: &Func) -> i64 {
    func.lib.map_or(NONE, i64::from)
}

fn column<Row, Cell>(table: &Numbering<Row>, cell: impl Fn(&Row) -> Cell) -> Vec<Cell> {
    table.iter().map(cell).collect()
}

/// A column that the format requires, with the same cell in every row.
fn constant<Row, Cell: Clone>(table: &Numbering<Row>, cell: Cell) -> Vec<Cell> {
    vec![cell; table.len()]
}

fn lib_entry(lib: &Lib<'_>) -> Value {
    let name = printable(file_name(lib.path));
    let path = printable(lib.path);
    json!({
        "name": name,
        "path": path,
        "debugName": name,
        "debugPath": path,
        "codeId": lib.build_id,
        "breakpadId": "",
        "arch": "",
    })
}
