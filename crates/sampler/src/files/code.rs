//! What a file's instructions say about the frames in it.
//!
//! A table alone cannot tell whether a word on the stack is a return address, or what to do in code
//! that has no rule. The answers depend only on the file, so each is read once, by a worker, and
//! kept.

use rustc_hash::FxHashMap;
use unspool_elf::{FileOffset, Source};
use unspool_linux::bpf::layout::LEAF_CODE_BYTES;
use unspool_unwind_build::{Site, Table, Unframed, follows_indirect_call};

/// What a frame was doing when its sample was taken.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Activity {
    /// It was interrupted, by the sample or by a signal.
    Interrupted,
    /// It had called code in a file.
    CallingFile,
    /// It had called generated code, so it may have been found through a frame pointer.
    CallingGeneratedCode,
}

impl Activity {
    pub(crate) const COUNT: usize = 3;
}

/// Something that only a file's instructions can tell.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Question {
    /// Can a frame with this lookup address be on a stack?
    Site(FileOffset, Activity),
    /// What do the next instructions show of a frame that was interrupted here, and has no rule?
    Leaf(FileOffset),
    /// Does a call through a register or memory end here?
    IndirectCall(FileOffset),
}

#[derive(Clone)]
pub(super) enum Answer {
    Site(Site),
    Leaf(Option<Box<Unframed>>),
    IndirectCall(bool),
}

/// The questions that have been asked of one file.
#[derive(Default)]
pub(super) struct CodeCache {
    /// `None` while a worker has yet to answer.
    pub(super) answers: FxHashMap<Question, Option<Answer>>,
}

impl Question {
    /// `source` is `None` if the file cannot be read. A frame is then believed.
    pub(super) fn answer(self, table: &Table, source: Option<&Source>) -> Answer {
        match self {
            Self::Site(offset, Activity::Interrupted) => {
                Answer::Site(Site::interrupted(offset, table))
            }
            Self::Site(offset, activity) => {
                let mut site = Site::calling(offset, table, source);
                if activity == Activity::CallingGeneratedCode
                    && let Some(source) = source
                {
                    site = site.calling_unseen(table, source);
                }
                Answer::Site(site)
            }
            Self::Leaf(offset) => {
                let code =
                    source.and_then(|source| source.read(offset, LEAF_CODE_BYTES as u64).ok());
                Answer::Leaf(code.and_then(|code| Unframed::of(&code)).map(Box::new))
            }
            Self::IndirectCall(offset) => Answer::IndirectCall(
                source.is_some_and(|source| follows_indirect_call(source, offset)),
            ),
        }
    }
}
