//! The folded reader, and the writers and the comparison on what it accepts.
#![no_main]

use unspool_profile::{Comparison, Format, Normalization, Profile};


libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(profile) = Profile::read(data, None) {
        for format in [Format::Pprof, Format::Folded, Format::Firefox] {
            let _ = format.write(&profile, &mut std::io::sink());
        }
        if let Ok(comparison) = Comparison::new(&profile, &profile, Normalization::Total) {
            assert!(
                comparison
                    .changes
                    .iter()
                    .all(|change| change.growth() == 0.0)
            );
        }
    }
});
