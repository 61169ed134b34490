//! `.eh_frame` with its header and `.debug_frame`: as raw sections, and as the instructions of one
//! sound record.
#![no_main]

use unspool_fuzz::{CODE, DATA, bytes, file, table};


fn record(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [kind, split, data @ ..] = data else {
        return;
    };
    let (head, tail) = data.split_at(usize::from(*split).min(data.len()));
    table(&match kind % 4 {
        0 => file(&[], &[(".eh_frame", tail), (".eh_frame_hdr", head)]),
        1 => file(&[], &[(".eh_frame_hdr", head), (".rodata", tail)]),
        2 => file(&[], &[(".debug_frame", data)]),
        _ => {
            let cie = record(
                &[
                    &[
                        0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1,
                    ],
                    head,
                ]
                .concat(),
            );
            let fde = record(&[&[0; 4], &bytes(&[CODE, DATA - CODE])[..], tail].concat());
            file(&[], &[(".debug_frame", &[cie, fde].concat())])
        }
    });
});
