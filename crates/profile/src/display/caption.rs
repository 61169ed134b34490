//! The captions of a displayed stack: one for its thread, one for a missing root, and one for each
//! function, inlined or not.

use super::made_up_names::truncation_marker;
use crate::{Execution, Frame, Language, Line, Profile, Sample, printable};

/// What a caption stands for. It decides the colour, the category and the suffix in each format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Thread,
    /// A function with a frame of its own, in user space.
    Native,
    /// A function in user space that was inlined into its caller.
    Inlined,
    Jit,
    Interpreted,
    Kernel,
    /// The marker `[truncated: REASON]`.
    Truncated,
}

/// The text on one box of a flame graph, or in one field of a folded line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Caption {
    /// It is printable and not blank.
    pub(crate) name: String,
    pub(crate) kind: Kind,
}

impl Caption {
    pub(crate) fn new(name: &str, kind: Kind) -> Self {
        let name = match printable(name).trim() {
            "" => "[unnamed]".to_owned(),
            name => name.to_owned(),
        };
        Self { name, kind }
    }

    pub(crate) fn truncated(reason: &str) -> Self {
        Self::new(&truncation_marker(reason), Kind::Truncated)
    }
}

/// One of the functions that a frame is shown as.
pub(crate) struct ShownFunction<'a> {
    pub(crate) caption: Caption,
    /// `None` if the frame has no name, and the caption is its placeholder.
    pub(crate) source: Option<&'a Line>,
}

impl<'a> ShownFunction<'a> {
    pub(crate) fn file(&self) -> Option<&'a str> {
        self.source?.file.as_deref()
    }

    /// The line in [`Self::file`]. Without a file, a number is of no use.
    pub(crate) fn line_in_file(&self) -> Option<u32> {
        self.file()?;
        self.source?.line
    }
}

/// The function that holds a frame, and then those inlined into it. There is at least one.
pub(crate) fn functions_in<'a>(profile: &Profile, frame: &'a Frame) -> Vec<ShownFunction<'a>> {
    let mut kind = match frame.code.execution {
        Execution::Native => Kind::Native,
        Execution::Kernel => Kind::Kernel,
        Execution::Jit => Kind::Jit,
        Execution::Interpreted => Kind::Interpreted,
    };
    if frame.lines.is_empty() {
        let name = frame.placeholder(profile.mapping(frame.mapping));
        return vec![ShownFunction {
            caption: Caption::new(&name, kind),
            source: None,
        }];
    }
    let mut functions = Vec::with_capacity(frame.lines.len());
    for line in frame.lines.iter().rev() {
        functions.push(ShownFunction {
            caption: caption_of(line, frame.code.language, kind),
            source: Some(line),
        });
        if kind != Kind::Kernel {
            kind = Kind::Inlined;
        }
    }
    functions
}

fn caption_of(line: &Line, language: Language, kind: Kind) -> Caption {
    let description = language.description();
    match &line.file {
        Some(file) if description.shows_file_in_name => {
            let module = module_name(file, description.common_file_names);
            Caption::new(&format!("{} ({module})", line.function), kind)
        }
        _ => Caption::new(&line.function, kind),
    }
}

/// A source file's name. One of `common_names` says too little, so it comes with its folder's.
fn module_name<'a>(path: &'a str, common_names: &[&str]) -> &'a str {
    let Some((folder, name)) = path.rsplit_once('/') else {
        return path;
    };
    if !common_names.contains(&name) {
        return name;
    }
    match folder.rfind('/') {
        Some(slash) => &path[slash + 1..],
        None => path,
    }
}

/// The caption of a sample that was read from a folded line with one field, such as `main 5`.
///
/// The reader takes the first field for a thread, but other tools put the root function there. Such
/// a line then gives that function's own cost, which must not go missing.
pub(crate) fn bare_root(profile: &Profile, sample: &Sample) -> Option<Caption> {
    let thread = profile.thread(sample.thread);
    let stack = profile.stack(sample.stack);
    if thread.pid == 0 && stack.frames.is_empty() && stack.truncated.is_none() {
        Some(Caption::new(&thread.name, Kind::Native))
    } else {
        None
    }
}
