//! V8, as in Node. It names its code in a perf map or a jitdump, and all of it has frame pointers.
//!
//! Interpreted functions share one native frame, which points to their bytecode. A perf map lists
//! that too.

use unspool_elf::{Dynamic, Elf};
use unspool_profile::Line;

use crate::generated::{Dialect, Entries, Log, SourceLine};
use crate::names::Language;
use crate::names::Names;
use crate::runtime::Evidence;
use crate::runtime::FramePointers;
use crate::runtime::Overlay;
use crate::runtime::Program;
use crate::runtime::ReadWords;
use crate::runtime::Runtime;
use crate::runtime::RuntimeFrame;
use unspool_linux::bpf::layout::{Request, Words};

/// `InterpreterFrameConstants::kBytecodeArrayFromFp`
const BYTECODE_IN_FRAME: i16 = -32;
/// The upper half of the small integer after the object's map, from its tagged address.
const LENGTH_IN_BYTECODE: i16 = 11;

static DIALECT: Dialect = Dialect {
    name,
    advice,
    line_shift: 64,
};

pub(crate) fn recognise(_: &Elf, tags: &Dynamic<'_>) -> Option<Box<dyn Program>> {
    // v8::V8::GetVersion()
    tags.export("_ZN2v82V810GetVersionEv")
        .map(|_| Box::new(V8::default()) as _)
}

#[derive(Default)]
struct V8 {
    interpreter: Words,
    /// How many entries of its perf map have been searched for that.
    searched: usize,
}

impl Program for V8 {
    fn start(&self, _: u32, _: u64) -> Box<dyn Runtime> {
        Box::new(Self::default())
    }
}

impl Runtime for V8 {
    fn request(&mut self, request: &mut Request, log: Option<&Log>) {
        let log = log.filter(|_| self.interpreter.bytes == 0);
        if let Some(code) =
            log.and_then(|log| log.search("Builtin:InterpreterEntryTrampoline", &mut self.searched))
        {
            self.interpreter = Words {
                start: code.start,
                bytes: (code.end - code.start) as u32,
                value_at: BYTECODE_IN_FRAME,
                small_at: LENGTH_IN_BYTECODE,
                small_follows_value: 1,
                ..Words::default()
            };
        }
        if request.words.bytes == 0 {
            request.words = self.interpreter;
        }
    }

    fn rewrite(&mut self, sample: &Evidence<'_>, overlay: &mut Overlay, _: &mut Names) {
        // An interrupted frame may not have stored its bytecode yet.
        for (frame, clue) in sample.words().filter(|&(frame, _)| frame > 0) {
            if sample
                .frames
                .get(frame)
                .is_some_and(|&frame| self.interpreter.covers(frame))
            {
                overlay
                    .stand_ins
                    .push((clue.frame, RuntimeFrame::Bytecode(clue.value, clue.small)));
            }
        }
    }

    fn frame_pointers(&self) -> FramePointers {
        FramePointers::OnlyChoice
    }

    fn dialect(&self) -> Option<&'static Dialect> {
        Some(&DIALECT)
    }
}

/// `JS:*parse /app/a.js:10:5` is `parse`, whatever its tier. 10 is only where it starts, so it
/// takes a jitdump to give a line.
fn name(text: &str, source: Option<SourceLine<'_>>) -> Option<(Language, Line)> {
    let (kind, rest) = text.split_once(':')?;
    if !["JS", "LazyCompile", "Function", "Eval", "Script"].contains(&kind) {
        return None;
    }
    let rest = rest
        .strip_prefix('o')
        .filter(|rest| rest.starts_with(['*', '+']))
        .unwrap_or(rest);
    // The positions of baseline code are those of its bytecode.
    let source = source.filter(|_| !rest.starts_with('^'));
    let rest = rest
        .strip_prefix(['~', '^', '+', '*'])
        .map_or(rest, |rest| rest.trim_start_matches('\''));
    let (rest, line) = rest
        .rsplit_once(':')
        .and_then(|(rest, _column)| rest.rsplit_once(':'))?;
    // Both a name and a path can have spaces.
    let before_path = [" /", " file:", " node:"]
        .iter()
        .filter_map(|start| rest.find(start))
        .min();
    let (function, file) = rest.split_at(before_path.or(rest.rfind(' '))?);
    let (file, line): (_, u32) = (&file[1..], line.parse().ok()?);
    let function = if function.is_empty() {
        format!("(anonymous:{line})")
    } else {
        function.into()
    };
    // A line in another file is that of a function which was inlined.
    let line = source
        .filter(|source| source.0 == file || source.0.is_empty())
        .map(|source| source.1);
    Some((
        Language::JavaScript,
        Line {
            function,
            file: Some(file.into()).filter(|_| !file.is_empty()),
            line,
        },
    ))
}

fn advice(entries: &Entries) -> Option<&'static str> {
    match entries
        .dumped_names()
        .map(|mut names| names.any(|name| name.starts_with(b"JS:~")))
    {
        _ if entries.has_map() => None,
        None => Some(
            "JavaScript functions have no names; run node with --perf-basic-prof or --perf-prof",
        ),
        Some(false) => Some(
            "interpreted JavaScript has no names; add --interpreted-frames-native-stack to --perf-prof",
        ),
        Some(true) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tier_of_a_function_has_one_name() {
        let parts =
            |text| name(text, None).map(|(_, line)| (line.function, line.file.unwrap(), line.line));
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
            assert_eq!(name(&text, None).unwrap().1.function, "get outer");
        }
        assert_eq!(
            parts("JS:~open /my app/a.js:10:5"),
            Some(("open".into(), "/my app/a.js".into(), None))
        );
        assert_eq!(
            parts("JS:* node:path:7:1"),
            Some(("(anonymous:7)".into(), "node:path".into(), None))
        );
        assert_eq!(parts("RegExp:a:1:2"), None);
    }
}
