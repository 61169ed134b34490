//! Headers, notes, debug links and compressed sections of a whole file, and then its table.
#![no_main]

use unspool_elf::{DebugSearch, Elf, Source};


libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(file) = Elf::parse(Source::from_bytes(data)) else {
        return;
    };
    DebugSearch::default().candidates(&file, "/app".as_ref());
    let _ = (file.is_described_by(&file), file.links_to(&file));
    file.sections()
        .iter()
        .take(32)
        .for_each(|section| drop(section.data(&file)));
    unspool_fuzz::table(&file);
});
