//! A release of a runtime that we cannot read. It keeps its native frames, and gets one note.

use crate::names::Names;
use crate::runtime::{Build, Runtime, Target};
use crate::sample::{RuntimeFrames, Sample};

#[derive(Clone)]
pub(crate) struct Unsupported {
    pub(crate) note: String,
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
