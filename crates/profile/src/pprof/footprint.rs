//! What a message would take in memory, found before it is decoded: two bytes are a whole sample.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::Error;
use crate::input::Budget;

/// Twice its size, since a growing vector may be half empty.
const NUMBER: usize = 16;
const LABEL: usize = 48;
const STRING: usize = 64;
const LINE: usize = 160;

/// The field numbers are those in [`super::proto`]. Damage is left for the decoder to report.
pub(super) fn check(message: &[u8]) -> Result<(), Error> {
    let mut budget = Budget::default();
    let numbers = |packed: &[u8]| NUMBER * packed.iter().filter(|&&byte| byte < 0x80).count().max(1);
    fields(message).try_for_each(|(tag, body)| {
        budget.spend(match tag {
            2 => {
                fields(body).fold(Budget::ENTRY, |sum, (tag, body)| sum + if tag == 3 { LABEL } else { numbers(body) })
            }
            4 => Budget::ENTRY + LINE * fields(body).filter(|&(tag, _)| tag == 4).count(),
            6 => STRING,
            13 => numbers(body),
            _ => Budget::ENTRY,
        })
    })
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
