//! `.eh_frame` with its header and `.debug_frame`: as raw sections, and as the instructions of one
//! sound record.
#![no_main]

use unspool_fuzz::{CODE, DATA, arch_of, bytes, check_table, file};

/// The start of a CIE in `.debug_frame`.
const CIE: &[u8] = &[
    0xff, 0xff, 0xff, 0xff, // The id of a CIE.
    1, 0, // Version 1, with no augmentation.
    1, 0x78, 16, // The factors for code and data, 1 and -8, and the return address's column.
    0x0c, 7, 8, // The CFA is rsp + 8.
    0x90, 1, // The return address is just below it.
];

/// Puts its length before `body`.
fn record(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [kind, split, data @ ..] = data else {
        return;
    };
    let (head, tail) = data.split_at(usize::from(*split).min(data.len()));
    let arch = arch_of(*kind);
    let file = match kind % 4 {
        0 => file(arch, &[], &[(".eh_frame", tail), (".eh_frame_hdr", head)]),
        1 => file(arch, &[], &[(".eh_frame_hdr", head), (".rodata", tail)]),
        2 => file(arch, &[], &[(".debug_frame", data)]),
        _ => {
            let cie = record(&[CIE, head].concat());
            let cie_pointer = 0u32.to_le_bytes();
            let start_and_length = bytes(&[CODE, DATA - CODE]);
            let fde = record(&[&cie_pointer[..], &start_and_length, tail].concat());
            file(arch, &[], &[(".debug_frame", &[cie, fde].concat())])
        }
    };
    check_table(&file);
});
