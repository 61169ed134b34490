//! Writes rows as the four parts of a section that hold names.

use rustc_hash::FxHashMap;

use super::opcodes::*;
use super::rows::Rows;
use super::texts::{self, put_number};

/// A lookup runs one block from its start, and each block spells its scopes out anew.
const BLOCK_BYTES: usize = 2048;

/// The index, the blocks, the functions and the files. `paths` has what is stored for each file.
pub(super) fn encode(rows: &Rows, paths: &[String]) -> [Vec<u8>; 4] {
    let (files, file_numbers) = sorted(paths.iter().map(|path| (&path[..], Place::default())));
    let renumber = |place: Place| Place {
        file: place
            .file
            .checked_sub(1)
            .map_or(0, |index| file_numbers[index as usize] + 1),
        line: place.line,
    };
    let entries = rows
        .functions
        .iter()
        .map(|(name, &place)| (&name[..], renumber(place)));
    let (functions, function_numbers) = sorted(entries);

    let base = rows.rows.first().map_or(0, |row| row.address);
    let has_words = rows.rows.iter().all(|row| row.address % 4 == 0);
    let unit: u32 = if has_words { 4 } else { 1 };
    let mut index = [&base.to_le_bytes()[..], &unit.to_le_bytes()].concat();
    let mut blocks = Vec::new();
    let mut block = Block::default();
    for pair in rows.rows.windows(2) {
        if block.bytes.is_empty() {
            index.extend(((pair[0].address - base) as u32).to_le_bytes());
            index.extend((blocks.len() as u32).to_le_bytes());
        }
        let length = (pair[1].address - pair[0].address) / u64::from(unit);
        let Some((scope, place)) = pair[0].position else {
            block.put(GAP, length);
            continue;
        };
        // The scopes that the block does not have yet, innermost first.
        let mut new = Vec::new();
        let mut known = Some(scope);
        while let Some(id) = known.filter(|id| !block.numbers.contains_key(id)) {
            new.push(id);
            known = rows.scopes[id as usize].caller.map(|(caller, _)| caller);
        }
        if let Some(id) = known {
            block.switch_to(block.numbers[&id]);
        }
        for &id in new.iter().rev() {
            let scope = rows.scopes[id as usize];
            let function = function_numbers[scope.function as usize];
            let call = scope.caller.map(|(_, place)| renumber(place));
            block.numbers.insert(id, block.scopes.len());
            block.enter(function, functions[function as usize].1, call);
        }
        block.add_row(renumber(place), length);
        if block.bytes.len() >= BLOCK_BYTES {
            blocks.append(&mut std::mem::take(&mut block).bytes);
        }
    }
    blocks.append(&mut block.bytes);
    [
        index,
        blocks,
        texts::encode(&functions),
        texts::encode(&files),
    ]
}

/// The entries in the order of their texts, and for each of them as given, its number in that.
fn sorted<'a>(
    entries: impl Iterator<Item = (&'a str, Place)>,
) -> (Vec<(&'a str, Place)>, Vec<u32>) {
    let mut numbered: Vec<_> = entries.enumerate().collect();
    numbered.sort_by_key(|(_, (text, _))| *text);
    let mut numbers = vec![0; numbered.len()];
    let mut entries = Vec::new();
    for (given, entry) in numbered {
        numbers[given] = entries.len() as u32;
        entries.push(entry);
    }
    (entries, numbers)
}

/// A block that is being written, with what its reader will know at that point.
#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    /// The scope that each is inlined into, and the place that it has come to.
    scopes: Vec<(Option<usize>, Place)>,
    /// From an index into [`Rows::scopes`] to one into `scopes`.
    numbers: FxHashMap<u32, usize>,
    current: usize,
}

impl Block {
    fn put(&mut self, opcode: u8, operand: u64) {
        self.bytes.push(opcode);
        put_number(&mut self.bytes, operand);
    }

    fn put_with_change(&mut self, opcode: u8, change: i64, operand: u64) {
        self.bytes.push(opcode);
        let _ = leb128::write::signed(&mut self.bytes, change);
        put_number(&mut self.bytes, operand);
    }

    fn switch_to(&mut self, scope: usize) {
        let newer = self.scopes.len() - 1 - scope;
        if scope == self.current {
            return;
        }
        if newer < usize::from(ROW_NEAR - SWITCH_NEAR) {
            self.bytes.push(SWITCH_NEAR + newer as u8);
        } else if self.scopes[self.current].0 == Some(scope) {
            self.bytes.push(LEAVE);
        } else {
            self.put(SWITCH, newer as u64);
        }
        self.current = scope;
    }

    /// Changes the current scope's file, and gives the change of line that is left to make.
    fn move_to(&mut self, place: Place) -> i64 {
        let before = std::mem::replace(&mut self.scopes[self.current].1, place);
        if before.file != place.file {
            self.put(FILE, place.file.into());
        }
        i64::from(place.line) - i64::from(before.line)
    }

    /// Begins a scope of `function`, which starts at `start`. If it is inlined, the current scope
    /// calls it at `call`.
    fn enter(&mut self, function: u32, start: Place, call: Option<Place>) {
        match call {
            Some(call) => {
                let change = self.move_to(call);
                self.put_with_change(INLINE, change, function.into());
            }
            None => self.put(FUNCTION, function.into()),
        }
        self.scopes.push((call.map(|_| self.current), start));
        self.current = self.scopes.len() - 1;
    }

    fn add_row(&mut self, place: Place, length: u64) {
        let change = self.move_to(place);
        if SHORT_LINES.contains(&change) && length <= SHORT_LENGTHS {
            let lines = (change - SHORT_LINES.start()) as u64;
            self.bytes.push((lines * SHORT_LENGTHS + length - 1) as u8);
        } else if NEAR_LINES.contains(&change) {
            self.put(ROW_NEAR + (change - NEAR_LINES.start()) as u8, length);
        } else {
            self.put_with_change(ROW, change, length);
        }
    }
}
