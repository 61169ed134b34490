//! A release of a runtime that we cannot read.

use crate::generated::Log;
use crate::names::Names;
use crate::runtime::Evidence;
use crate::runtime::Overlay;
use crate::runtime::Program;
use crate::runtime::Runtime;
use unspool_linux::bpf::layout::Request;

/// It holds the note that says so.
#[derive(Clone)]
pub(crate) struct Unknown(pub(crate) String);

impl Program for Unknown {
    fn start(&self, _: u32, _: u64) -> Box<dyn Runtime> {
        Box::new(self.clone())
    }
}

impl Runtime for Unknown {
    fn request(&mut self, _: &mut Request, _: Option<&Log>) {}

    fn rewrite(&mut self, _: &Evidence<'_>, _: &mut Overlay, names: &mut Names) {
        names.note(&self.0);
    }
}
