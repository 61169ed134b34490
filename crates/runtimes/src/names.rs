//! The frames that are named while recording, since what names them does not outlive their process.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use unspool_profile::{Code, Language, Line};

/// An index into [`Names::by_id`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NameId(pub u32);

/// A frame that a runtime has named.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// Its language, and how it runs.
    pub code: Code,
    /// The inlined functions, innermost first, then the function that holds them.
    pub lines: Vec<Line>,
}

/// The names of one part of a recording, each kept once.
#[derive(Default)]
pub struct Names {
    ids: FxHashMap<Name, NameId>,
    /// What the user should know of the names that are missing.
    pub notes: BTreeSet<String>,
    /// Counts the parts of the recording. An id holds only within its own part.
    pub(crate) epoch: u64,
}

impl Names {
    /// Notes name a process's files, and a storm of processes must not bury the summary.
    const MAX_NOTES: usize = 8;

    /// Empty names for the next part, whose ids are not taken for these.
    pub fn successor(&self) -> Self {
        Self {
            epoch: self.epoch + 1,
            ..Self::default()
        }
    }

    /// The id of a name.
    pub fn intern(&mut self, code: Code, lines: Vec<Line>) -> NameId {
        let next = NameId(self.ids.len() as u32);
        *self.ids.entry(Name { code, lines }).or_insert(next)
    }

    /// The id of generated code that is no function of the program's.
    pub(crate) fn stub(&mut self, name: &str) -> NameId {
        let line = Line {
            function: name.into(),
            ..Line::default()
        };
        self.intern(Code::jit(Language::Unknown), vec![line])
    }

    /// Adds to [`Names::notes`].
    pub fn note(&mut self, text: &str) {
        if self.notes.len() < Self::MAX_NOTES && !self.notes.contains(text) {
            self.notes.insert(text.into());
        }
    }

    /// Every name, at the index of its id.
    pub fn by_id(&self) -> Vec<Name> {
        let mut names: Vec<_> = self.ids.iter().collect();
        names.sort_unstable_by_key(|(_, id)| id.0);
        names.into_iter().map(|(name, _)| name.clone()).collect()
    }
}
