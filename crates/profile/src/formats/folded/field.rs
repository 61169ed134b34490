//! One field of a folded line: a name, and a suffix that tells its kind.

use std::borrow::Cow;

use crate::display::{Caption, Kind};
use crate::{Code, Language};

const KERNEL_SUFFIX: &str = "_[k]";
const INLINED_SUFFIX: &str = "_[i]";
const JIT_SUFFIX: &str = "_[j]";

/// A caption as a field. The format has no escapes, so text that would be misread is changed.
pub(crate) fn field(caption: &Caption) -> String {
    let name = caption.name.replace(';', ":");
    match caption.kind {
        Kind::Kernel => name + KERNEL_SUFFIX,
        Kind::Inlined => name + INLINED_SUFFIX,
        Kind::Jit => name + JIT_SUFFIX,
        // A line that starts with `# ` is a comment to some readers.
        Kind::Thread if name.starts_with("# ") => name.replacen(' ', "_", 1),
        // So is `# 12`, which this thread would give in a stack without frames.
        Kind::Thread if name == "#" => name + "_",
        Kind::Native | Kind::Interpreted | Kind::Truncated | Kind::Thread => name,
    }
}

/// A field as the last of its line, where `worker 2` becomes `worker_2`. Otherwise `worker 2 17`
/// would be read as the stack `worker`, with two counts.
pub(crate) fn last_field(field: &str) -> Cow<'_, str> {
    let before_number = field.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
    match before_number.strip_suffix(' ') {
        Some(name) => format!("{name}_{}", &field[before_number.len()..]).into(),
        None => field.into(),
    }
}

/// What a field that has been read says.
pub(super) struct Parsed<'a> {
    pub(super) name: &'a str,
    /// The format does not tell a language, nor interpreted code from native code.
    pub(super) code: Code,
}

pub(super) fn parse(field: &str) -> Parsed<'_> {
    let field = field.trim();
    let suffixes = [
        (KERNEL_SUFFIX, Code::KERNEL),
        (JIT_SUFFIX, Code::jit(Language::Unknown)),
        (INLINED_SUFFIX, Code::NATIVE),
    ];
    for (suffix, code) in suffixes {
        if let Some(name) = field.strip_suffix(suffix) {
            return Parsed { name, code };
        }
    }
    Parsed {
        name: field,
        code: Code::NATIVE,
    }
}

pub(super) fn is_inlined(field: &str) -> bool {
    field.trim_end().ends_with(INLINED_SUFFIX)
}
