//! What a profile's default measure adds up to, by function, by source line and by call.

mod calls;
mod function;
mod hottest;
mod narrowing;
mod ownership;
mod tree;
mod waits;

pub use calls::Call;
pub use function::Function;
pub use hottest::Hot;
pub(crate) use narrowing::without_runtime;
pub(crate) use ownership::{Ownership, charged, is_charged_to_own_code};
pub use tree::Branch;
pub use waits::Handover;
