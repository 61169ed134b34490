//! Runs every source of unwind information over a file, in order of trust.

use unspool_elf::{Elf, Error, Result, SegmentKind, embedded};
use unspool_unwind::Abi;

use crate::builder::{Builder, MAX_ROWS};
use crate::sources::{self, SourceKind, Totals};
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

/// Compiles the table of `file`, with the help of its separate debug file if it has one. A table that
/// has been embedded in it is taken as it is.
pub fn compile(file: &Elf, debug: Option<&Elf>) -> Result<Compiled> {
    let abi = Abi::of(file.arch()).ok_or_else(|| {
        Error::Unsupported("unwind tables are built for 64-bit x86 and Arm only".into())
    })?;
    let mut code = file.segments(SegmentKind::Code);
    if code.any(|segment| segment.offsets().end > u32::MAX.into()) {
        return Err(Error::Unsupported(
            "it has code beyond its first 4 GiB".into(),
        ));
    }

    let mut summaries = Vec::new();
    if let Some(segment) = file.embedded_segment() {
        let found = read_embedded(file);
        summaries.push(SourceSummary {
            name: embedded::NAME,
            bytes: segment.size,
            functions: 0,
            damaged: 0,
            error: found.as_ref().err().cloned(),
        });
        if let Ok(Some(table)) = found {
            return Ok(Compiled {
                abi,
                table,
                sources: summaries,
            });
        }
    }

    let mut builder = Builder::for_file(abi, file);
    // These two work on what the sections have given, so they are read last.
    let derived = [SourceKind::Instructions, SourceKind::Corrections];
    for source in SourceKind::SECTIONS.into_iter().chain(derived) {
        let functions_before = builder.function_count();
        let (totals, error) = match sources::read(source, file, debug, &mut builder) {
            Ok(None) => continue,
            Ok(Some(totals)) => (totals, None),
            Err(error) => (Totals::default(), Some(error.to_string())),
        };
        summaries.push(SourceSummary {
            name: source.name(),
            bytes: totals.bytes,
            functions: builder.function_count() - functions_before,
            damaged: totals.damaged,
            error,
        });
    }
    if builder.is_full() {
        return Err(Error::Unsupported(format!(
            "its unwind information has more than {MAX_ROWS} rows"
        )));
    }
    Ok(Compiled {
        abi,
        table: builder.finish(),
        sources: summaries,
    })
}

/// The error says why the section is of no use.
fn read_embedded(file: &Elf) -> std::result::Result<Option<Table>, String> {
    let bytes = file.embedded().map_err(|error| error.to_string())?;
    Table::from_section(&bytes.unwrap_or_default(), file).map_err(|problem| problem.to_string())
}
