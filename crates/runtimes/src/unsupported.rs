//! A release of a runtime that we cannot read. It keeps its native frames, and gets one note.

use crate::file::Contents;
use crate::names::Names;
use crate::runtime::{Build, Runtime, Target};
use crate::sample::{RuntimeFrames, Sample};

#[derive(Clone)]
pub(crate) struct Unsupported {
    pub(crate) note: String,
}

impl Unsupported {
    /// A file of `release`, which is not among the `known` ones.
    pub(crate) fn contents(release: &str, known: &str) -> Contents {
        Contents::Runtime(Box::new(Self {
            note: format!("{release} is shown by its native frames; unspool reads {known}"),
        }))
    }
}

impl Build for Unsupported {
    fn start(&self, _: Target) -> Box<dyn Runtime> {
        Box::new(self.clone())
    }
}

impl Runtime for Unsupported {
    fn name(&mut self, _: &Sample<'_>, _: &mut RuntimeFrames, names: &mut Names) {
        names.note(&self.note);
    }
}
