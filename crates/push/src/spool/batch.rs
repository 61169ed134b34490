//! A batch: a profile, and which parts of it are not to be sent again.
//!
//! In both versions its bytes are a protocol buffer. Such messages read as one when they follow
//! each other, so a part is settled by appending a few bytes, and the profile is never rewritten.

use prost::Message;
use unspool_profile::{MeasureId, Profile, Sample};

use super::{version_1, version_2};

pub(crate) struct Batch {
    pub(crate) profile: Profile,
    pub(crate) settled: Vec<Settled>,
}

/// A request that the backend has taken, or never will.
#[derive(Message)]
pub(crate) struct Settled {
    /// Indexes into the profile's samples.
    #[prost(uint32, repeated, tag = "1")]
    pub(crate) samples: Vec<u32>,
    /// An index into its measures. Zero takes no bytes, so what is appended to a batch of version
    /// 1, which has one measure, is what version 1 would have appended.
    #[prost(uint32, tag = "2")]
    pub(crate) measure: u32,
}

/// The field that both versions have. Fields 1 and 2 are each version's own.
#[derive(Message)]
struct Appendix {
    #[prost(message, repeated, tag = "3")]
    settled: Vec<Settled>,
}

impl Settled {
    /// What to append to the batch.
    pub(super) fn into_appendix(self) -> Vec<u8> {
        Appendix {
            settled: vec![self],
        }
        .encode_to_vec()
    }

    fn is_part_of(&self, profile: &Profile) -> bool {
        (self.measure as usize) < profile.measures.len()
            && self
                .samples
                .iter()
                .all(|&index| (index as usize) < profile.samples.len())
    }
}

impl Batch {
    /// `None` if it is damaged.
    pub(super) fn decode(version: u32, bytes: &[u8]) -> Option<Self> {
        let profile = match version {
            1 => version_1::decode(bytes)?,
            2 => version_2::decode(bytes)?,
            _ => return None,
        };
        let Appendix { settled } = Appendix::decode(bytes).ok()?;
        if !settled.iter().all(|request| request.is_part_of(&profile)) {
            return None;
        }
        Some(Self { profile, settled })
    }
}

/// How many samples these are, for the counts that the user sees. Bytes or microseconds cannot be
/// added to CPU samples, so in any other measure each value that is not zero counts as one.
pub(crate) fn count_samples<'a>(
    profile: &Profile,
    measure: MeasureId,
    samples: impl IntoIterator<Item = &'a Sample>,
) -> u64 {
    let values = samples
        .into_iter()
        .map(|sample| sample.values[measure.index()]);
    if profile.measures[measure.index()].is_samples() {
        values.fold(0, u64::saturating_add)
    } else {
        values.filter(|&value| value > 0).count() as u64
    }
}
