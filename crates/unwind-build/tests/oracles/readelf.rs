//! Reads the rows that `readelf -wF` prints.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::{Command, Stdio};

use unspool_unwind::{Abi, Base, Register, Saved};

use crate::columns::Columns;
use crate::support::{Binary, hex};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell<T> {
    /// For a register, either no rule or `DW_CFA_undefined`.
    Undefined,
    Expression,
    /// It names a register that is not a general one.
    Foreign,
    Is(T),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub(crate) start: u64,
    pub(crate) cfa: Cell<(Register, i64)>,
    pub(crate) saved: Columns<Cell<Saved>>,
}

impl Row {
    pub(crate) fn has_expression(&self) -> bool {
        let Columns { pc, fp, extra, sp } = self.saved;
        self.cfa == Cell::Expression || [pc, fp, extra, sp].contains(&Cell::Expression)
    }
}

pub(crate) struct Fde {
    pub(crate) in_eh_frame: bool,
    pub(crate) offset: usize,
    pub(crate) addresses: Range<u64>,
    rows: Vec<Row>,
}

impl Fde {
    /// The rows that cover any address, each with its addresses.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (Range<u64>, &Row)> {
        let ends = self
            .rows
            .iter()
            .skip(1)
            .map(|row| row.start)
            .chain([self.addresses.end]);
        let rows = self
            .rows
            .iter()
            .zip(ends)
            .map(|(row, end)| (row.start..end.min(self.addresses.end), row));
        rows.filter(|(addresses, _)| !addresses.is_empty())
    }
}

/// Every FDE of `.eh_frame` and `.debug_frame`, in address order.
pub(crate) fn fdes(Binary { path, compiled, .. }: &Binary) -> Vec<Fde> {
    let abi = compiled.abi;
    let mut readelf = Command::new("readelf");
    let mut readelf = readelf
        .arg("-wNF")
        .arg(path)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut fdes: Vec<Fde> = Vec::new();
    // The row of each CIE, by the CIE's offset.
    let mut cies = HashMap::new();
    let mut in_eh_frame = true;
    let mut open_cie = None;
    // Which word of a row each register is.
    let mut columns = Columns::default();
    for line in BufReader::new(readelf.stdout.take().unwrap()).split(b'\n') {
        let line = String::from_utf8_lossy(&line.unwrap()).into_owned();
        // A register is printed as its number and then its name in brackets.
        let words: Vec<_> = line
            .split_ascii_whitespace()
            .filter(|word| !word.starts_with('('))
            .collect();
        match words[..] {
            ["Contents", "of", "the", section, ..] => in_eh_frame = section == ".eh_frame",
            [offset, _, _, "CIE", ..] => open_cie = Some(hex(offset)),
            [offset, _, _, "FDE", cie, addresses] => {
                let (start, end) = addresses["pc=".len()..].split_once("..").unwrap();
                let initial = u64::from_str_radix(&cie["cie=".len()..], 16)
                    .ok()
                    .and_then(|cie| cies.get(&cie));
                let rows = initial
                    .map(|&row| Row {
                        start: hex(start),
                        ..row
                    })
                    .into_iter()
                    .collect();
                fdes.push(Fde {
                    in_eh_frame,
                    offset: hex(offset) as usize,
                    addresses: hex(start)..hex(end),
                    rows,
                });
                open_cie = None;
            }
            ["LOC", ..] => {
                let name = |register: Register| abi.names[usize::from(register.0)];
                let names = Columns {
                    pc: "ra",
                    fp: name(abi.fp),
                    extra: name(abi.extra),
                    sp: name(abi.sp),
                };
                columns = names.map(|name| words.iter().position(|&word| word == name));
            }
            [start, frame, ..] if start.len() == 16 => {
                let saved = columns.map(|column| {
                    column.map_or(Cell::Undefined, |column| saved(words[column], abi))
                });
                let row = Row {
                    start: hex(start),
                    cfa: cfa(frame, abi),
                    saved,
                };
                match open_cie {
                    Some(offset) => {
                        cies.insert(offset, row);
                    }
                    None => fdes.last_mut().unwrap().rows.push(row),
                }
            }
            _ => {}
        }
    }
    readelf.wait().unwrap();
    fdes.retain(|fde| !fde.addresses.is_empty() && fde.addresses.start != 0);
    fdes.sort_by_key(|fde| (fde.addresses.start, !fde.in_eh_frame));
    fdes
}

fn cfa(text: &str, abi: &Abi) -> Cell<(Register, i64)> {
    let Some((name, offset)) = text.find(['+', '-']).map(|sign| text.split_at(sign)) else {
        return Cell::Expression;
    };
    let number = abi.names.iter().position(|&known| known == name);
    number.map_or(Cell::Foreign, |number| {
        Cell::Is((Register(number as u8), offset.parse().unwrap()))
    })
}

fn saved(text: &str, abi: &Abi) -> Cell<Saved> {
    match text.split_at(1) {
        ("u", _) => Cell::Undefined,
        ("s", _) => Cell::Is(Saved::Same),
        ("e", _) | ("v", "exp") => Cell::Expression,
        ("c", offset) => Cell::Is(Saved::At(Base::Cfa, offset.parse().unwrap())),
        ("v", offset) => Cell::Is(Saved::Value(Base::Cfa, offset.parse().unwrap())),
        (_, number) => match number.parse() {
            Ok(number) if usize::from(number) < abi.names.len() => {
                Cell::Is(Saved::Value(Base::Register(Register(number)), 0))
            }
            _ => Cell::Foreign,
        },
    }
}
