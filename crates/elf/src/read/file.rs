//! An ELF file's headers, and reads through them.

use std::path::Path;

use super::headers;
use crate::{
    Arch, BuildId, Error, FileOffset, Result, Section, Segment, SegmentKind, Source, VirtualAddress,
};

/// A little-endian ELF file whose headers have been read. Contents are read on demand.
#[derive(Clone, Debug)]
pub struct Elf {
    pub(crate) source: Source,
    pub(crate) arch: Arch,
    pub(crate) is_64: bool,
    pub(crate) entry: VirtualAddress,
    pub(crate) headers_end: u64,
    pub(crate) section_headers_end: u64,
    pub(crate) build_id: Option<BuildId>,
    pub(crate) segments: Vec<Segment>,
    pub(crate) sections: Vec<Section>,
}

impl Elf {
    /// Opens the file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(Source::open(path)?)
    }

    /// Reads the headers. Section headers that are absent or damaged count as none, since a program
    /// runs without them.
    pub fn parse(source: Source) -> Result<Self> {
        headers::parse(source)
    }

    /// The file's bytes.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The instruction set.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Whether the file is of class `ELFCLASS64`.
    pub fn is_64(&self) -> bool {
        self.is_64
    }

    /// `e_entry`.
    pub fn entry(&self) -> VirtualAddress {
        self.entry
    }

    /// The GNU build id, exactly as the file states it.
    pub fn build_id(&self) -> Option<&BuildId> {
        self.build_id.as_ref()
    }

    /// The program headers of one kind, in file order.
    pub fn segments(&self, kind: SegmentKind) -> impl Iterator<Item = &Segment> {
        self.segments
            .iter()
            .filter(move |segment| segment.kind == kind)
    }

    /// The `PT_LOAD` headers, executable ones first.
    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        [SegmentKind::Code, SegmentKind::ReadOnly, SegmentKind::Data]
            .into_iter()
            .flat_map(|kind| self.segments(kind))
    }

    /// Every section, at its own index.
    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    /// The section of this name, if it has contents here. `.debug_x` also finds the older
    /// `.zdebug_x`.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections
            .iter()
            .find(|section| section.has_contents() && section.is_named(name))
    }

    /// The contents of the section of this name, decompressed; `None` if there is no such section.
    pub fn section_data(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.section(name)
            .map(|section| section.data(self))
            .transpose()
    }

    /// Where the byte at `address` is in the file.
    pub fn offset_of(&self, address: VirtualAddress) -> Option<FileOffset> {
        self.loads().find_map(|segment| segment.offset_of(address))
    }

    /// Where the linker placed the byte at `offset`.
    pub fn address_of(&self, offset: FileOffset) -> Option<VirtualAddress> {
        self.loads().find_map(|segment| segment.address_of(offset))
    }

    /// Reads `length` bytes from `address`, or fewer where its segment ends.
    pub fn read_up_to(&self, address: VirtualAddress, length: u64) -> Result<Vec<u8>> {
        let (segment, offset) = (self
            .loads()
            .find_map(|segment| Some((segment, segment.offset_of(address)?))))
        .ok_or_else(|| Error::Damaged(format!("address {:#x} is in no segment", address.0)))?;
        self.source
            .read(offset, length.min(segment.addresses().end - address.0))
    }

    /// A hash of the executable segments. Stripping a file keeps it, and two builds that share a
    /// build id differ in it.
    pub fn code_hash(&self) -> Result<u64> {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for segment in self.segments(SegmentKind::Code) {
            // `strip` rewrites the headers, which the first segment may include.
            let (start, end) = (
                segment.offset.0.max(self.headers_end),
                segment.offset.0 + segment.size,
            );
            self.source
                .stream(FileOffset(start), end.saturating_sub(start), |bytes| {
                    hasher.update(bytes)
                })?;
        }
        Ok(hasher.digest())
    }
}
