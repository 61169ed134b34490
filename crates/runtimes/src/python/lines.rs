//! From an instruction to its line, by the tables that CPython's `Objects/lnotab_notes.txt` and
//! `InternalDocs/code_objects.md` describe.

/// The line of the instruction at `place`, as a frame of Python 3.`minor` states it: in bytes, but
/// in 3.10 in units of two. A frame that has not started is before 0. `None` for an instruction
/// with no line, or past the table's end.
pub(super) fn line_at(minor: u8, table: &[u8], first_line: u32, place: i32) -> Option<u32> {
    let Ok(place) = u64::try_from(place) else {
        return Some(first_line);
    };
    let offset = match minor {
        9 => Some(by_starts(table, place)),
        10 => by_lengths(table, 2 * place),
        _ => by_locations(table, place / 2),
    };
    u32::try_from(i64::from(first_line) + offset?)
        .ok()
        .filter(|&line| line > 0)
}

/// Pairs of a distance in bytes and a change of line that holds from there.
fn by_starts(table: &[u8], place: u64) -> i64 {
    let mut start = 0;
    let mut line = 0;
    for &[distance, change] in table.as_chunks().0 {
        start += u64::from(distance);
        if start > place {
            break;
        }
        line += i64::from(change.cast_signed());
    }
    line
}

/// Pairs of a length in bytes and the change of line for those.
fn by_lengths(table: &[u8], place: u64) -> Option<i64> {
    const NO_LINE: i8 = -128;

    let mut end = 0;
    let mut line = 0;
    for &[length, change] in table.as_chunks().0 {
        let has_line = change.cast_signed() != NO_LINE;
        if has_line {
            line += i64::from(change.cast_signed());
        }
        end += u64::from(length);
        if place < end {
            return has_line.then_some(line);
        }
    }
    None
}

/// Entries whose first byte alone has its top bit set, and holds a form and a number of
/// instructions.
fn by_locations(table: &[u8], instruction: u64) -> Option<i64> {
    // The forms that matter here. Any below these stays on its line.
    const SAME_LINE: u8 = 10;
    const TWO_LINES_ON: u8 = 12;
    const NO_COLUMNS: u8 = 13;
    const LONG: u8 = 14;
    const NO_LOCATION: u8 = 15;

    let mut end = 0;
    let mut line = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = (entry[0] >> 3) & 15;
        end += u64::from(entry[0] & 7) + 1;
        line += match form {
            SAME_LINE..=TWO_LINES_ON => i64::from(form - SAME_LINE),
            NO_COLUMNS | LONG => signed(&entry[1..])?,
            _ => 0,
        };
        if instruction < end {
            return (form != NO_LOCATION).then_some(line);
        }
    }
    None
}

/// Six bits at a time, lowest first, with the sign in the lowest of all.
fn signed(bytes: &[u8]) -> Option<i64> {
    const CONTINUES: u8 = 64;

    let mut value = 0;
    for (index, &byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 63) << (6 * index);
        if byte & CONTINUES == 0 {
            let size = value >> 1;
            return Some(if value & 1 == 1 { -size } else { size });
        }
    }
    None
}
