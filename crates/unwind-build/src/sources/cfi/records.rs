//! Finds where the FDEs of a section start.

use gimli::{BaseAddresses, EhFrameHdr, LittleEndian};
use unspool_elf::{Elf, SegmentKind};

/// The two kinds of section, which differ in the id that marks a CIE.
#[derive(Clone, Copy)]
pub(super) enum Format {
    EhFrame,
    DebugFrame,
}

/// The offsets of a section's FDEs.
pub(super) struct Records {
    pub(super) offsets: Vec<usize>,
    /// A length was damaged, so there may be more.
    pub(super) ended_early: bool,
}

impl Records {
    pub(super) fn at(offsets: Vec<usize>) -> Self {
        Self {
            offsets,
            ended_early: false,
        }
    }

    /// Follows the chain of lengths. A zero length is skipped, since partial links leave
    /// terminators in the middle.
    pub(super) fn scan(data: &[u8], format: Format) -> Self {
        let mut records = Self::at(Vec::new());
        let mut at = 0;
        while let Some(first_word) = Width::Narrow.read(data, at) {
            // This value says that the length and the id have 64 bits.
            let (width, length_at) = if first_word == u64::from(u32::MAX) {
                (Width::Wide, at + 4)
            } else {
                (Width::Narrow, at)
            };
            let body = length_at + width.bytes();
            let length = width.read(data, length_at);
            let end = match length.and_then(|length| body.checked_add(length as usize)) {
                Some(end) if end <= data.len() => end,
                _ => {
                    records.ended_early = true;
                    break;
                }
            };
            if end > body && width.read(data, body) != Some(width.cie_id(format)) {
                records.offsets.push(at);
            }
            at = end;
        }
        records
    }
}

/// The width of a record's length and id.
#[derive(Clone, Copy)]
enum Width {
    Narrow,
    Wide,
}

impl Width {
    fn bytes(self) -> usize {
        match self {
            Self::Narrow => 4,
            Self::Wide => 8,
        }
    }

    fn read(self, data: &[u8], at: usize) -> Option<u64> {
        let rest = data.get(at..)?;
        match self {
            Self::Narrow => Some(u32::from_le_bytes(*rest.first_chunk()?).into()),
            Self::Wide => Some(u64::from_le_bytes(*rest.first_chunk()?)),
        }
    }

    fn cie_id(self, format: Format) -> u64 {
        match (format, self) {
            (Format::EhFrame, _) => 0,
            (Format::DebugFrame, Self::Narrow) => u32::MAX.into(),
            (Format::DebugFrame, Self::Wide) => u64::MAX,
        }
    }
}

/// What `.eh_frame_hdr` says.
pub(super) struct Index {
    /// The address of `.eh_frame`.
    pub(super) address: u64,
    /// The offsets of its FDEs, in order.
    pub(super) offsets: Vec<usize>,
}

impl Index {
    /// How many FDEs the index of `file` has room to list: 8 bytes each after 12 of header, in the
    /// encoding of every linker.
    pub(super) fn capacity(file: &Elf) -> usize {
        let segment = file.segments(SegmentKind::EhFrameHeader).next();
        segment.map_or(0, |segment| segment.size.saturating_sub(12) as usize / 8)
    }

    pub(super) fn read(file: &Elf) -> Option<Self> {
        let segment = file.segments(SegmentKind::EhFrameHeader).next()?;
        let data = file.source().read(segment.offset, segment.size).ok()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address.0);
        let header = EhFrameHdr::new(&data, LittleEndian).parse(&bases, 8).ok()?;
        let address = header.eh_frame_ptr().direct().ok()?;
        let mut offsets = Vec::new();
        if let Some(table) = header.table() {
            let mut entries = table.iter(&bases);
            while let Ok(Some((_, record))) = entries.next() {
                if let Some(offset) = record.pointer().checked_sub(address) {
                    offsets.push(offset as usize);
                }
            }
        }
        offsets.sort_unstable();
        offsets.dedup();
        Some(Self { address, offsets })
    }
}
