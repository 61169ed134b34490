//! A sorted list of texts, each with a place in the source. An entry has only what it does not share
//! with the one before, and every 32nd shares nothing.

use gimli::{EndianSlice, LittleEndian, Reader};

use super::opcodes::Place;

const GROUP: usize = 32;
const MAX_TEXT_BYTES: usize = 64 << 10;

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub(super) fn put_number(out: &mut Vec<u8>, number: u64) {
    // Writing to a vector cannot fail.
    let _ = leb128::write::unsigned(out, number);
}

pub(super) fn encode(entries: &[(&str, Place)]) -> Vec<u8> {
    let header_bytes = 4 + 4 * entries.len().div_ceil(GROUP);
    let mut header = (entries.len() as u32).to_le_bytes().to_vec();
    let mut body = Vec::new();
    for group in entries.chunks(GROUP) {
        header.extend(((header_bytes + body.len()) as u32).to_le_bytes());
        let mut previous: &[u8] = &[];
        for (text, place) in group {
            let text = &text.as_bytes()[..text.floor_char_boundary(MAX_TEXT_BYTES)];
            let shared = previous
                .iter()
                .zip(text)
                .take_while(|(a, b)| a == b)
                .count();
            put_number(&mut body, shared as u64);
            put_number(&mut body, (text.len() - shared) as u64);
            body.extend(&text[shared..]);
            put_number(&mut body, place.file.into());
            put_number(&mut body, place.line.into());
            previous = text;
        }
    }
    header.extend(body);
    header
}

/// The place of the entry with `index`. `visit` is given each text from the start of its group on,
/// as the length that it shares and the rest. `None` if the list is damaged.
fn scan(list: &[u8], index: u32, mut visit: impl FnMut(usize, &[u8])) -> Option<Place> {
    let word = |at: usize| Some(u32::from_le_bytes(*list.get(at..)?.first_chunk()?));
    if index >= word(0)? {
        return None;
    }
    let start = word(4 + 4 * (index as usize / GROUP))?;
    let mut bytes = Bytes::new(list.get(start as usize..)?, LittleEndian);
    let mut place = Place::default();
    for _ in 0..=index as usize % GROUP {
        let shared = bytes.read_uleb128_u32().ok()? as usize;
        let length = bytes.read_uleb128_u32().ok()? as usize;
        if shared + length > MAX_TEXT_BYTES {
            return None;
        }
        visit(shared, bytes.split(length).ok()?.slice());
        place.file = bytes.read_uleb128_u32().ok()?;
        place.line = bytes.read_uleb128_u32().ok()?;
    }
    Some(place)
}

pub(super) fn place(list: &[u8], index: u32) -> Option<Place> {
    scan(list, index, |_, _| {})
}

pub(super) fn text(list: &[u8], index: u32) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    scan(list, index, |shared, rest| {
        text.truncate(shared);
        text.extend(rest);
    })?;
    Some(text)
}
