//! The pprof reader, and the writers on what it accepts.
#![no_main]

use unspool_profile::{Format, Profile};


libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(profile) = Profile::read_pprof(data) {
        for format in [Format::Pprof, Format::Folded, Format::Firefox] {
            let _ = format.write(&profile, &mut std::io::sink());
        }
    }
});
