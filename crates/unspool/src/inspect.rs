//! `unspool inspect`

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use unspool_elf::{DebugSearch, Elf, FileOffset, SegmentKind};
use unspool_profile::printable;
use unspool_unwind::Rule;
use unspool_unwind_build::{Compiled, Row, SourceSummary, compile};

use crate::naming;
use crate::terminal::{counted, grouped};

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

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    arguments.naming.check()?;
    let inspection = Inspection::of(arguments)
        .with_context(|| format!("cannot inspect {}", arguments.file.display()))?;
    let mut out = BufWriter::new(io::stdout().lock());
    let printed = if arguments.json {
        inspection.print_json(&mut out)
    } else {
        inspection.print_text(&mut out)
    };
    match printed.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(()),
    }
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

    /// All ranges of instructions with one rule, then the unsupported, invalid and inferred ones.
    fn count_rows(&self) -> [usize; 4] {
        self.compiled
            .table
            .rows()
            .fold([0; 4], |mut counts, Row { rule, .. }| {
                let kinds = [
                    true,
                    *rule == Rule::Unsupported,
                    *rule == Rule::Invalid,
                    *rule != Rule::Missing && rule.is_inferred(),
                ];
                counts
                    .iter_mut()
                    .zip(kinds)
                    .for_each(|(count, is_of_kind)| *count += usize::from(is_of_kind));
                counts
            })
    }

    /// A row that ends a segment starts just past it.
    fn address(&self, offset: FileOffset) -> u64 {
        let code = || self.file.segments(SegmentKind::Code);
        let within = code()
            .find_map(|segment| segment.address_of(offset))
            .map(|address| address.0);
        within
            .or_else(|| {
                Some(
                    code()
                        .find(|segment| segment.offset.0 + segment.size == offset.0)?
                        .addresses()
                        .end,
                )
            })
            .unwrap_or(0)
    }

    fn print_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Compiled {
            abi,
            table,
            sources,
        } = &self.compiled;
        let [ranges, unsupported, invalid, inferred] = self.count_rows().map(grouped);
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
        sources
            .iter()
            .try_for_each(|source| writeln!(out, "source      {}", printable(&describe(source))))?;
        writeln!(out, "rows        {}", grouped(table.stored_rows()))?;
        writeln!(
            out,
            "ranges      {ranges} ({unsupported} unsupported, {invalid} invalid, {inferred} inferred)"
        )?;
        writeln!(out, "rules       {}", grouped(table.rules().len()))?;
        write!(out, "table       {} bytes", grouped(table.bytes()))?;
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

    fn print_json(&self, out: &mut impl Write) -> io::Result<()> {
        let Compiled {
            abi,
            table,
            sources,
        } = &self.compiled;
        let [ranges, unsupported, invalid, inferred] = self.count_rows();
        let source = |SourceSummary {
                          name,
                          bytes,
                          functions,
                          damaged,
                          error,
                      }: &SourceSummary| json!({ "name": name, "bytes": bytes, "functions": functions, "damaged_records": damaged, "error": error });
        let summary = json!({
            "file": self.arguments.file.to_string_lossy(),
            "architecture": self.file.arch().name(),
            "build_id": self.file.build_id().map(ToString::to_string),
            "debug_file": self.debug_path.as_ref().map(|path| path.to_string_lossy()),
            "sources": sources.iter().map(source).collect::<Vec<_>>(),
            "rows": table.stored_rows(),
            "ranges": ranges,
            "unsupported_rows": unsupported,
            "invalid_rows": invalid,
            "inferred_rows": inferred,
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
            let (comma, address, offset) = (
                if index == 0 { "" } else { "," },
                self.address(start),
                start.0,
            );
            let rule = rule.display(abi);
            write!(
                out,
                "{comma}\n    {{\"address\": {address}, \"offset\": {offset}, \"rule\": \"{rule}\"}}"
            )?;
        }
        writeln!(out, "\n  ]\n}}")
    }
}

fn describe(
    SourceSummary {
        name,
        bytes,
        functions,
        damaged,
        error,
    }: &SourceSummary,
) -> String {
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
        (None, 0) => text,
        (None, _) => format!("{text}, {}", counted(*damaged as u64, "damaged record")),
    }
}
