//! Decodes x86-64's PLT stubs. GNU ld, gold, lld and mold write them like this, in 8 or 16 bytes:
//!
//! ```text
//! [endbr64]  [mov $index, %r11d]  [bnd] jmp *slot(%rip)  ...
//!  endbr64    push $index         [bnd] jmp resolver           the lazy half, under IBT
//! ```

use super::code::{Code, Reference};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const BND: u8 = 0xf2;
// Each of these is followed by an operand of 4 bytes.
const PUSH: u8 = 0x68;
const JMP: u8 = 0xe9;
const MOV_R11D: [u8; 2] = [0x41, 0xbb];
const JMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];

struct Stub {
    reference: Reference,
    size: u64,
}

/// What the stub that holds `address` may refer to. Operands can look like code, so the caller
/// checks each against the relocations.
pub(super) fn references(code: &Code, address: u64) -> impl Iterator<Item = Reference> {
    let aligned = address & !7;
    [aligned, aligned.wrapping_sub(8)]
        .into_iter()
        .filter_map(move |start| {
            let stub = decode(code.bytes_from(start)?, start)?;
            (address - start < stub.size).then_some(stub.reference)
        })
}

fn decode(bytes: &[u8], start: u64) -> Option<Stub> {
    let mut rest = match bytes.strip_prefix(&ENDBR64) {
        Some(&[PUSH, a, b, c, d, JMP, ..] | &[PUSH, a, b, c, d, BND, JMP, ..]) => {
            return Some(Stub {
                reference: Reference::Index(u32::from_le_bytes([a, b, c, d])),
                size: 16,
            });
        }
        Some(rest) => rest,
        None => bytes,
    };
    if let Some(operand) = rest.strip_prefix(&MOV_R11D) {
        rest = operand.get(4..)?;
    }
    rest = rest.strip_prefix(&[BND]).unwrap_or(rest);
    let (displacement, after) = rest.strip_prefix(&JMP_THROUGH_SLOT)?.split_first_chunk()?;
    let length = (bytes.len() - after.len()) as u64;
    let slot = start
        .wrapping_add(length)
        .wrapping_add_signed(i32::from_le_bytes(*displacement).into());
    // A lazy stub goes on to push its index; any other is padded to the next multiple of 8.
    let size = if after.first() == Some(&PUSH) {
        16
    } else {
        length.next_multiple_of(8)
    };
    Some(Stub {
        reference: Reference::Slot(slot),
        size,
    })
}
