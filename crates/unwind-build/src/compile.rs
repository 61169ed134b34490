//! Runs every source of unwind information over a file, in order of trust.

use unspool_elf::{Elf, Error, Result, SegmentKind};
use unspool_unwind::Abi;

use crate::builder::{Builder, MAX_ROWS};
use crate::sources::{Read, cfi, corrections, gaps, go, sframe};
use crate::table::Table;

/// A file's table, and what went into it.
#[derive(Debug)]
pub struct Compiled {
    /// The file's architecture.
    pub abi: &'static Abi,
    /// The table.
    pub table: Table,
    /// The sources that the file has, most trusted first.
    pub sources: Vec<SourceSummary>,
}

/// What one source of unwind information gave.
#[derive(Clone, Debug)]
pub struct SourceSummary {
    /// The section's name, or `instructions` for rules deduced from code that nothing describes.
    pub name: &'static str,
    /// Its length, decompressed.
    pub bytes: u64,
    /// How many functions it describes.
    pub functions: usize,
    /// How many of its records were damaged and skipped.
    pub damaged: usize,
    /// Why it could not be read at all.
    pub error: Option<String>,
}

/// Compiles the table of `file`, with the help of its separate debug file if it has one.
pub fn compile(file: &Elf, debug: Option<&Elf>) -> Result<Compiled> {
    let abi = Abi::of(file.arch()).ok_or_else(|| {
        Error::Unsupported("unwind tables are built for 64-bit x86 and Arm only".into())
    })?;
    let code: Vec<_> = file.segments(SegmentKind::Code).copied().collect();
    if code
        .iter()
        .any(|segment| segment.offset.0 + segment.size > u32::MAX.into())
    {
        return Err(Error::Unsupported(
            "it has code beyond its first 4 GiB".into(),
        ));
    }
    let debug_frame_in = debug
        .filter(|_| file.section(".debug_frame").is_none())
        .unwrap_or(file);

    type Source<'a> = &'a dyn Fn(&mut Builder) -> Result<Option<Read>>;
    let readers: [(&str, Source); 5] = [
        // Go's own `.debug_frame` knows nothing of the frame pointer or of stack switches.
        (".gopclntab", &|builder| Ok(go::read(file, builder))),
        (".eh_frame", &|builder| cfi::read_eh_frame(file, builder)),
        (".debug_frame", &|builder| {
            cfi::read_debug_frame(debug_frame_in, builder)
        }),
        (".sframe", &|builder| sframe::read(file, builder)),
        ("instructions", &|builder| gaps::read(file, builder)),
    ];
    let mut builder = Builder::new(abi, code);
    let mut sources = Vec::new();
    // All but the first and the last.
    let stated = builder.source() + 1..builder.source() + readers.len() as u8 - 1;
    for (name, reader) in readers {
        let before = builder.function_count();
        let (read, error) = match reader(&mut builder) {
            Ok(read) => (read, None),
            Err(error) => (Some(Read::default()), Some(error.to_string())),
        };
        let functions = builder.function_count() - before;
        sources.extend(read.map(|Read { bytes, damaged }| SourceSummary {
            name,
            bytes,
            functions,
            damaged,
            error,
        }));
        builder.next_source();
    }
    corrections::apply(file, stated, &mut builder);
    if builder.is_full() {
        return Err(Error::Unsupported(format!(
            "its unwind information has more than {MAX_ROWS} rows"
        )));
    }
    Ok(Compiled {
        abi,
        table: builder.finish(),
        sources,
    })
}
