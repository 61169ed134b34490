//! The timeline as text for a comment. pprof's own way, a sample with a time label for each moment,
//! would repeat the whole stack every time.
//!
//! It is base64 of varints. For each moment: the microseconds since the one before; twice the index
//! of its sample, plus one if a count follows; and the count, unless that is 1.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::encoding::{decode_varint, encode_varint};

use crate::{Moment, Profile};

/// This bounds the reader's memory: a moment can be two bytes in a file, and is 24 once read.
const MOST_MOMENTS: usize = 1 << 24;
/// The bit beside a sample's index which says that a count follows.
const HAS_COUNT: u64 = 1;

/// `None` if there is no timeline, or one too long to be read back.
pub(super) fn encode(timeline: &[Moment]) -> Option<String> {
    if timeline.is_empty() || timeline.len() > MOST_MOMENTS {
        return None;
    }
    let mut bytes = Vec::new();
    let mut time = 0;
    for moment in timeline {
        encode_varint(moment.time.saturating_sub(time), &mut bytes);
        time = time.max(moment.time);
        let shifted_index = u64::from(moment.sample) << 1;
        if moment.count == 1 {
            encode_varint(shifted_index, &mut bytes);
        } else {
            encode_varint(shifted_index | HAS_COUNT, &mut bytes);
            encode_varint(moment.count, &mut bytes);
        }
    }
    Some(BASE64_STANDARD.encode(bytes))
}

/// `None` unless it adds up to each sample's value in the default measure. It may not, since tools
/// that filter or merge a profile keep its comments.
pub(super) fn decode(text: &str, profile: &Profile) -> Option<Vec<Moment>> {
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    let mut rest = bytes.as_slice();
    let mut values_left: Vec<_> = profile.samples.iter().map(|it| profile.value(it)).collect();
    let mut timeline = Vec::new();
    let mut time = 0;
    while !rest.is_empty() {
        if timeline.len() == MOST_MOMENTS {
            return None;
        }
        let moment = decode_moment(&mut rest, time)?;
        let left = values_left.get_mut(moment.sample as usize)?;
        *left = left.checked_sub(moment.count)?;
        time = moment.time;
        timeline.push(moment);
    }
    let adds_up = values_left.iter().all(|&left| left == 0);
    adds_up.then_some(timeline)
}

/// Takes one moment from the start of `bytes`.
fn decode_moment(bytes: &mut &[u8], previous_time: u64) -> Option<Moment> {
    let time = previous_time.checked_add(decode_varint(bytes).ok()?)?;
    let word = decode_varint(bytes).ok()?;
    let mut count = 1;
    if word & HAS_COUNT != 0 {
        count = decode_varint(bytes).ok()?;
    }
    if count == 0 {
        return None;
    }
    Some(Moment {
        time,
        sample: u32::try_from(word >> 1).ok()?,
        count,
    })
}
