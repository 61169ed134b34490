//! The steps of displayed stacks. A site is a function at a line of its source, whatever the
//! address.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use crate::display::{Label, labels_of, truncation_marker};
use crate::nearness::Nearness;
use crate::{Frame, FrameKind, Line, Profile, Stack, printable, shortened};

/// A function, a file, a line's number and its text. All but the function may be unknown.
type SourceLine<'a> = (u32, Option<u32>, Option<u32>, Option<Cow<'a, str>>);

/// What the page's table has room for in a window of ordinary size.
const NAME_WIDTH: usize = 60;

/// Tables that point into each other. `ProfileData` in `viewer/model.js` documents them.
#[derive(Default, Serialize)]
pub(super) struct Sites<'a> {
    functions: Table<(String, &'static str)>,
    labels: Table<(u32, &'static str)>,
    files: Table<Cow<'a, str>>,
    lines: Table<SourceLine<'a>>,
    sites: Table<(u32, Option<u32>, u8)>,
}

impl<'a> Sites<'a> {
    pub(super) fn thread_label(&mut self, name: &str) -> u32 {
        self.label(Label::new(name, None)).1
    }

    /// By function, for those whose names are long.
    pub(super) fn short_names(&self) -> BTreeMap<u32, String> {
        let (names, functions): (Vec<_>, Vec<_>) = self
            .functions
            .0
            .iter()
            .map(|((name, _), &function)| (name.as_str(), function))
            .unzip();
        let short = functions
            .into_iter()
            .zip(shortened(&names, NAME_WIDTH))
            .zip(names);
        short
            .filter(|((_, short), name)| short != name)
            .map(|(entry, _)| entry)
            .collect()
    }

    /// The sites of each of the profile's stacks, root first.
    pub(super) fn of_stacks(&mut self, profile: &'a Profile) -> Vec<Vec<u32>> {
        let frames: Vec<_> = profile
            .frames
            .iter()
            .map(|frame| self.of_frame(profile, frame))
            .collect();
        let of_stack = |stack: &Stack| {
            let marker = stack.truncated.as_deref().map(|reason| self.marker(reason));
            let mut sites = Vec::with_capacity(stack.frames.len() + 1);
            sites.extend(marker);
            stack
                .frames
                .iter()
                .rev()
                .for_each(|id| sites.extend_from_slice(&frames[id.0 as usize]));
            sites
        };
        profile.stacks.iter().map(of_stack).collect()
    }

    fn of_frame(&mut self, profile: &'a Profile, frame: &'a Frame) -> Vec<u32> {
        let mut lines = frame.lines.iter().rev();
        let site = |label| {
            let (function, label) = self.label(label);
            let source = lines.next();
            let line = self.line(profile, function, source);
            self.sites.intern((
                label,
                Some(line),
                Nearness::of(profile, frame, source) as u8,
            ))
        };
        labels_of(profile, frame).map(site).collect()
    }

    fn marker(&mut self, reason: &str) -> u32 {
        let (_, label) = self.label(Label::new(
            &truncation_marker(reason),
            Some(FrameKind::Truncated),
        ));
        self.sites.intern((label, None, 0))
    }

    /// The numbers of a label's function and of the label.
    fn label(&mut self, Label { name, kind }: Label) -> (u32, u32) {
        let (realm, kind) = match kind {
            Some(FrameKind::Native) => ("user", "native"),
            Some(FrameKind::Inlined) => ("user", "inlined"),
            Some(FrameKind::Jit) => ("user", "jit"),
            Some(FrameKind::Interpreted) => ("user", "interpreted"),
            Some(FrameKind::Kernel) => ("kernel", "kernel"),
            Some(FrameKind::Truncated) => ("truncated", "truncated"),
            None => ("thread", "thread"),
        };
        let function = self.functions.intern((name, realm));
        (function, self.labels.intern((function, kind)))
    }

    fn line(&mut self, profile: &'a Profile, function: u32, source: Option<&'a Line>) -> u32 {
        let file = source.and_then(|source| source.file.as_ref());
        let number = file.and(source.and_then(|source| source.line));
        let text = file
            .zip(number)
            .and_then(|(file, number)| profile.sources.get(&(file.clone(), number)));
        let file = file.map(|file| self.files.intern(printable(file)));
        self.lines.intern((
            function,
            file,
            number,
            text.map(|text| printable(text.trim())),
        ))
    }
}

/// Numbers values in the order that they are first seen, and is written as an array in that order.
struct Table<T>(FxHashMap<T, u32>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Eq + Hash> Table<T> {
    fn intern(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_unstable_by_key(|&(_, &number)| number);
        serializer.collect_seq(entries.into_iter().map(|(value, _)| value))
    }
}
