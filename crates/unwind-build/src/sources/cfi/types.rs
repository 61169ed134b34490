//! Short names for gimli's types.

use gimli::{CommonInformationEntry, EndianSlice, LittleEndian};

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Cie<'a> = CommonInformationEntry<Bytes<'a>>;
