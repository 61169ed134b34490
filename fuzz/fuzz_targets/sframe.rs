//! `.sframe` of each version.
#![no_main]

use unspool_elf::Arch;
use unspool_fuzz::{arch_of, check_table, file};

const MAGIC: [u8; 2] = 0xdee2_u16.to_le_bytes();
const AARCH64: u8 = 2;
const X86_64: u8 = 3;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [version, flags, rest @ ..] = data else {
        return;
    };
    let arch = arch_of(*version);
    let architecture = if arch == Arch::X86_64 {
        X86_64
    } else {
        AARCH64
    };
    let section = [&MAGIC[..], &[version % 3 + 1, *flags, architecture], rest].concat();
    check_table(&file(arch, &[], &[(".sframe", &section)]));
});
