//! Our end of the library that `--heap` preloads into a command. Its C is in `preload/` at the top
//! of the repository.

mod channel;
pub mod layout;
mod preload;

pub use channel::{Channel, Reports};
pub use preload::Preload;
