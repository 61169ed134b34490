//! The stubs of every linker, 16 or 24 bytes long:
//!
//! ```text
//! [bti c]  adrp x16, slot  ldr x17, [x16, :lo12:slot]  [add x16, ...]  [autia1716]  br x17  [nop]
//! ```

use super::{Code, Reference};

const BTI_C: u32 = 0xd503_245f;
const BR_X17: u32 = 0xd61f_0220;

/// What the stub that holds `address` refers to.
pub(super) fn reference(code: &Code, address: u64) -> Option<Reference> {
    let instruction = |address: u64| Some(u32::from_le_bytes(*code.from(address)?.first_chunk()?));
    let is_adrp_x16 =
        |&address: &u64| instruction(address).is_some_and(|word| word & 0x9f00_001f == 0x9000_0010);
    let here = address & !3;
    let here = if instruction(here)? == BTI_C {
        here.wrapping_add(4)
    } else {
        here
    };
    let start = (0..5)
        .map(|back| here.wrapping_sub(4 * back))
        .find(is_adrp_x16)?;
    let jump = (2..5)
        .map(|on| start.wrapping_add(4 * on))
        .find(|&address| instruction(address) == Some(BR_X17))?;
    let (adrp, ldr) = (instruction(start)?, instruction(start.wrapping_add(4))?);
    if here > jump || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    // A signed count of pages in immhi:immlo, then an unsigned count of words in imm12.
    let pages = (((adrp >> 5 & 0x7ffff) << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
    let page = (start & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some(Reference::Slot(page + u64::from(ldr >> 10 & 0xfff) * 8))
}
