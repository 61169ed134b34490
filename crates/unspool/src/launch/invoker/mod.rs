//! The invoker is the user who ran us through sudo. A command is to run as they would have run it,
//! and the files that we write are to be theirs.

mod account;
mod environment;
mod user;

pub(crate) use account::{account, take_descriptors, variable};
pub(crate) use user::{find, with_their_rights};
