//! What the rest of the crate needs to know of machine code, in terms that suit any architecture.
//! `x86_64/` and `aarch64/` each implement [`InstructionSet`].

mod effect;
mod flow;
pub(crate) mod go;
mod meet;
mod set;
mod unframed;

pub(crate) use effect::{Decoded, Effect, Value};
pub use flow::Flow;
pub(crate) use flow::Flows;
pub(crate) use meet::if_equal;
pub use set::LONGEST_CALL;
pub(crate) use set::{Infer, InstructionSet};
pub use unframed::{Slot, Unframed};
