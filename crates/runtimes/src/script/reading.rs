//! Collects the items of a thread that is read from user space.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use unspool_unwind::MAX_FRAMES;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::functions::{Function, Functions, Lines};
use super::layout::{
    Item, SCRIPT_BROKEN, SCRIPT_FRAME, SCRIPT_LEFT_OUT, SCRIPT_SOMEWHERE, SCRIPT_TOO_DEEP,
};
use crate::settled::Watchable;

/// No list takes more steps than this, unless it goes round in a circle.
const MAX_STEPS: usize = 4 * MAX_FRAMES;

/// Why a list of frames was not read to its end.
pub(crate) enum Stop {
    Broken,
    TooDeep,
}

/// The items that the kernel walker would have sent.
pub(crate) struct Reading<'a> {
    functions: &'a mut Functions,
    items: Vec<Item>,
    frames: usize,
    steps: usize,
}

impl<'a> Reading<'a> {
    /// Gives the items that `read` adds. Their functions go into `functions`.
    pub(super) fn of(
        functions: &'a mut Functions,
        read: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Vec<Item> {
        let mut reading = Self {
            functions,
            items: Vec::new(),
            frames: 0,
            steps: 0,
        };
        match read(&mut reading) {
            Ok(()) => {}
            Err(Stop::Broken) => reading.add(SCRIPT_BROKEN, 0),
            Err(Stop::TooDeep) => reading.add(SCRIPT_TOO_DEEP, 0),
        }
        reading.items
    }

    /// A reader calls this each time that it follows a link.
    pub(crate) fn count_step(&mut self) -> Result<(), Stop> {
        self.steps += 1;
        if self.steps > MAX_STEPS || self.frames >= MAX_FRAMES {
            return Err(Stop::TooDeep);
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, kind: u32, value: u64) {
        self.items.push(Item {
            kind,
            position: 0,
            value,
        });
    }

    /// A function is known by its name and file alone, so that its key is the same wherever it is.
    pub(crate) fn add_frame(&mut self, function: Function, position: u32) {
        let file = FxBuildHasher.hash_one(&function.file);
        let key = xxh3_64_with_seed(function.name.as_bytes(), file);
        self.items.push(Item {
            kind: SCRIPT_FRAME,
            position: function.lines.at(position).unwrap_or(SCRIPT_SOMEWHERE),
            value: key,
        });
        self.frames += 1;
        let lines = Lines::Positions;
        self.functions.add(key, Function { lines, ..function });
    }
}

impl Watchable for Item {
    const LEFT_OUT: Self = Self {
        kind: SCRIPT_LEFT_OUT,
        position: 0,
        value: 0,
    };

    fn value(&self) -> u64 {
        self.value
    }

    fn position(&self) -> Option<u32> {
        (self.kind == SCRIPT_FRAME).then_some(self.position)
    }

    fn forget_position(&mut self) {
        self.position = SCRIPT_SOMEWHERE;
    }

    fn is_unusable(&self) -> bool {
        self.kind == SCRIPT_BROKEN
    }
}
