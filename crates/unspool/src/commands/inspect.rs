//! `unspool inspect`: shows the unwind table that an ELF file compiles to.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use unspool_elf::{DebugSearch, Elf, FileOffset, SegmentKind, embedded};
use unspool_profile::{counted, grouped, printable};
use unspool_unwind::Rule;
use unspool_unwind_build::{Compiled, Row, SourceSummary, compile};

use crate::flags::naming;
use crate::output::table;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// List the table: each address and file offset where the rule changes, and the rule
    #[arg(long)]
    rows: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    naming: naming::Arguments,
    /// An executable or a shared library
    #[arg(value_name = "ELF")]
    file: PathBuf,
}

struct Inspection<'a> {
    arguments: &'a Arguments,
    file: Elf,
    debug_path: Option<PathBuf>,
    compiled: Compiled,
}

/// How many ranges of instructions with one rule a table has, in all and of some kinds.
#[derive(Default)]
struct RangeCounts {
    all: u64,
    unsupported: u64,
    invalid: u64,
    inferred: u64,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    arguments.naming.check()?;
    let inspection = Inspection::of(arguments)
        .with_context(|| format!("cannot inspect {}", arguments.file.display()))?;
    table::print_with(|out| {
        if arguments.json {
            inspection.print_json(out)
        } else {
            inspection.print_text(out)
        }
    })
}

impl<'a> Inspection<'a> {
    fn of(arguments: &'a Arguments) -> Result<Self> {
        let file = Elf::open(&arguments.file)?;
        anyhow::ensure!(
            file.loads().next().is_some(),
            "it has no loadable segment; give a linked executable or library"
        );
        let end = file
            .loads()
            .map(|segment| segment.offset.0 + segment.size)
            .max()
            .unwrap_or(0);
        let size = file.source().size();
        anyhow::ensure!(
            end <= size,
            "it is cut short: its segments need {end} bytes, and it has {size}"
        );
        let search = DebugSearch {
            folders: arguments.naming.debug_folders.clone(),
            root: None,
        };
        let (debug_path, debug) = search
            .find(&file, &unspool_elf::resolve(&arguments.file)?)
            .unzip();
        let compiled = compile(&file, debug.as_ref())?;
        Ok(Self {
            arguments,
            file,
            debug_path,
            compiled,
        })
    }

    fn count_ranges(&self) -> RangeCounts {
        let mut counts = RangeCounts::default();
        for Row { rule, .. } in self.compiled.table.rows() {
            counts.all += 1;
            if *rule == Rule::Unsupported {
                counts.unsupported += 1;
            }
            if *rule == Rule::Invalid {
                counts.invalid += 1;
            }
            if *rule != Rule::Missing && rule.is_inferred() {
                counts.inferred += 1;
            }
        }
        counts
    }

    /// The address of a row's start.
    fn address(&self, offset: FileOffset) -> u64 {
        for segment in self.file.segments(SegmentKind::Code) {
            if let Some(address) = segment.address_of(offset) {
                return address.0;
            }
        }
        // The row that ends a segment starts just past it.
        for segment in self.file.segments(SegmentKind::Code) {
            if segment.offset.0 + segment.size == offset.0 {
                return segment.addresses().end;
            }
        }
        0
    }

    fn print_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let Compiled {
            abi,
            table,
            sources,
        } = &self.compiled;
        let ranges = self.count_ranges();
        writeln!(
            out,
            "file        {}",
            printable(&self.arguments.file.to_string_lossy())
        )?;
        writeln!(
            out,
            "build id    {}",
            self.file
                .build_id()
                .map_or("none".into(), ToString::to_string)
        )?;
        if let Some(path) = &self.debug_path {
            writeln!(out, "debug file  {}", printable(&path.to_string_lossy()))?;
        }
        for source in sources {
            writeln!(out, "source      {}", printable(&describe(source)))?;
        }
        writeln!(out, "rows        {}", grouped(table.stored_rows() as u64))?;
        writeln!(
            out,
            "ranges      {} ({} unsupported, {} invalid, {} inferred)",
            grouped(ranges.all),
            grouped(ranges.unsupported),
            grouped(ranges.invalid),
            grouped(ranges.inferred)
        )?;
        writeln!(out, "rules       {}", grouped(table.rules().len() as u64))?;
        write!(out, "table       {} bytes", grouped(table.bytes() as u64))?;
        match sources
            .iter()
            .find(|source| source.name == ".eh_frame" && source.bytes > 0)
        {
            Some(source) => writeln!(
                out,
                ", {:.2} of .eh_frame",
                table.bytes() as f64 / source.bytes as f64
            )?,
            None => writeln!(out)?,
        }
        if self.arguments.rows {
            writeln!(out, "\n{:16} {:8} rule", "address", "offset")?;
            for Row { start, rule } in table.rows() {
                writeln!(
                    out,
                    "{:016x} {:08x} {}",
                    self.address(start),
                    start.0,
                    rule.display(abi)
                )?;
            }
        }
        Ok(())
    }

    fn print_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let Compiled {
            abi,
            table,
            sources,
        } = &self.compiled;
        let ranges = self.count_ranges();
        let summary = json!({
            "file": self.arguments.file.to_string_lossy(),
            "architecture": self.file.arch().name(),
            "build_id": self.file.build_id().map(ToString::to_string),
            "debug_file": self.debug_path.as_ref().map(|path| path.to_string_lossy()),
            "sources": sources.iter().map(source_json).collect::<Vec<_>>(),
            "rows": table.stored_rows(),
            "ranges": ranges.all,
            "unsupported_rows": ranges.unsupported,
            "invalid_rows": ranges.invalid,
            "inferred_rows": ranges.inferred,
            "rules": table.rules().len(),
            "table_bytes": table.bytes(),
        });
        let summary = format!("{summary:#}");
        if !self.arguments.rows {
            return writeln!(out, "{summary}");
        }
        // Millions of rows are streamed into the object, not built as values. No rule's text needs
        // escaping.
        write!(
            out,
            "{},\n  \"table\": [",
            summary.strip_suffix("\n}").unwrap_or(&summary)
        )?;
        for (index, Row { start, rule }) in table.rows().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            let address = self.address(start);
            let offset = start.0;
            let rule = rule.display(abi);
            write!(out, "{comma}\n    ")?;
            write!(
                out,
                r#"{{"address": {address}, "offset": {offset}, "rule": "{rule}"}}"#
            )?;
        }
        writeln!(out, "\n  ]\n}}")
    }
}

fn source_json(source: &SourceSummary) -> Value {
    json!({
        "name": source.name,
        "bytes": source.bytes,
        "functions": source.functions,
        "damaged_records": source.damaged,
        "error": source.error,
    })
}

fn describe(source: &SourceSummary) -> String {
    let SourceSummary {
        name,
        bytes,
        functions,
        damaged,
        error,
    } = source;
    // A source that is not a section is the file's instructions.
    let unit = if name.starts_with('.') {
        "function"
    } else {
        "undescribed part"
    };
    let text = format!(
        "{name}: {}, {}",
        counted(*bytes, "byte"),
        counted(*functions as u64, unit)
    );
    match (error, damaged) {
        (Some(error), _) => format!("{name}: {error}"),
        (None, _) if *name == embedded::NAME => format!("{name}: {}", counted(*bytes, "byte")),
        (None, 0) => text,
        (None, _) => format!("{text}, {}", counted(*damaged as u64, "damaged record")),
    }
}
