//! The greenlet module, on which gevent and eventlet are built.
//!
//! Greenlets take turns on their thread's stack. Each starts where it was first switched to, and
//! what lies beyond that point belongs to other greenlets. A walk goes on through those frames as
//! if they were callers, so a stack must be ended at the module's frame.

use unspool_elf::Dynamic;

use crate::file::Contents;

pub(super) const MODULE: &str = "greenlet";

pub(super) fn recognise(exports: &Dynamic<'_>) -> Option<Contents> {
    // The module has had an underscore since release 1.0.
    let entry = exports.export("PyInit__greenlet");
    entry.or_else(|| exports.export("PyInit_greenlet"))?;
    Some(Contents::Module(MODULE))
}
