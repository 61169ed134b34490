//! Steps frames in generated code that has no rules, neither in a jitdump nor from a runtime.
//!
//! The kernel walker can only follow such code's frame pointer. The user walker reads its
//! instructions, which show whether that is right, and what the rule is where it is not.

mod code;
mod instructions;
mod leaf;
mod skipped;

pub(crate) use code::GeneratedCode;
pub(crate) use leaf::{InterruptedFrame, Mended};
