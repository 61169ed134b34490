//! How V8 writes its perf map and its jitdump.

use unspool_profile::{Code, Language, Line};

use crate::code_log::{Dialect, SourceLine};
use crate::names::Name;

pub(super) static DIALECT: Dialect = Dialect {
    name,
    line_shift: 64,
    setting: None,
};

/// `JS:*parse /app/a.js:10:5` is `parse`, whatever its tier. 10 is only where it starts, so it
/// takes a jitdump to give a line.
fn name(text: &str, mut source: Option<SourceLine<'_>>) -> Option<Name> {
    let (kind, rest) = text.split_once(':')?;
    if !["JS", "LazyCompile", "Function", "Eval", "Script"].contains(&kind) {
        return None;
    }
    // The positions of baseline code are those of its bytecode.
    if rest.starts_with('^') {
        source = None;
    }
    let (rest, _column) = without_tier(rest).rsplit_once(':')?;
    let (rest, first_line) = rest.rsplit_once(':')?;
    let first_line: u32 = first_line.parse().ok()?;
    let (function, file) = split_before_path(rest)?;
    let function = if function.is_empty() {
        format!("(anonymous:{first_line})")
    } else {
        function.into()
    };
    // A line in another file is that of a function which was inlined.
    let source = source.filter(|source| source.file == file || source.file.is_empty());
    let line = Line {
        function,
        file: (!file.is_empty()).then(|| file.into()),
        line: source.map(|source| source.line),
    };
    Some(Name {
        code: Code::jit(Language::JavaScript),
        lines: vec![line],
    })
}

/// Drops the mark of the tier that has compiled a function. Code for on-stack replacement has an
/// `o` before that mark.
fn without_tier(text: &str) -> &str {
    for mark in ["o*", "o+", "~", "^", "+", "*"] {
        if let Some(rest) = text.strip_prefix(mark) {
            return rest.trim_start_matches('\'');
        }
    }
    text
}

/// Splits `FUNCTION PATH`, of which both can have spaces.
fn split_before_path(text: &str) -> Option<(&str, &str)> {
    let path_starts = [" /", " file:", " node:"].iter();
    let before_path = path_starts.filter_map(|start| text.find(start)).min();
    let space = before_path.or(text.rfind(' '))?;
    Some((&text[..space], &text[space + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_of(text: &str) -> Option<Line> {
        name(text, None)?.lines.pop()
    }

    fn line(function: &str, file: &str) -> Option<Line> {
        Some(Line {
            function: function.into(),
            file: Some(file.into()),
            line: None,
        })
    }

    #[test]
    fn every_tier_of_a_function_has_one_name() {
        for tier in [
            "JS:~",
            "JS:^",
            "JS:+",
            "JS:*",
            "JS:o*",
            "JS:*'",
            "LazyCompile:*",
        ] {
            let text = format!("{tier}get outer /my app/a.js:10:5");
            assert_eq!(line_of(&text), line("get outer", "/my app/a.js"));
        }
        assert_eq!(
            line_of("JS:~open /my app/a.js:10:5"),
            line("open", "/my app/a.js")
        );
        assert_eq!(
            line_of("JS:* node:path:7:1"),
            line("(anonymous:7)", "node:path")
        );
        assert_eq!(line_of("RegExp:a:1:2"), None);
    }
}
