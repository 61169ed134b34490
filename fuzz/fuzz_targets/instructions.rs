//! Inference from code that nothing describes.
#![no_main]

use unspool_fuzz::{file, table};


libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    table(&file(data, &[]));
});
