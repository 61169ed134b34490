//! `.gopclntab` behind a sound `moduledata` and header. The same bytes are the functions' code.
#![no_main]

use unspool_elf::VirtualAddress;
use unspool_elf::go::FunctionTable;
use unspool_fuzz::{CODE, DATA, arch_of, bytes, check_table, file};

const NAMES: &[u8] = b"runtime.systemstack\0runtime.morestack\0runtime.newstack\0runtime.asmcgocall\0runtime.mcall\0";

/// The first word of `pcHeader` in Go 1.18, for x86-64. That of Go 1.20 is one more.
const MAGIC: u64 = 0x0801_0000_ffff_fff0;

/// Offsets in the table: the header, then the names, and then the input, which is all the rest.
const NAMES_OFFSET: u64 = 72;
const INPUT_OFFSET: u64 = NAMES_OFFSET + NAMES.len() as u64;

/// Word indices in `moduledata`, and its length.
const TABLE_FIELD: usize = 0;
const NAMES_FIELD: usize = 1;
const FUNCTIONS_FIELD: usize = 13;
const FUNCTIONS_LENGTH_FIELD: usize = 14;
const LOWEST_PC_FIELD: usize = 20;
const TEXT_FIELD: usize = 22;
const FUNCTION_DATA_FIELD_1_18: usize = 38;
const FUNCTION_DATA_FIELD_1_20: usize = 40;
const MODULE_WORDS: usize = 42;

/// The table's address, just after `moduledata`.
const TABLE: u64 = DATA + 8 * MODULE_WORDS as u64;

fn module_data(input: &[u8]) -> Vec<u8> {
    let first_entry = input
        .first_chunk()
        .map_or(0, |&entry| u32::from_le_bytes(entry));
    let mut words = [0; MODULE_WORDS];
    words[TABLE_FIELD] = TABLE;
    words[NAMES_FIELD] = TABLE + NAMES_OFFSET;
    words[FUNCTIONS_FIELD] = TABLE + INPUT_OFFSET;
    words[FUNCTIONS_LENGTH_FIELD] = input.len() as u64;
    words[LOWEST_PC_FIELD] = CODE + u64::from(first_entry);
    words[TEXT_FIELD] = CODE;
    words[FUNCTION_DATA_FIELD_1_18] = TABLE + INPUT_OFFSET;
    words[FUNCTION_DATA_FIELD_1_20] = TABLE + INPUT_OFFSET;
    bytes(&words)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [release, function_count, input @ ..] = data else {
        return;
    };
    let header = bytes(&[
        MAGIC + u64::from(release % 2),
        u64::from(function_count % 8),
        0,            // `nfiles`
        CODE,         // `textStart`
        NAMES_OFFSET, // `funcnameOffset`
        INPUT_OFFSET, // `cuOffset`
        NAMES_OFFSET, // `filetabOffset`
        INPUT_OFFSET, // `pctabOffset`
        INPUT_OFFSET, // `pclnOffset`
    ]);
    let table = [&header, NAMES, input].concat();
    let file = file(
        arch_of(*release),
        input,
        &[(".data", &module_data(input)), (".gopclntab", &table)],
    );
    if let Some(table) = FunctionTable::read(&file) {
        for function in table.functions() {
            function.frames(&file, VirtualAddress(function.addresses().start));
        }
    }
    check_table(&file);
});
