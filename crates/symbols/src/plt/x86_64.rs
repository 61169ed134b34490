//! The stubs of GNU ld, gold, lld and mold, each 8 or 16 bytes long:
//!
//! ```text
//! [endbr64]  [mov $index, %r11d]  [bnd] jmp *slot(%rip)  ...
//!  endbr64    push $index         [bnd] jmp resolver           the lazy half, under IBT
//! ```

use super::{Code, Reference};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// What the stub that holds `address` may refer to. Operands can look like code, so the caller
/// checks each.
pub(super) fn references(code: &Code, address: u64) -> impl Iterator<Item = Reference> {
    [address & !7, (address & !7).wrapping_sub(8)]
        .into_iter()
        .filter_map(move |start| {
            let (reference, size) = decode(code.from(start)?, start)?;
            (address - start < size).then_some(reference)
        })
}

fn decode(stub: &[u8], start: u64) -> Option<(Reference, u64)> {
    let rest = match stub.strip_prefix(&ENDBR64) {
        Some(&[0x68, a, b, c, d, 0xe9, ..] | &[0x68, a, b, c, d, 0xf2, 0xe9, ..]) => {
            return Some((Reference::Index(u32::from_le_bytes([a, b, c, d])), 16));
        }
        Some(rest) => rest,
        None => stub,
    };
    let rest = if rest.starts_with(&[0x41, 0xbb]) {
        rest.get(6..)?
    } else {
        rest
    };
    let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
    let (displacement, after) = rest.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
    let length = (stub.len() - after.len()) as u64;
    let slot = start
        .wrapping_add(length)
        .wrapping_add_signed(i32::from_le_bytes(*displacement).into());
    // A lazy stub goes on to push its index; any other is padded to the next multiple of 8.
    let size = if after.first() == Some(&0x68) {
        16
    } else {
        length.next_multiple_of(8)
    };
    Some((Reference::Slot(slot), size))
}
