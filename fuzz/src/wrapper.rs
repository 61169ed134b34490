//! Wraps a fuzzer's bytes in a sound ELF file, so that they reach the parser that they are meant
//! for. Each part lies at the address that equals its offset. The names are those of `elf(5)`.

use std::ops::Range;

use unspool_elf::{Arch, Elf, Source};

/// Where the code starts.
pub const CODE: u64 = 0x1000;
/// Where the first section after the code starts.
pub const DATA: u64 = 0x3000;

const INT3: u8 = 0xcc;

const ET_EXEC: u16 = 2;
const EM_X86_64: u16 = 62;
const EM_AARCH64: u16 = 183;

const PT_LOAD: u32 = 1;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PF_X: u32 = 1;
const PF_W: u32 = 2;
const PF_R: u32 = 4;

const SHT_NULL: u32 = 0;
const SHT_PROGBITS: u32 = 1;
const SHT_STRTAB: u32 = 3;
const SHF_ALLOC: u64 = 2;
const SHF_EXECINSTR: u64 = 4;

const FILE_HEADER_BYTES: u16 = 64;
const PROGRAM_HEADER_BYTES: u16 = 56;
const SECTION_HEADER_BYTES: u16 = 64;

/// `words` as little-endian bytes.
pub fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The architecture that the top bit of a fuzzer's byte chooses.
pub fn arch_of(byte: u8) -> Arch {
    if byte < 0x80 {
        Arch::X86_64
    } else {
        Arch::Aarch64
    }
}

/// A file with this code, cut or filled to a fixed length, and these sections one after another.
pub fn file(arch: Arch, code: &[u8], sections: &[(&str, &[u8])]) -> Elf {
    let mut image = vec![0; CODE as usize];
    image.extend(code);
    image.resize(DATA as usize, INT3);

    let mut headers = Headers::default();
    headers.add_section("", SHT_NULL, 0, 0..0);
    headers.add_section(".text", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, CODE..DATA);
    headers.add_segment(PT_LOAD, PF_R | PF_X, CODE..DATA);
    for &(name, contents) in sections {
        let place = append(&mut image, contents);
        headers.add_section(name, SHT_PROGBITS, SHF_ALLOC, place.clone());
        if name == ".eh_frame_hdr" {
            headers.add_segment(PT_GNU_EH_FRAME, PF_R, place);
        } else if name == unspool_elf::embedded::NAME {
            headers.add_segment(PT_LOAD, PF_R, place);
        }
    }
    headers.add_segment(PT_LOAD, PF_R | PF_W, DATA..image.len() as u64);
    let machine = if arch == Arch::X86_64 {
        EM_X86_64
    } else {
        EM_AARCH64
    };

    let names = append(&mut image, &headers.names);
    headers.add_section("", SHT_STRTAB, 0, names);
    let section_headers = append(&mut image, &headers.sections.concat());
    let mut start = headers.file_header(machine, section_headers.start);
    start.extend(headers.segments.concat());
    image[..start.len()].copy_from_slice(&start);
    Elf::parse(Source::from_bytes(image)).expect("the wrapper is sound")
}

/// Adds `contents` to the end of `image`, and says where that is.
fn append(image: &mut Vec<u8>, contents: &[u8]) -> Range<u64> {
    let start = image.len() as u64;
    image.extend(contents);
    start..image.len() as u64
}

#[derive(Default)]
struct Headers {
    segments: Vec<Vec<u8>>,
    sections: Vec<Vec<u8>>,
    /// The names of the sections.
    names: Vec<u8>,
}

impl Headers {
    fn add_segment(&mut self, kind: u32, flags: u32, place: Range<u64>) {
        let size = place.end - place.start;
        let mut header = Vec::new();
        header.extend(kind.to_le_bytes());
        header.extend(flags.to_le_bytes());
        // `p_offset`, `p_vaddr`, `p_paddr`, `p_filesz`, `p_memsz` and `p_align`
        header.extend(bytes(&[
            place.start,
            place.start,
            place.start,
            size,
            size,
            1,
        ]));
        self.segments.push(header);
    }

    fn add_section(&mut self, name: &str, kind: u32, flags: u64, place: Range<u64>) {
        let mut header = Vec::new();
        header.extend((self.names.len() as u32).to_le_bytes());
        header.extend(kind.to_le_bytes());
        // `sh_flags`, `sh_addr`, `sh_offset` and `sh_size`. The rest is zero.
        header.extend(bytes(&[
            flags,
            place.start,
            place.start,
            place.end - place.start,
        ]));
        header.resize(SECTION_HEADER_BYTES.into(), 0);
        self.sections.push(header);
        self.names.extend(name.bytes());
        self.names.push(0);
    }

    /// The program headers follow it, and the last section has the names.
    fn file_header(&self, machine: u16, section_headers: u64) -> Vec<u8> {
        let section_count = self.sections.len() as u16;
        // 64 bits, little-endian, version 1
        let mut header = b"\x7fELF\x02\x01\x01".to_vec();
        header.resize(16, 0);
        header.extend(ET_EXEC.to_le_bytes());
        header.extend(machine.to_le_bytes());
        header.extend(1u32.to_le_bytes()); // `e_version`
        header.extend(CODE.to_le_bytes()); // `e_entry`
        header.extend(u64::from(FILE_HEADER_BYTES).to_le_bytes()); // `e_phoff`
        header.extend(section_headers.to_le_bytes());
        header.extend(0u32.to_le_bytes()); // `e_flags`
        header.extend(FILE_HEADER_BYTES.to_le_bytes());
        header.extend(PROGRAM_HEADER_BYTES.to_le_bytes());
        header.extend((self.segments.len() as u16).to_le_bytes());
        header.extend(SECTION_HEADER_BYTES.to_le_bytes());
        header.extend(section_count.to_le_bytes());
        header.extend((section_count - 1).to_le_bytes()); // `e_shstrndx`
        header
    }
}
