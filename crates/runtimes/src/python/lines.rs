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
    let is_reached = |[distance, _]: &&[u8; 2]| {
        start += u64::from(*distance);
        start <= place
    };
    table
        .as_chunks()
        .0
        .iter()
        .take_while(is_reached)
        .map(|&[_, change]| i64::from(change as i8))
        .sum()
}

/// Pairs of a length in bytes and the change of line for those; -128 stands for no line.
fn by_lengths(table: &[u8], place: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[length, change] in table.as_chunks().0 {
        let change = Some(change as i8).filter(|&change| change != i8::MIN);
        (end, line) = (
            end + u64::from(length),
            line + i64::from(change.unwrap_or(0)),
        );
        if place < end {
            return change.map(|_| line);
        }
    }
    None
}

/// Entries whose first byte alone has its top bit set, and holds a form and a number of
/// instructions.
fn by_locations(table: &[u8], instruction: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += u64::from(entry[0] & 7) + 1;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed(&entry[1..])?,
            _ => 0,
        };
        if instruction < end {
            return (form != 15).then_some(line);
        }
    }
    None
}

/// Six bits at a time, lowest first, with the sign in the lowest of all.
fn signed(bytes: &[u8]) -> Option<i64> {
    let length = bytes.iter().take(6).position(|byte| byte & 64 == 0)? + 1;
    let value = bytes[..length]
        .iter()
        .rev()
        .fold(0, |value, byte| value << 6 | i64::from(byte & 63));
    Some(if value & 1 == 1 {
        -(value >> 1)
    } else {
        value >> 1
    })
}
