//! `.sframe` of each version.
#![no_main]

use unspool_fuzz::{check_table, file};

const MAGIC: [u8; 2] = 0xdee2_u16.to_le_bytes();
const AARCH64: u8 = 2;
const X86_64: u8 = 3;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [version, flags, rest @ ..] = data else {
        return;
    };
    // This matches the file's architecture, which goes by the length too.
    let architecture = if rest.len().is_multiple_of(2) {
        AARCH64
    } else {
        X86_64
    };
    let section = [&MAGIC[..], &[version % 3 + 1, *flags, architecture], rest].concat();
    check_table(&file(&[], &[(".sframe", &section)]));
});
