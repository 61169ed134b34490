//! Wraps a fuzzer's bytes in a sound ELF file, so that they reach the parser that they are meant
//! for.

use unspool_elf::{Elf, FileOffset, Source};
use unspool_unwind_build::{Table, compile};


/// Each part lies at the address that equals its offset: first the code, then the data.
pub const CODE: u64 = 0x1000;
/// Where the first section after the code starts.
pub const DATA: u64 = 0x3000;

/// `words` as little-endian bytes.
pub fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A file with this code, cut or filled to a fixed length, and these sections one after another.
pub fn file(code: &[u8], sections: &[(&str, &[u8])]) -> Elf {
    const PROGBITS: u64 = 1 << 32;
    let mut image = vec![0; CODE as usize];
    image.extend(code);
    image.resize(DATA as usize, 0xcc);
    let mut names = b"\0.text\0".to_vec();
    let mut headers =
        bytes(&[[0; 8], [1 | PROGBITS, 6, CODE, CODE, DATA - CODE, 0, 1, 0]].concat());
    let mut lookup_table = [0; 7];
    for (name, data) in sections {
        let (at, size) = (image.len() as u64, data.len() as u64);
        headers.extend(bytes(&[
            names.len() as u64 | PROGBITS,
            2,
            at,
            at,
            size,
            0,
            1,
            0,
        ]));
        names.extend(name.bytes().chain([0]));
        image.extend(*data);
        if *name == ".eh_frame_hdr" {
            lookup_table = [0x6474_e550, at, at, at, size, size, 1];
        }
    }
    let end = image.len() as u64;
    headers.extend(bytes(&[3 << 32, 0, 0, end, names.len() as u64, 0, 1, 0]));
    // Inputs of even length are for x86-64, and the others for arm64.
    let machine = [62, 183][(code.len() + end as usize) % 2];
    let count = headers.len() as u64 / 64;
    let start = [
        &[
            u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"),
            0,
            2 | machine << 16 | 1 << 32,
            CODE,
            64,
        ][..],
        &[
            end + names.len() as u64,
            64 << 32 | 56 << 48,
            3 | 64 << 16 | count << 32 | (count - 1) << 48,
        ],
        &[1 | 5 << 32, CODE, CODE, CODE, DATA - CODE, DATA - CODE, 1],
        &[1 | 6 << 32, DATA, DATA, DATA, end - DATA, end - DATA, 1],
        &lookup_table,
    ];
    let start = bytes(&start.concat());
    image[..start.len()].copy_from_slice(&start);
    Elf::parse(Source::from_bytes([image, names, headers].concat())).expect("the wrapper is sound")
}

/// Compiles `file`, and checks that lookups find the rows that the table lists.
pub fn table(file: &Elf) -> Option<Table> {
    let table = compile(file, None).ok()?.table;
    assert!(table.rows().all(|row| table.rule_at(row.start) == row.rule));
    table.rule_at(FileOffset(u64::MAX));
    Some(table)
}
