//! A table that owns its arrays, and the encoder that fills them. [`unspool_unwind::table`]
//! describes the encoding.

mod embedded;
mod encoder;
mod owned;

pub use embedded::EmbeddedTable;
pub(crate) use encoder::Encoder;
pub use owned::{Row, Table};
