//! A damaged file causes no panic, no endless loop and no unbounded memory.

use std::ops::Range;

use fastrand::Rng;
use unspool_elf::go::FunctionTable;
use unspool_elf::{Elf, FileOffset, SegmentKind, Source, VirtualAddress};
use unspool_unwind_build::{Site, compile};

use crate::support::{Scratch, remove_section_headers, toolchain};

/// The headers, and the sections that are read: a large one by its first bytes as well as whole.
fn parts(bytes: &[u8]) -> Vec<Range<usize>> {
    let file = Elf::parse(Source::from_bytes(bytes)).unwrap();
    let mut parts = vec![
        0..64,
        64..800,
        bytes.len() - 64 * file.sections().len()..bytes.len(),
    ];
    for section in file
        .sections()
        .iter()
        .filter(|section| section.has_contents())
    {
        let words = ["frame", "gopclntab", "data", "go.module", "link", "note"];
        if section.is_code() || words.iter().any(|word| section.name.contains(word)) {
            let start = section.offset.0 as usize;
            let size = section.size as usize;
            parts.extend([start..start + size, start..start + size.min(200)]);
        }
    }
    parts
}

fn mutate(bytes: &mut Vec<u8>, parts: &[Range<usize>], random: &mut Rng) {
    let part = random.choice(parts).unwrap();
    for _ in 0..1 << random.u8(..6) {
        let extremes = [
            0,
            1,
            0x7f,
            0x80,
            0xffff,
            0x7fff_ffff,
            u32::MAX.into(),
            1 << 63,
            u64::MAX - 15,
            u64::MAX,
        ];
        let value = if random.bool() {
            random.u64(..)
        } else {
            random.choice(extremes).unwrap()
        };
        let width = 1 << random.usize(..4);
        let at = random.usize(part.clone()) / width * width;
        for (byte, new) in bytes
            .iter_mut()
            .skip(at)
            .take(width)
            .zip(value.to_le_bytes())
        {
            *byte = new;
        }
    }
    match random.u8(..16) {
        0 => bytes.truncate(random.usize(..bytes.len())),
        1 | 2 => remove_section_headers(bytes),
        _ => {}
    }
}

fn read_everything(bytes: Vec<u8>) {
    let size = bytes.len();
    let Ok(file) = Elf::parse(Source::from_bytes(bytes)) else {
        return;
    };
    file.debug_link();
    file.is_described_by(&file);
    let _ = file.code_hash();
    if let Some(table) = FunctionTable::read(&file) {
        for function in table.functions().step_by(50) {
            function.frames(&file, VirtualAddress(function.addresses().end - 1));
        }
    }
    let Ok(compiled) = compile(&file, None) else {
        return;
    };
    // A function can claim all of the first 4 GiB, which costs its pages and their first rows.
    assert!(compiled.table.bytes() < 8 * size + (1 << 20));
    for segment in file.segments(SegmentKind::Code) {
        for offset in segment.offsets().step_by(97).take(50) {
            Site::calling(FileOffset(offset), &compiled.table, Some(file.source()));
        }
    }
}

fn survives(build: &str, rounds: u64) {
    let original = std::fs::read(Scratch::new(build).path("app")).unwrap();
    let parts = parts(&original);
    for seed in 0..rounds {
        let mut bytes = original.clone();
        mutate(&mut bytes, &parts, &mut Rng::with_seed(seed));
        assert!(
            std::panic::catch_unwind(|| read_everything(bytes)).is_ok(),
            "with seed {seed}"
        );
    }
}

#[test]
fn damaged_eh_frame_and_headers_are_survived() {
    survives(
        "gcc $CFLAGS -O2 $SRC/signals.c $SRC/restorer.S $SRC/flexible.s -o app",
        8000,
    );
}

#[test]
fn damaged_debug_frame_and_debug_links_are_survived() {
    let build = "gcc $CFLAGS -O2 -g -fno-asynchronous-unwind-tables $SRC/frames.c -o app";
    survives(
        &format!("{build}; objcopy --add-gnu-debuglink=app app"),
        3000,
    );
    survives(&format!("{build} -gz"), 2000);
}

#[test]
fn damaged_code_without_cfi_is_survived() {
    survives(
        "musl-gcc $CFLAGS -O2 -static -fno-asynchronous-unwind-tables $SRC/frames.c -o app",
        1000,
    );
}

#[test]
fn damaged_sframe_is_survived() {
    let build = "gcc -B. $CFLAGS -O2 -Wa,--gsframe $SRC/frames.c -o app";
    survives(build, 3000);
    let tools = format!("{}/x86_64-conda-linux-gnu", toolchain("binutils-2.46.1"));
    survives(
        &format!("ln -s {tools}-as as; ln -s {tools}-ld ld; {build} $SRC/flexible.s"),
        4000,
    );
}

#[test]
fn a_damaged_go_table_is_survived() {
    survives(
        "here=$PWD; cd $SRC/go; go build -buildvcs=false -ldflags='-s -w' -o $here/app ./switches",
        300,
    );
}

#[test]
fn damaged_arm64_files_are_survived() {
    let build = "aarch64-linux-gnu-gcc $CFLAGS -O2 -Wl,-z,max-page-size=4096 $SRC/frames.c -o app";
    survives(&format!("{build} -mbranch-protection=pac-ret+b-key"), 2000);
    survives(
        &format!("{build} -fno-asynchronous-unwind-tables -fno-unwind-tables"),
        2000,
    );
    survives(
        "here=$PWD; cd $SRC/go; GOARCH=arm64 go build -buildvcs=false -ldflags='-s -w' -o $here/app ./switches",
        150,
    );
}
