//! What the fuzz targets share: an ELF file around their bytes, and the checks of what is read.

mod wrapper;

use unspool_elf::{Elf, FileOffset};
use unspool_profile::{Format, Profile};
use unspool_unwind_build::compile;

pub use wrapper::{CODE, DATA, arch_of, bytes, file};

/// Compiles `file`, and checks that lookups find the rows that the table lists.
pub fn check_table(file: &Elf) {
    let Ok(compiled) = compile(file, None) else {
        return;
    };
    for row in compiled.table.rows() {
        assert_eq!(compiled.table.rule_at(row.start), row.rule);
    }
    compiled.table.rule_at(FileOffset(u64::MAX));
}

/// Writes `profile` in each format that holds its data. A writer may refuse, but not panic.
pub fn write_profile(profile: &Profile) {
    for format in [Format::Pprof, Format::Folded, Format::Firefox] {
        let _ = format.write(profile, &mut std::io::sink());
    }
}
