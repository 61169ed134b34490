//! The readers of text, and the writers and the comparison on what they accept.
#![no_main]

use unspool_profile::{Comparison, Normalization, Profile};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(profile) = Profile::read(data, None) else {
        return;
    };
    unspool_fuzz::write_profile(&profile);
    if let Ok(comparison) = Comparison::new(&profile, &profile, Normalization::Total) {
        for change in &comparison.changes {
            assert_eq!(change.growth(), 0.0);
        }
    }
});
