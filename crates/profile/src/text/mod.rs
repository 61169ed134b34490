//! Numbers and names as people read them.

mod amount;
mod numbers;
mod printable;
mod shorten;

pub(crate) use numbers::decimal;
pub use numbers::{counted, grouped};
pub use printable::printable;
pub use shorten::shortened;
