//! The history of a heap as text for a comment.
//!
//! It is base64 of varints: a hash of the samples, the time of the peak, each sample's bytes at the
//! peak, and then for each change the microseconds since the one before, the index of its sample, and
//! its bytes in zigzag form.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::encoding::{decode_varint, encode_varint};

use crate::{HeapChange, HeapHistory, Measure, Profile};

/// This bounds the reader's memory.
const MOST_CHANGES: usize = 1 << 24;

/// Tools that filter or merge a profile keep its comments, so the history must say which samples it is
/// of. This is FNV-1a of what each has allocated.
fn hash_of_samples(profile: &Profile) -> Option<u64> {
    let allocated = profile.measure_named(Measure::ALLOC_SPACE)?;
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for sample in &profile.samples {
        hash = (hash ^ sample.values[allocated.index()]).wrapping_mul(0x100_0000_01b3);
    }
    Some(hash)
}

pub(super) fn encode(profile: &Profile) -> Option<String> {
    let history = profile.heap_history.as_ref()?;
    let mut bytes = Vec::new();
    encode_varint(hash_of_samples(profile)?, &mut bytes);
    encode_varint(history.peak_time, &mut bytes);
    for &held in &history.at_peak {
        encode_varint(held, &mut bytes);
    }
    let mut time = 0;
    for change in &history.changes {
        encode_varint(change.time - time, &mut bytes);
        encode_varint(change.sample.into(), &mut bytes);
        encode_varint(
            (change.bytes << 1 ^ change.bytes >> 63).cast_unsigned(),
            &mut bytes,
        );
        time = change.time;
    }
    Some(BASE64_STANDARD.encode(bytes))
}

/// `None` if it is damaged, or of other samples.
pub(super) fn decode(text: &str, profile: &Profile) -> Option<HeapHistory> {
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    let mut rest = bytes.as_slice();
    if decode_varint(&mut rest).ok()? != hash_of_samples(profile)? {
        return None;
    }
    let mut history = HeapHistory {
        peak_time: decode_varint(&mut rest).ok()?,
        ..HeapHistory::default()
    };
    let mut peak = 0u64;
    for _ in &profile.samples {
        let held = decode_varint(&mut rest).ok()?;
        peak = peak.checked_add(held)?;
        history.at_peak.push(held);
    }
    let mut held = vec![0u64; profile.samples.len()];
    let mut time = 0u64;
    while !rest.is_empty() {
        time = time.checked_add(decode_varint(&mut rest).ok()?)?;
        let sample = u32::try_from(decode_varint(&mut rest).ok()?).ok()?;
        let zigzag = decode_varint(&mut rest).ok()?;
        let bytes = (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed();
        let level = held.get_mut(sample as usize)?;
        *level = level.checked_add_signed(bytes)?;
        if history.changes.len() == MOST_CHANGES {
            return None;
        }
        history.changes.push(HeapChange {
            time,
            sample,
            bytes,
        });
    }
    Some(history)
}
