//! Python's greenlet module, on which gevent and eventlet are built. It has no frames of its own to
//! name, but Python's reader must know where its code is.
//!
//! Greenlets take turns on their thread's stack. Each starts where it was first switched to, and
//! what lies beyond that point belongs to other greenlets. A walk goes on through those frames as
//! if they were callers.

use std::ops::Range;

use unspool_elf::{Dynamic, Elf, SegmentKind};

use crate::generated::Log;
use crate::names::Names;
use crate::runtime::Evidence;
use crate::runtime::Overlay;
use crate::runtime::Program;
use crate::runtime::Runtime;
use unspool_linux::bpf::layout::Request;

pub(crate) fn recognise(file: &Elf, tags: &Dynamic<'_>) -> Option<Box<dyn Program>> {
    // The module has had an underscore since release 1.0.
    tags.export("PyInit__greenlet")
        .or_else(|| tags.export("PyInit_greenlet"))?;
    let code = file.segments(SegmentKind::Code).next()?.addresses();
    Some(Box::new(Greenlet { code }))
}

struct Greenlet {
    code: Range<u64>,
}

impl Program for Greenlet {
    fn start(&self, _: u32, bias: u64) -> Box<dyn Runtime> {
        Box::new(Self {
            code: self.code.start.wrapping_add(bias)..self.code.end.wrapping_add(bias),
        })
    }
}

impl Runtime for Greenlet {
    fn request(&mut self, _: &mut Request, _: Option<&Log>) {}

    fn rewrite(&mut self, _: &Evidence<'_>, _: &mut Overlay, _: &mut Names) {}

    fn greenlet_code(&self) -> Option<Range<u64>> {
        Some(self.code.clone())
    }
}
