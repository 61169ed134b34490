//! `.gopclntab` behind a sound `moduledata` and header. The same bytes are the functions' code.
#![no_main]

use unspool_elf::{VirtualAddress};
use unspool_elf::go::{FunctionTable};
use unspool_fuzz::{CODE, DATA, bytes, file, table};


const NAMES: &[u8] = b"runtime.systemstack\0runtime.morestack\0runtime.newstack\0runtime.asmcgocall\0runtime.mcall\0";
const MODULE_WORDS: usize = 42;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [release, count, rest @ ..] = data else {
        return;
    };
    let (at, names) = (DATA + 8 * MODULE_WORDS as u64, 72);
    let functions = names + NAMES.len() as u64;
    let magic = 0x0801_0000_ffff_fff0 + u64::from(release % 2);
    let header = bytes(&[
        magic,
        u64::from(count % 8),
        0,
        CODE,
        names,
        functions,
        names,
        functions,
        functions,
    ]);
    let mut module = [0; MODULE_WORDS];
    (module[0], module[1], module[13], module[14]) =
        (at, at + names, at + functions, rest.len() as u64);
    (module[22], module[38], module[40]) = (CODE, at + functions, at + functions);
    module[20] = CODE
        + rest
            .first_chunk()
            .map_or(0, |&entry| u64::from(u32::from_le_bytes(entry)));

    let file = file(
        rest,
        &[
            (".data", &bytes(&module)),
            (".gopclntab", &[&header, NAMES, rest].concat()),
        ],
    );
    for function in FunctionTable::read(&file)
        .iter()
        .flat_map(FunctionTable::functions)
    {
        function.frames(&file, VirtualAddress(function.addresses().start));
    }
    table(&file);
});
