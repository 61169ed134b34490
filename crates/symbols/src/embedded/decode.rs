//! Looks addresses up in a section, where it lies. The section may hold anything.

use gimli::{LittleEndian, Reader};
use unspool_elf::VirtualAddress;
use unspool_elf::embedded::{Embedded, Part, Problem};

use super::opcodes::*;
use super::texts::{self, Bytes};
use crate::demangle::demangle;
use crate::request::{Line, MAX_INLINE_DEPTH};

/// The functions and lines in a `.unspool` section.
pub struct EmbeddedNames<'a>(pub Embedded<'a>);

/// A place in a function's source, which is told from where the function starts. That start is in
/// another part, and is read only for the scopes that an address turns out to be in.
#[derive(Clone, Copy, Default)]
struct Position {
    /// `None` for the file that the function starts in.
    file: Option<u32>,
    lines: i64,
}

struct Scope {
    function: u32,
    position: Position,
    /// The scope that it is inlined into, and where that was at the call.
    caller: Option<(usize, Position)>,
}

/// What a reader knows at some point of a block.
#[derive(Default)]
struct Machine {
    scopes: Vec<Scope>,
    current: usize,
}

/// What an instruction says of the next bytes of code.
enum Covered {
    Nothing,
    Named(u64),
    Unnamed(u64),
}

impl EmbeddedNames<'_> {
    /// The functions at `address`, innermost first. There are none if it has no name.
    pub fn lines_at(&self, address: VirtualAddress) -> Result<Vec<Line>, Problem> {
        self.search(address.0).ok_or(Problem::Damaged)
    }

    fn search(&self, address: u64) -> Option<Vec<Line>> {
        let (header, entries) = self
            .0
            .part(Part::Index)
            .split_at_checked(INDEX_HEADER_BYTES)?;
        let base = u64::from_le_bytes(*header.first_chunk()?);
        let unit = u32::from_le_bytes(*header.last_chunk()?);
        let Some(wanted) = address.checked_sub(base) else {
            return Some(Vec::new());
        };
        let entries = entries.as_chunks::<8>().0;
        let start_of = |entry: &[u8; 8]| u64::from_le_bytes(*entry) & u64::from(u32::MAX);
        let offset_of = |entry: &[u8; 8]| (u64::from_le_bytes(*entry) >> 32) as usize;
        let next = entries.partition_point(|entry| start_of(entry) <= wanted);
        let Some(entry) = entries[..next].last() else {
            return Some(Vec::new());
        };
        let blocks = self.0.part(Part::Blocks);
        let end = entries.get(next).map_or(blocks.len(), offset_of);
        let block = blocks.get(offset_of(entry)..end)?;
        if block.len() > MAX_BLOCK_BYTES {
            return None;
        }

        let mut units_left = wanted
            .checked_sub(start_of(entry))?
            .checked_div(unit.into())?;
        let mut bytes = Bytes::new(block, LittleEndian);
        let mut machine = Machine::default();
        while !bytes.is_empty() {
            match machine.run(&mut bytes)? {
                Covered::Nothing => {}
                Covered::Named(length) if units_left < length => return self.lines_of(&machine),
                Covered::Unnamed(length) if units_left < length => break,
                Covered::Named(length) | Covered::Unnamed(length) => units_left -= length,
            }
        }
        Some(Vec::new())
    }

    fn lines_of(&self, machine: &Machine) -> Option<Vec<Line>> {
        let (functions, files) = (self.0.part(Part::Functions), self.0.part(Part::Files));
        let mut lines = Vec::new();
        let mut next = Some((
            machine.current,
            machine.scopes.get(machine.current)?.position,
        ));
        while let Some((index, position)) = next {
            if lines.len() > MAX_INLINE_DEPTH {
                return None;
            }
            let scope = &machine.scopes[index];
            let start = texts::place(functions, scope.function)?;
            let line = u32::try_from(position.lines.checked_add(start.line.into())?).ok()?;
            let file = match position.file.unwrap_or(start.file) {
                0 => None,
                number => Some(String::from_utf8_lossy(&texts::text(files, number - 1)?).into()),
            };
            lines.push(Line {
                function: demangle(&texts::text(functions, scope.function)?),
                file,
                line: (line != 0).then_some(line),
            });
            next = scope.caller;
        }
        Some(lines)
    }
}

impl Machine {
    /// Runs one instruction. `None` if it is damaged.
    fn run(&mut self, bytes: &mut Bytes<'_>) -> Option<Covered> {
        let opcode = bytes.read_u8().ok()?;
        match opcode {
            ..SWITCH_NEAR => {
                let number = u64::from(opcode);
                self.advance(SHORT_LINES.start() + (number / SHORT_LENGTHS) as i64)?;
                return Some(Covered::Named(number % SHORT_LENGTHS + 1));
            }
            SWITCH_NEAR..ROW_NEAR => self.switch((opcode - SWITCH_NEAR).into())?,
            ROW_NEAR..ROW => {
                self.advance(NEAR_LINES.start() + i64::from(opcode - ROW_NEAR))?;
                return Some(Covered::Named(bytes.read_uleb128().ok()?));
            }
            ROW => {
                self.advance(bytes.read_sleb128().ok()?)?;
                return Some(Covered::Named(bytes.read_uleb128().ok()?));
            }
            SWITCH => self.switch(bytes.read_uleb128_u32().ok()?)?,
            LEAVE => self.current = self.scopes.get(self.current)?.caller?.0,
            FUNCTION => self.enter(bytes.read_uleb128_u32().ok()?, None),
            INLINE => {
                let call = self.advance(bytes.read_sleb128().ok()?)?;
                self.enter(bytes.read_uleb128_u32().ok()?, Some((self.current, call)));
            }
            FILE => {
                let scope = self.scopes.get_mut(self.current)?;
                scope.position.file = Some(bytes.read_uleb128_u32().ok()?);
            }
            GAP => return Some(Covered::Unnamed(bytes.read_uleb128().ok()?)),
            _ => return None,
        }
        Some(Covered::Nothing)
    }

    fn advance(&mut self, lines: i64) -> Option<Position> {
        let position = &mut self.scopes.get_mut(self.current)?.position;
        position.lines = position.lines.checked_add(lines)?;
        Some(*position)
    }

    fn switch(&mut self, newer: u32) -> Option<()> {
        self.current = self.scopes.len().checked_sub(newer as usize + 1)?;
        Some(())
    }

    fn enter(&mut self, function: u32, caller: Option<(usize, Position)>) {
        self.current = self.scopes.len();
        self.scopes.push(Scope {
            function,
            position: Position::default(),
            caller,
        });
    }
}
