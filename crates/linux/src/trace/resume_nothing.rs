//! Stands in for `resume.rs` where a call that has been cut short cannot be carried on.

use std::io;

#[derive(Default)]
pub(super) struct Resumer {}

impl Resumer {
    pub(super) fn resume(&mut self, _: u32) -> io::Result<bool> {
        Ok(false)
    }

    pub(super) fn at_system_call(&mut self, _: u32) -> io::Result<bool> {
        Ok(false)
    }

    pub(super) fn cancel(&mut self, _: u32) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn forget(&mut self, _: u32) {}
}
