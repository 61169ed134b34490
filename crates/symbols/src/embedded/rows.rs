//! The names of all addresses of a file, with each string and each chain of inlined calls once.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::opcodes::Place;
use crate::request::{Line, Location};

/// A function, or a call that has been inlined. Its numbers are indices into [`Rows`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Scope {
    pub(super) function: u32,
    /// The scope that it is inlined into, and where that calls it.
    pub(super) caller: Option<(u32, Place)>,
}

/// It holds from its address up to that of the next.
pub(super) struct Row {
    pub(super) address: u64,
    /// The innermost scope and the place in it. `None` if the code has no name.
    pub(super) position: Option<(u32, Place)>,
}

#[derive(Default)]
pub(super) struct Rows {
    /// Each with the first place that it was seen at.
    pub(super) functions: IndexMap<String, Place, FxBuildHasher>,
    pub(super) files: IndexSet<String, FxBuildHasher>,
    pub(super) scopes: IndexSet<Scope, FxBuildHasher>,
    pub(super) rows: Vec<Row>,
}

impl Rows {
    /// Addresses must rise.
    pub(super) fn push(&mut self, location: Location) {
        let mut position = None;
        for Line {
            function,
            file,
            line,
        } in location.lines.into_iter().rev()
        {
            let place = Place {
                file: file.map_or(0, |path| self.files.insert_full(path).0 as u32 + 1),
                line: line.unwrap_or(0),
            };
            let entry = self.functions.entry(function);
            let scope = Scope {
                function: entry.index() as u32,
                caller: position,
            };
            entry.or_insert(place);
            position = Some((self.scopes.insert_full(scope).0 as u32, place));
        }
        if self.rows.last().and_then(|last| last.position) != position {
            self.rows.push(Row {
                address: location.address.0,
                position,
            });
        }
    }
}
