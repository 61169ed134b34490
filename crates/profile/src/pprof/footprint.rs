//! What a message would take in memory, found before it is decoded: two bytes are a whole sample.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::Error;
use crate::input::{Budget, MOST_FRAMES};

/// Twice its size, since a growing vector may be half empty.
const NUMBER: usize = 16;
const LABEL: usize = 64;
const STRING: usize = 64;
const LINE: usize = 160;

/// The field numbers are those in [`super::proto`]. Damage is left for the decoder to report.
pub(super) fn check(message: &[u8]) -> Result<(), Error> {
    let mut budget = Budget::default();
    for (tag, body) in fields(message) {
        budget.spend(match tag {
            2 => sample(body)?,
            4 => {
                Budget::ENTRY
                    + LINE * within_depth(fields(body).filter(|&(tag, _)| tag == 4).count())?
            }
            6 => STRING,
            13 => NUMBER * numbers(body),
            _ => Budget::ENTRY,
        })?;
    }
    Ok(())
}

fn sample(message: &[u8]) -> Result<usize, Error> {
    let mut size = Budget::ENTRY;
    let mut locations = 0;
    for (tag, body) in fields(message) {
        if tag == 1 {
            locations += numbers(body);
            // One of them may be a truncation marker.
            within_depth(locations - 1)?;
        }
        size += if tag == 3 {
            LABEL
        } else {
            NUMBER * numbers(body)
        };
    }
    Ok(size)
}

fn within_depth(frames: usize) -> Result<usize, Error> {
    if frames > MOST_FRAMES {
        Err(Error::TooDeep)
    } else {
        Ok(frames)
    }
}

/// How many numbers a field has. One that is not packed has no bytes here, and is one number.
fn numbers(packed: &[u8]) -> usize {
    packed.iter().filter(|&&byte| byte < 0x80).count().max(1)
}

/// Each field's number, and its bytes if it has a length.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (tag, wire_type) = decode_key(&mut rest).ok()?;
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, tag, &mut rest, DecodeContext::default()).ok()?;
            return Some((tag, &[][..]));
        }
        let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
        Some((tag, rest.split_off(..length)?))
    })
}
