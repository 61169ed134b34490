//! An ELF file's headers, and reads through them.

use std::borrow::Cow;
use std::path::Path;

use object::elf::SHF_COMPRESSED;

use super::compression::Compression;
use super::headers::Headers;
use crate::{
    Arch, BuildId, Error, FileOffset, Result, Section, Segment, SegmentKind, Source,
    VirtualAddress, embedded,
};

/// A little-endian ELF file whose headers have been read. Contents are read on demand.
#[derive(Clone, Debug)]
pub struct Elf {
    source: Source,
    headers: Headers,
}

impl Elf {
    /// Opens the file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(Source::open(path)?)
    }

    /// Reads the headers. Section headers that are absent or damaged count as none, since a program
    /// runs without them.
    pub fn parse(source: Source) -> Result<Self> {
        let headers = Headers::read(&source)?;
        Ok(Self { source, headers })
    }

    /// The file's bytes.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The instruction set.
    pub fn arch(&self) -> Arch {
        self.headers.arch
    }

    /// Whether the file is of class `ELFCLASS64`.
    pub fn is_64(&self) -> bool {
        self.headers.is_64
    }

    /// `e_entry`.
    pub fn entry(&self) -> VirtualAddress {
        self.headers.entry
    }

    /// The GNU build id, exactly as the file states it.
    pub fn build_id(&self) -> Option<&BuildId> {
        self.headers.build_id.as_ref()
    }

    /// The program headers of one kind, in file order.
    pub fn segments(&self, kind: SegmentKind) -> impl Iterator<Item = &Segment> {
        self.headers
            .segments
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
        &self.headers.sections
    }

    /// The section of this name, if it has contents here. `.debug_x` also finds the older
    /// `.zdebug_x`.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.headers
            .sections
            .iter()
            .find(|section| section.has_contents() && section.is_named(name))
    }

    /// The contents of the section of this name, decompressed; `None` if there is no such section.
    pub fn section_data(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.section(name)
            .map(|section| self.read_section(section))
            .transpose()
    }

    /// The contents of one of its sections, decompressed.
    pub fn read_section(&self, section: &Section) -> Result<Vec<u8>> {
        Ok(self.borrow_section(section)?.into_owned())
    }

    /// Like [`Elf::read_section`], with [`Source::borrow`].
    pub fn borrow_section(&self, section: &Section) -> Result<Cow<'static, [u8]>> {
        let bytes = self.source.borrow(section.offset, section.size)?;
        let compression = if section.flags.0 & SHF_COMPRESSED.0 != 0 {
            if self.is_64() {
                Compression::Elf64
            } else {
                Compression::Elf32
            }
        } else if section.name.starts_with(".zdebug") {
            Compression::Gnu
        } else {
            return Ok(bytes);
        };
        Ok(compression.decompress(&section.name, &bytes)?.into())
    }

    /// The segment that starts with the `.unspool` section, if there is one.
    pub fn embedded_segment(&self) -> Option<&Segment> {
        self.segments(SegmentKind::ReadOnly).find(|segment| {
            let mut start = [0; embedded::MAGIC.len()];
            segment.offset.0 != 0
                && self.source.read_into(segment.offset, &mut start).is_ok()
                && start == embedded::MAGIC
        })
    }

    /// The contents of that segment.
    pub fn embedded(&self) -> Result<Option<Cow<'static, [u8]>>> {
        let read = |segment: &Segment| self.source.borrow(segment.offset, segment.size);
        self.embedded_segment().map(read).transpose()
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
        for segment in self.loads() {
            if let Some(offset) = segment.offset_of(address) {
                let rest_of_segment = segment.addresses().end - address.0;
                return self.source.read(offset, length.min(rest_of_segment));
            }
        }
        Err(Error::Damaged(format!(
            "address {:#x} is in no segment",
            address.0
        )))
    }

    /// A hash of the executable segments. Stripping a file keeps it, and two builds that share a
    /// build id differ in it.
    pub fn code_hash(&self) -> Result<u64> {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for segment in self.segments(SegmentKind::Code) {
            // `strip` rewrites the headers, which the first segment may include.
            let start = segment.offset.0.max(self.headers.program_headers_end);
            let length = segment.offsets().end.saturating_sub(start);
            self.source
                .stream(FileOffset(start), length, |bytes| hasher.update(bytes))?;
        }
        Ok(hasher.digest())
    }
}
