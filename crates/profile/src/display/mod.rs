//! What threads and frames are called, so that all outputs agree.

mod caption;
mod made_up_names;

pub(crate) use caption::{Caption, Kind, ShownFunction, bare_root, functions_in};
pub(crate) use made_up_names::{file_name, placeholder, truncation_marker, truncation_reason};
