//! Changes what some BTF says, so that the walker is relocated for what the kernel has turned out to have.
//!
//! No word is added or removed. A member or an enumerator is hidden by giving it the name of its own type.

use super::btf::{Btf, NAME, STRUCT, TARGET, kernel_name};

/// Where a member of one of the kernel's structures is, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub(super) structure: &'static str,
    pub(super) member: &'static str,
    pub(super) offset: usize,
}

/// After a member's name come its type, and its offset in bits.
const MEMBER_OFFSET: usize = 2;

fn set(bytes: &mut [u8], offset: usize, word: u32) {
    bytes[offset..offset + 4].copy_from_slice(&word.to_ne_bytes());
}

/// `types` without the enumerators that have these `names`. `None` if it is damaged.
pub(super) fn hide_enumerators(types: &[u8], names: &[&str]) -> Option<Vec<u8>> {
    let btf = Btf::parse(types)?;
    let mut bytes = types.to_vec();
    for (id, _) in btf.named() {
        let each = btf.get(id)?;
        for place in each.item_places() {
            let name = btf.string(each.word(place))?;
            if names.iter().any(|hidden| hidden.as_bytes() == name) {
                set(&mut bytes, btf.offset_of(id, place), each.word(NAME));
            }
        }
    }
    Some(bytes)
}

/// Turns the walker's own `types`, which declare all that it reads of any kernel, into those of a kernel that
/// has only `fields`, and a `pt_regs` of `register_bytes`. `None` if they are damaged.
pub(super) fn with_only(types: &[u8], fields: &[Field], register_bytes: u32) -> Option<Vec<u8>> {
    let btf = Btf::parse(types)?;
    let mut bytes = types.to_vec();
    for (id, full_name) in btf.named() {
        let each = btf.get(id)?;
        // A kernel has no flavors, so each becomes another type with the plain name.
        let name = kernel_name(full_name);
        if let Some((plain, _)) = btf.named().find(|(_, other)| *other == name) {
            set(
                &mut bytes,
                btf.offset_of(id, NAME),
                btf.get(plain)?.word(NAME),
            );
        }
        if each.kind() != STRUCT {
            continue;
        }
        if name == b"pt_regs" {
            set(&mut bytes, btf.offset_of(id, TARGET), register_bytes);
        }
        for place in each.item_places() {
            let member = btf.string(each.word(place))?;
            let is_this = |field: &&Field| {
                field.structure.as_bytes() == name && field.member.as_bytes() == member
            };
            let (place, word) = match fields.iter().find(is_this) {
                Some(field) => (place + MEMBER_OFFSET, 8 * field.offset as u32),
                None => (place, each.word(NAME)),
            };
            set(&mut bytes, btf.offset_of(id, place), word);
        }
    }
    Some(bytes)
}
