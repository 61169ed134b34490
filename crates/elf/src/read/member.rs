//! An ELF file that is stored inside another file and mapped from there: a library in an APK or a
//! zip archive, or one that is appended to a program or embedded in its data.
//!
//! No archive format is read. A member can only be mapped if it is uncompressed and starts at a
//! page boundary, so its header is at one of the boundaries before its code.

use std::ops::Range;

use super::headers::{self, Headers};
use crate::{FileOffset, Segment, SegmentKind, Source};

/// The smallest page of any architecture.
const PAGE: u64 = 4096;
/// How much is read at a time.
const PIECE: u64 = 64 * PAGE;

/// How far before a mapping the header of a member is looked for.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    /// 1 MiB, where a member is unlikely.
    Near,
    /// 256 MiB. Some linkers put all of a library's constants before its code.
    Far,
}

impl Reach {
    fn bytes(self) -> u64 {
        match self {
            Self::Near => 1 << 20,
            Self::Far => 256 << 20,
        }
    }
}

/// Where the member is whose code lies at the offsets `mapped` of `file`. `None` if that code is
/// the file's own, or is in no ELF file.
pub fn find_member(file: &Source, mapped: Range<u64>, reach: Reach) -> Option<Range<u64>> {
    if mapped.start < PAGE {
        return None;
    }
    let own_code = code_within(file, &mapped);
    let reach = match own_code {
        Some(code) if code.offset.0 >= mapped.start => return None,
        // Most likely a part of its own code has changed protection. But a segment of code can hold
        // constants too.
        Some(_) => Reach::Near,
        None => reach,
    };

    let lowest = mapped.start.saturating_sub(reach.bytes()).max(PAGE) / PAGE * PAGE;
    let mut end = (mapped.start / PAGE * PAGE)
        .saturating_add(PAGE)
        .min(file.size());
    while end > lowest {
        let start = (end.saturating_sub(PIECE) / PAGE * PAGE).max(lowest);
        let piece = file.read(FileOffset(start), end - start).ok()?;
        for (index, page) in piece.chunks(PAGE as usize).enumerate().rev() {
            if page.starts_with(b"\x7fELF")
                && let Some(member) = member_at(file, start + index as u64 * PAGE, &mapped)
            {
                return Some(member);
            }
        }
        end = start;
    }
    None
}

/// The ELF file that starts at `start`, if it has code at `mapped`. One that ends before that is
/// only a neighbour.
fn member_at(file: &Source, start: u64, mapped: &Range<u64>) -> Option<Range<u64>> {
    let rest = file.part(start..u64::MAX);
    let within_member = mapped.start - start..mapped.end.saturating_sub(start);
    code_within(&rest, &within_member)?;
    let headers = Headers::read(&rest).ok()?;
    Some(start..start + length(&headers).min(rest.size()))
}

/// The segment of code of the ELF file `file` that shares bytes with `offsets`.
fn code_within(file: &Source, offsets: &Range<u64>) -> Option<Segment> {
    let segments = headers::segments(file).ok()?;
    segments.into_iter().find(|segment| {
        let own = segment.offsets();
        segment.kind == SegmentKind::Code && own.start < offsets.end && offsets.start < own.end
    })
}

/// An ELF file does not state its length, so this is the end of the last thing that its headers
/// point to.
fn length(headers: &Headers) -> u64 {
    let mut end = headers.program_headers_end.max(headers.section_headers_end);
    for segment in &headers.segments {
        end = end.max(segment.offsets().end);
    }
    for section in &headers.sections {
        if section.has_contents() {
            end = end.max(section.offset.0.saturating_add(section.size));
        }
    }
    end
}
