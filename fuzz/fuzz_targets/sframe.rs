//! `.sframe` of each version.
#![no_main]

use unspool_fuzz::{file, table};


libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [version, flags, rest @ ..] = data else {
        return;
    };
    let architecture = [2, 3][rest.len() % 2];
    table(&file(
        &[],
        &[(
            ".sframe",
            &[&[0xe2, 0xde, version % 3 + 1, *flags, architecture], rest].concat(),
        )],
    ));
});
