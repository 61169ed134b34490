//! A batch: a profile, and which parts of it are *settled*. Those are not to be sent again, since
//! the backend has taken them or never will.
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
        let settled = vec![self];
        Appendix { settled }.encode_to_vec()
    }

    fn is_part_of(&self, profile: &Profile) -> bool {
        let is_sample = |&index: &u32| (index as usize) < profile.samples.len();
        (self.measure as usize) < profile.measures.len() && self.samples.iter().all(is_sample)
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

/// A profile with its bytes for the spool. Making it takes time, and needs no lock on the spool.
pub(crate) struct NewBatch {
    pub(super) profile: Profile,
    pub(super) bytes: Vec<u8>,
    pub(super) samples: u64,
}

impl NewBatch {
    /// `None` if the profile has nothing to send.
    pub(crate) fn new(profile: Profile) -> Option<Self> {
        let mut samples = 0u64;
        for index in 0..profile.measures.len() as u32 {
            let count = count_samples(&profile, MeasureId(index), &profile.samples);
            samples = samples.saturating_add(count);
        }
        if samples == 0 {
            return None;
        }
        Some(Self {
            bytes: version_2::encode(&profile),
            profile,
            samples,
        })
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
