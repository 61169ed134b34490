//! Decodes arm64's PLT stubs. Every linker writes them like this, in 16 or 24 bytes:
//!
//! ```text
//! [bti c]  adrp x16, slot  ldr x17, [x16, :lo12:slot]  [add x16, ...]  [autia1716]  br x17  [nop]
//! ```

use super::code::{Code, Reference};

const BTI_C: u32 = 0xd503_245f;
const BR_X17: u32 = 0xd61f_0220;

/// What the stub that holds `address` refers to.
pub(super) fn reference(code: &Code, address: u64) -> Option<Reference> {
    let mut here = address & !3;
    if instruction(code, here)? == BTI_C {
        here = here.wrapping_add(4);
    }
    let start = (0..5)
        .map(|back| here.wrapping_sub(4 * back))
        .find(|&address| instruction(code, address).is_some_and(is_adrp_x16))?;
    let jump = (2..5)
        .map(|on| start.wrapping_add(4 * on))
        .find(|&address| instruction(code, address) == Some(BR_X17))?;
    let adrp = instruction(code, start)?;
    let ldr = instruction(code, start.wrapping_add(4))?;
    if here > jump || !is_ldr_x17_from_x16(ldr) {
        return None;
    }

    // `adrp` has a signed count of pages in 21 bits, immhi:immlo. `ldr` has an unsigned count of
    // words, imm12.
    let immhi = (adrp >> 5) & 0x7ffff;
    let immlo = (adrp >> 29) & 3;
    let pages = (((immhi << 2) | immlo) << 11) as i32 >> 11;
    let words = (ldr >> 10) & 0xfff;
    let page = (start & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some(Reference::Slot(page + u64::from(words) * 8))
}

fn instruction(code: &Code, address: u64) -> Option<u32> {
    Some(u32::from_le_bytes(
        *code.bytes_from(address)?.first_chunk()?,
    ))
}

fn is_adrp_x16(instruction: u32) -> bool {
    instruction & 0x9f00_001f == 0x9000_0010
}

fn is_ldr_x17_from_x16(instruction: u32) -> bool {
    instruction & 0xffc0_03ff == 0xf940_0211
}
