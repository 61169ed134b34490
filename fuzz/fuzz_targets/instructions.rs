//! Inference from code that nothing describes.
#![no_main]

use unspool_fuzz::{check_table, file};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check_table(&file(data, &[]));
});
