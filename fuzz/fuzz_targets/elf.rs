//! Headers, notes, debug links, dynamic symbols and compressed sections of a whole file, and then
//! its table and its rewriting.
#![no_main]

use unspool_elf::{DebugSearch, Dynamic, Elf, Rewrite, Source, Strip};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(file) = Elf::parse(Source::from_bytes(data)) else {
        return;
    };
    DebugSearch::default().candidates(&file, "/app".as_ref());
    file.is_described_by(&file);
    file.links_to(&file);
    for section in file.sections().iter().take(32) {
        let _ = file.read_section(section);
    }
    if let Ok(dynamic) = Dynamic::read(&file) {
        dynamic.export("main");
        let _ = dynamic.symbols();
    }
    unspool_fuzz::check_table(&file);
    if let Ok(rewrite) = Rewrite::of(&file) {
        let nowhere = std::fs::File::create("/dev/null").unwrap();
        let _ = rewrite.write(Some(b"section"), Strip::All, &nowhere);
    }
});
