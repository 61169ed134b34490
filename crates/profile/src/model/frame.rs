//! Stacks, their frames, and the mappings that frames point into.

use super::ids::{FrameId, MappingId};
use super::language::Code;

/// A call stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Leaf first, so kernel frames come before user frames.
    pub frames: Vec<FrameId>,
    /// Why it does not reach its root, if it does not.
    pub truncated: Option<String>,
}

/// One address in a stack. For a caller it is the return address less one, which lies inside the
/// call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The mapping that holds it.
    pub mapping: MappingId,
    /// The address, within the mapping. For a frame that a runtime has named, it is only a number
    /// that tells the frame from others.
    pub address: u64,
    /// Its language, and how it runs.
    pub code: Code,
    /// The inlined functions here, innermost first, and last the function that holds them. It is
    /// empty if the frame has no name.
    pub lines: Vec<Line>,
    /// For a frame with no name, how far `address` lies past the start of its function, by the
    /// file's unwind information. It is zero if that is not known.
    pub function_offset: u64,
}

impl Frame {
    /// A frame of [native code](Code::NATIVE) whose function's start is not known.
    pub fn new(mapping: MappingId, address: u64, lines: Vec<Line>) -> Self {
        Self {
            mapping,
            address,
            code: Code::NATIVE,
            lines,
            function_offset: 0,
        }
    }

    /// The same frame, as another kind of code.
    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    /// Sets the language of a frame that was read from a file, which gives only its mapping's name
    /// and its lines. Nothing else draws a conclusion from that name.
    pub fn infer_code(&mut self, mapping: &Mapping) {
        let source_file = self.lines.last().and_then(|line| line.file.as_deref());
        self.code = Code::infer(&mapping.path, source_file);
    }

    /// The address where its function starts, or its own if that is not known.
    pub fn function_start(&self) -> u64 {
        self.address.saturating_sub(self.function_offset)
    }
}

/// A function and a place in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    /// The demangled name.
    pub function: String,
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
}

/// One executable segment of a file, at the addresses that its linker gave it, so that every
/// process shares it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    /// The file's path as its process saw it, or a name in brackets: `[vdso]`, `[anon]`, or one
    /// from [`Code::mapping_name`].
    pub path: String,
    /// The file's build id in hexadecimal, unchanged.
    pub build_id: Option<String>,
    /// A hash of the file's code, kept by profiles that are to be named later: build ids can be
    /// absent or shared.
    pub code_hash: Option<u64>,
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The offset in the file of the byte at `start`.
    pub file_offset: u64,
}

impl Mapping {
    /// A mapping of all addresses, in which an address is its own offset.
    pub fn unbounded(path: &str) -> Self {
        Self {
            path: path.into(),
            end: u64::MAX,
            ..Self::default()
        }
    }
}
