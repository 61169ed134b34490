//! Checks the frames that either walker found against the code that they point into. Wrong unwind
//! information, or a register mistaken for a frame pointer, yields words that are not return
//! addresses; they must not become frames.
//!
//! A [`Site`] is what the code says of one frame, and [`vet`] judges a whole walk by its sites.

mod code;
mod site;
mod verdict;

pub use code::follows_indirect_call;
pub use site::Site;
pub use verdict::{Verdict, vet};
