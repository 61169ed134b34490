//! The steps of the page's stacks. A site is a function at a line of its source, whatever the
//! address.
//!
//! The rows of these tables are tuple structs so that each becomes a JSON array, which keeps the
//! page small. `ProfileData` in `viewer/model.js` documents them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::Ownership;
use crate::display::{Caption, Kind, ShownFunction, functions_in};
use crate::numbering::Numbering;
use crate::{Frame, Profile, Stack, printable, shortened};

/// What the page's table has room for in a window of ordinary size.
const NAME_WIDTH: usize = 60;

/// A name, and the scope in which it stands for one function.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct FunctionRow(String, &'static str);

/// A function and a kind.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct CaptionRow(u32, &'static str);

/// A function, a file, a line's number and its text. All but the function may be unknown.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct LineRow<'a>(u32, Option<u32>, Option<u32>, Option<Cow<'a, str>>);

/// A caption, a line, and an [`Ownership`] as a number.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct SiteRow(u32, Option<u32>, u8);

/// Tables whose rows point into each other by number.
#[derive(Default, Serialize)]
pub(super) struct Sites<'a> {
    functions: Numbering<FunctionRow>,
    captions: Numbering<CaptionRow>,
    files: Numbering<Cow<'a, str>>,
    lines: Numbering<LineRow<'a>>,
    sites: Numbering<SiteRow>,
}

impl<'a> Sites<'a> {
    pub(super) fn thread_caption(&mut self, name: &str) -> u32 {
        self.caption(Caption::new(name, Kind::Thread))
    }

    /// By function, for those whose names are long.
    pub(super) fn short_names(&self) -> BTreeMap<u32, String> {
        let functions = self.functions.iter();
        let names: Vec<_> = functions.map(|FunctionRow(name, _)| &name[..]).collect();
        let mut short_names = BTreeMap::new();
        for (function, short) in shortened(&names, NAME_WIDTH).into_iter().enumerate() {
            if short != names[function] {
                short_names.insert(function as u32, short);
            }
        }
        short_names
    }

    /// The sites of each of the profile's stacks and then of `others`, root first.
    pub(super) fn of_stacks(&mut self, profile: &'a Profile, others: &[Stack]) -> Vec<Vec<u32>> {
        let mut sites_by_frame = Vec::with_capacity(profile.frames.len());
        for frame in &profile.frames {
            sites_by_frame.push(self.of_frame(profile, frame));
        }
        let mut stacks = Vec::with_capacity(profile.stacks.len() + others.len());
        for stack in profile.stacks.iter().chain(others) {
            let mut sites = Vec::with_capacity(stack.frames.len() + 1);
            if let Some(reason) = &stack.truncated {
                sites.push(self.of_truncation(reason));
            }
            for id in stack.frames.iter().rev() {
                sites.extend_from_slice(&sites_by_frame[id.index()]);
            }
            stacks.push(sites);
        }
        stacks
    }

    fn of_frame(&mut self, profile: &'a Profile, frame: &'a Frame) -> Vec<u32> {
        let mut sites = Vec::new();
        for shown in functions_in(profile, frame) {
            let caption = self.caption(shown.caption.clone());
            let CaptionRow(function, _) = self.captions[caption];
            let line = self.line(profile, function, &shown);
            let ownership = Ownership::of(profile, frame, shown.source);
            sites.push(
                self.sites
                    .number(SiteRow(caption, Some(line), ownership as u8)),
            );
        }
        sites
    }

    fn of_truncation(&mut self, reason: &str) -> u32 {
        let caption = self.caption(Caption::truncated(reason));
        // With the lowest rank, a marker is charged only for a stack that has nothing else.
        self.sites
            .number(SiteRow(caption, None, Ownership::Kernel as u8))
    }

    fn caption(&mut self, caption: Caption) -> u32 {
        let (scope, kind) = match caption.kind {
            Kind::Native => ("user", "native"),
            Kind::Inlined => ("user", "inlined"),
            Kind::Jit => ("user", "jit"),
            Kind::Interpreted => ("user", "interpreted"),
            Kind::Kernel => ("kernel", "kernel"),
            Kind::Truncated => ("truncated", "truncated"),
            Kind::Thread => ("thread", "thread"),
        };
        let function = self.functions.number(FunctionRow(caption.name, scope));
        self.captions.number(CaptionRow(function, kind))
    }

    fn line(&mut self, profile: &'a Profile, function: u32, shown: &ShownFunction<'a>) -> u32 {
        let number = shown.line_in_file();
        let mut text = None;
        if let Some(file) = shown.file()
            && let Some(number) = number
            && let Some(source) = profile.sources.get(&(file.to_owned(), number))
        {
            text = Some(printable(source.trim()));
        }
        let file = shown.file().map(|file| self.files.number(printable(file)));
        self.lines.number(LineRow(function, file, number, text))
    }
}
