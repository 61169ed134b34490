//! Estimates what a message would take in memory before it is decoded. Two bytes of input can be a
//! whole sample, so the size of a file is no guide.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::proto;
use crate::Error;
use crate::formats::input::{Budget, MOST_FRAMES};

// The bytes that each takes once decoded. They allow for a growing vector being half empty.
const NUMBER_BYTES: usize = 16;
const LABEL_BYTES: usize = 64;
const STRING_BYTES: usize = 64;
const LINE_BYTES: usize = 160;

/// Refuses a message that is too large or too deep. Damage is left for the decoder to report.
pub(super) fn check(message: &[u8]) -> Result<(), Error> {
    let mut budget = Budget::default();
    for field in Fields(message) {
        let bytes = match field.number {
            proto::PROFILE_SAMPLE => memory_of_sample(field.content)?,
            proto::PROFILE_LOCATION => memory_of_location(field.content)?,
            proto::PROFILE_STRING => STRING_BYTES,
            proto::PROFILE_COMMENT => NUMBER_BYTES * field.count_numbers(),
            _ => Budget::ENTRY,
        };
        budget.spend(bytes)?;
    }
    Ok(())
}

fn memory_of_sample(message: &[u8]) -> Result<usize, Error> {
    let mut bytes = Budget::ENTRY;
    let mut locations = 0;
    for field in Fields(message) {
        if field.number == proto::SAMPLE_LOCATIONS {
            locations += field.count_numbers();
            // One of them may be a truncation marker.
            check_depth(locations - 1)?;
        }
        bytes += match field.number {
            proto::SAMPLE_LABEL => LABEL_BYTES,
            _ => NUMBER_BYTES * field.count_numbers(),
        };
    }
    Ok(bytes)
}

fn memory_of_location(message: &[u8]) -> Result<usize, Error> {
    let is_line = |field: &Field<'_>| field.number == proto::LOCATION_LINE;
    let lines = Fields(message).filter(is_line).count();
    check_depth(lines)?;
    Ok(Budget::ENTRY + LINE_BYTES * lines)
}

fn check_depth(frames: usize) -> Result<(), Error> {
    if frames > MOST_FRAMES {
        return Err(Error::TooDeep(MOST_FRAMES));
    }
    Ok(())
}

struct Field<'a> {
    number: u32,
    /// Empty unless the field is of the kind that states its length.
    content: &'a [u8],
}

impl Field<'_> {
    /// How many numbers it holds: one, unless it is a packed list. Each varint in such a list ends
    /// in its only byte below 0x80.
    fn count_numbers(&self) -> usize {
        let last_bytes = self.content.iter().filter(|&&byte| byte < 0x80);
        last_bytes.count().max(1)
    }
}

/// The fields in the rest of a message, up to its end or to any damage.
struct Fields<'a>(&'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        let rest = &mut self.0;
        if rest.is_empty() {
            return None;
        }
        let (number, wire_type) = decode_key(rest).ok()?;
        let mut content: &[u8] = &[];
        if wire_type == WireType::LengthDelimited {
            let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
            content = rest.split_off(..length)?;
        } else {
            skip_field(wire_type, number, rest, DecodeContext::default()).ok()?;
        }
        Some(Field { number, content })
    }
}
