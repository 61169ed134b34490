//! Inference from code that nothing describes.
#![no_main]

use unspool_fuzz::{arch_of, check_table, file};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [choice, code @ ..] = data {
        check_table(&file(arch_of(*choice), code, &[]));
    }
});
