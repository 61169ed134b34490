//! Loads the DWARF sections of a file, and keeps them until its last address is named.

use std::borrow::Cow;

use gimli::SectionId;
use typed_arena::Arena;
use unspool_elf::Elf;

use super::reader::{Limits, Reader};
use crate::locate::Files;

/// An error of the ELF reader or of `gimli`; either is only shown.
pub(super) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What owns the sections of one binary.
pub(crate) struct Storage {
    contents: Arena<Cow<'static, [u8]>>,
    limits: Limits,
}

impl Storage {
    pub(crate) fn new(files: &Files) -> Self {
        let sections = files
            .with_dwarf()
            .map_or(&[][..], |(_, file)| file.sections());
        let code = sections.iter().filter(|section| section.is_code());
        Self {
            contents: Arena::new(),
            limits: Limits::new(code.map(|section| section.address.0).min().unwrap_or(1)),
        }
    }

    pub(super) fn sections(&self) -> Sections<'_> {
        Sections {
            contents: &self.contents,
            limits: &self.limits,
        }
    }
}

/// The sections that have been loaded for one binary, from all its debug files.
#[derive(Clone, Copy)]
pub(super) struct Sections<'a> {
    pub(super) contents: &'a Arena<Cow<'static, [u8]>>,
    pub(super) limits: &'a Limits,
}

impl<'a> Sections<'a> {
    /// The section of `file` that is called `name`. It is empty if there is none.
    pub(super) fn load(self, file: &Elf, id: SectionId, name: &str) -> Result<Reader<'a>> {
        match file.section(name) {
            Some(section) => Ok(self.keep(id, file.borrow_section(section)?)),
            None => Ok(self.empty(id)),
        }
    }

    /// The form that the section has in a `.dwo` or `.dwp` file.
    pub(super) fn load_split(self, file: &Elf, id: SectionId) -> Result<Reader<'a>> {
        match id.dwo_name() {
            Some(name) => self.load(file, id, name),
            None => Ok(self.empty(id)),
        }
    }

    /// Stands in for a section that is not needed.
    pub(super) fn empty(self, id: SectionId) -> Reader<'a> {
        self.keep(id, Vec::new())
    }

    pub(super) fn keep(self, id: SectionId, bytes: impl Into<Cow<'static, [u8]>>) -> Reader<'a> {
        Reader::new(self.contents.alloc(bytes.into()), id, self.limits)
    }
}
