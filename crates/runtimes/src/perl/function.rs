//! Names a frame, and finds its line, as `caller` does.

use super::build::Ops;
use super::layout::{
    PERL_FACT_FLAGS, PERL_FACT_OP, PERL_FACT_SEQUENCE, PERL_FACT_STATEMENT, PERL_OF_EVAL,
    PERL_OF_PROGRAM, PERL_OP_FOLLOWS, PERL_OP_TYPE, PERL_OP_TYPE_BITS, PERL_STATEMENT_LINE,
    PERL_STATEMENT_SEQUENCE,
};
use crate::memory::{TargetMemory, field};
use crate::script::layout::{SCRIPT_FILE, SCRIPT_NAME, SCRIPT_OWNER};
use crate::script::{Function, Lines, Parts};

/// The fields of an `OP`. One that has been optimised away has the type 0, and its old one as its
/// target.
const OP_NEXT: u64 = 0;
const OP_SIBLING_OR_PARENT: u64 = 8;
const OP_TARGET: u64 = 24;
const OP_FLAGS: u64 = 34;
const OP_FIRST_CHILD: u64 = 40;
const OP_HAS_SIBLING: u16 = 1 << 14;
const OP_HAS_CHILDREN: u8 = 4;
/// No more of one statement is searched.
const MAX_OPS: usize = 4096;

pub(super) fn describe(parts: &Parts, ops: Ops, memory: &dyn TargetMemory) -> Function {
    let name = match parts.facts[PERL_FACT_FLAGS] & !PERL_OP_FOLLOWS {
        PERL_OF_EVAL => "(eval)".into(),
        PERL_OF_PROGRAM => "<main>".into(),
        _ => match (
            decode(parts.bytes(SCRIPT_OWNER)),
            decode(parts.bytes(SCRIPT_NAME)),
        ) {
            (package, name) if package.is_empty() => name,
            (package, name) => format!("{package}::{name}"),
        },
    };
    Function {
        name,
        file: parts.text(SCRIPT_FILE),
        lines: closest_line(parts, ops, memory).map_or(Lines::Positions, Lines::Only),
    }
}

/// Perl keeps a name in Latin-1 if that has all its characters, and else in UTF-8.
fn decode(name: &[u8]) -> String {
    match str::from_utf8(name) {
        Ok(name) => name.into(),
        Err(_) => name.iter().map(|&byte| char::from(byte)).collect(),
    }
}

/// A block with one statement does not make that the current one. This finds the last such statement
/// before the frame's op, in the tree of the statement that is current.
fn closest_line(parts: &Parts, ops: Ops, memory: &dyn TargetMemory) -> Option<u32> {
    let statement = parts.facts[PERL_FACT_STATEMENT];
    let wanted = Some(parts.facts[PERL_FACT_OP]).filter(|&op| op != 0)?;
    let follows = parts.facts[PERL_FACT_FLAGS] & PERL_OP_FOLLOWS != 0;
    let root = Op::read(memory, statement)?.sibling?;
    // Each op that is yet to be looked at, with the closest statement before it.
    let mut pending = vec![(root, statement)];
    for _ in 0..MAX_OPS {
        let (address, mut closest) = pending.pop()?;
        let op = Op::read(memory, address)?;
        if op.kind == 0 && op.target == u64::from(ops.statement) {
            closest = address;
        }
        let is_wanted = if follows {
            op.next == wanted && op.kind != ops.scope
        } else {
            address == wanted
        };
        if is_wanted {
            let line = memory.get(closest.wrapping_add(PERL_STATEMENT_LINE))?;
            // Any statement that has taken this one's place has another number.
            let sequence: u32 = memory.get(statement.wrapping_add(PERL_STATEMENT_SEQUENCE))?;
            return (parts.facts[PERL_FACT_SEQUENCE] == u64::from(sequence)).then_some(line);
        }
        pending.extend(
            op.sibling
                .filter(|_| address != root)
                .map(|next| (next, closest)),
        );
        if op.has_children {
            pending.push((
                memory.pointer(address.wrapping_add(OP_FIRST_CHILD))?,
                closest,
            ));
        }
    }
    None
}

struct Op {
    kind: u16,
    target: u64,
    next: u64,
    sibling: Option<u64>,
    has_children: bool,
}

impl Op {
    fn read(memory: &dyn TargetMemory, address: u64) -> Option<Self> {
        let bytes = memory.up_to(address, OP_FIRST_CHILD as usize)?;
        let bits: u16 = field(&bytes, PERL_OP_TYPE)?;
        Some(Self {
            kind: bits & PERL_OP_TYPE_BITS,
            target: field(&bytes, OP_TARGET)?,
            next: field(&bytes, OP_NEXT)?,
            sibling: field(&bytes, OP_SIBLING_OR_PARENT).filter(|_| bits & OP_HAS_SIBLING != 0),
            has_children: field::<u8>(&bytes, OP_FLAGS)? & OP_HAS_CHILDREN != 0,
        })
    }
}
