//! The pprof reader, and the writers on what it accepts.
#![no_main]

use unspool_profile::Profile;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(profile) = Profile::read_pprof(data) {
        unspool_fuzz::write_profile(&profile);
    }
});
