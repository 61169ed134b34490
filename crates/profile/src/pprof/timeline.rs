//! The timeline as text for a comment. A sample with a time label for each moment would repeat its
//! whole stack.
//!
//! It is base64 of varints. For each moment: the microseconds since the one before; twice the index
//! of its sample, plus one if a count follows; and the count, unless that is 1.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::encoding::{decode_varint, encode_varint};

use crate::{Moment, Profile};

/// Two bytes of input are 24 in memory.
const MOST_MOMENTS: usize = 1 << 24;

/// `None` if there is no timeline, or one too long to be read back.
pub(super) fn encode(timeline: &[Moment]) -> Option<String> {
    if timeline.is_empty() || timeline.len() > MOST_MOMENTS {
        return None;
    }
    let (mut bytes, mut time) = (Vec::new(), 0);
    for moment in timeline {
        encode_varint(moment.time.saturating_sub(time), &mut bytes);
        time = time.max(moment.time);
        encode_varint(
            u64::from(moment.sample) << 1 | u64::from(moment.count != 1),
            &mut bytes,
        );
        if moment.count != 1 {
            encode_varint(moment.count, &mut bytes);
        }
    }
    Some(BASE64_STANDARD.encode(bytes))
}

/// `None` unless it adds up to the samples: tools that filter or merge a profile keep its comments.
pub(super) fn decode(text: &str, profile: &Profile) -> Option<Vec<Moment>> {
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    let mut missing: Vec<_> = profile
        .samples
        .iter()
        .map(|sample| profile.value(sample))
        .collect();
    let (mut rest, mut timeline, mut time) = (bytes.as_slice(), Vec::new(), 0u64);
    while !rest.is_empty() && timeline.len() < MOST_MOMENTS {
        let mut next = || decode_varint(&mut rest).ok();
        time = time.checked_add(next()?)?;
        let word = next()?;
        let count = if word & 1 == 0 {
            1
        } else {
            next().filter(|&count| count > 0)?
        };
        let sample = u32::try_from(word >> 1).ok()?;
        let missing = missing.get_mut(sample as usize)?;
        *missing = missing.checked_sub(count)?;
        timeline.push(Moment {
            time,
            sample,
            count,
        });
    }
    (rest.is_empty() && missing.iter().all(|&count| count == 0)).then_some(timeline)
}
