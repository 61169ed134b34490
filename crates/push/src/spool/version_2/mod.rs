//! Version 2 of a batch. It has the tables of a profile field for field, so any measure, label and
//! language comes back as it went in.

mod decode;
mod encode;
mod proto;

pub(super) use decode::decode;
pub(super) use encode::encode;
