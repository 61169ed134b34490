//! A table in the form that the kernel walker reads.

use std::sync::Arc;

use bytemuck::cast_slice;
use unspool_unwind::{Base, Cfa, GoSwitch, HOST, Rule, Saved, Step};
use unspool_unwind_build::Table;

use super::arena::{Arena, Block};
use super::layout::{self, *};
use crate::error::Result;

/// Pages are placed in groups of about this size, so a table of any length fits the slabs, and
/// fills their gaps.
const GROUP_BYTES: usize = 128 << 10;

/// A table in the arena.
pub struct PlacedTable {
    pages: Block,
    rules: Block,
    steps: Block,
    _rows: Vec<Block>,
    first_page: u32,
    page_count: u32,
    rule_count: u32,
}

impl PlacedTable {
    /// May wait for the arena to grow.
    pub fn place(table: &Table, arena: &Arc<Arena>) -> Result<Self> {
        let (mut pages, mut rows) = (Vec::new(), Vec::new());
        let mut remaining = table.pages().map(cast_slice::<u32, u8>).peekable();
        while remaining.peek().is_some() {
            let mut size = 0;
            let mut group = Vec::new();
            while let Some(page) = remaining.next_if(|_| size < GROUP_BYTES) {
                size += page.len();
                group.push(page);
            }
            let block = arena.place(&group)?;
            let mut position = block.position();
            for page in group {
                pages.push(Page {
                    rows: position,
                    count: page.len() as u32 / 4,
                });
                position += page.len() as u32;
            }
            rows.push(block);
        }
        let rules: Vec<_> = table.rules().iter().map(encode).collect();
        Ok(Self {
            pages: arena.place(&[cast_slice(&pages)])?,
            rules: arena.place(&[cast_slice(&rules)])?,
            steps: arena.place(&[cast_slice(table.steps())])?,
            rule_count: rules.len() as u32,
            _rows: rows,
            first_page: table.first_page(),
            page_count: pages.len() as u32,
        })
    }

    /// Points `mapping`, whose start is at `offset` in the file, to this table.
    pub fn attach(&self, mapping: Mapping, offset: u64) -> Mapping {
        Mapping {
            origin: mapping
                .start
                .wrapping_sub(offset)
                .wrapping_add(u64::from(self.first_page) << Table::PAGE_BITS),
            pages: self.pages.position(),
            page_count: self.page_count,
            rules: self.rules.position(),
            rule_count: self.rule_count,
            steps: self.steps.position(),
            ..mapping
        }
    }
}

fn encode(rule: &Rule) -> layout::Rule {
    let plain = |kind, offset: u16, addend: u16| layout::Rule {
        kind,
        offset: offset.into(),
        addend: addend.into(),
        ..Default::default()
    };
    match *rule {
        Rule::Missing => plain(RULE_MISSING, 0, 0),
        Rule::Unsupported => plain(RULE_UNSUPPORTED, 0, 0),
        Rule::Invalid => plain(RULE_INVALID, 0, 0),
        Rule::Root => plain(RULE_ROOT, 0, 0),
        Rule::Signal => plain(RULE_SIGNAL, 0, 0),
        Rule::NonLocalJump => plain(RULE_NON_LOCAL_JUMP, 0, 0),
        Rule::Go(GoSwitch::Grow { curg, link }) => plain(RULE_GO_GROW, curg, link),
        Rule::Go(GoSwitch::System { curg, frame }) => plain(RULE_GO_SYSTEM, curg, frame),
        Rule::Go(GoSwitch::Cgo { slot, frame }) => plain(RULE_GO_CGO, slot, frame),
        Rule::Step(step) => encode_step(step),
    }
}

fn encode_step(step: Step) -> layout::Rule {
    let flags = [
        (step.keeps_others, KEEPS_OTHERS),
        (step.interrupts_caller, INTERRUPTS_CALLER),
        (step.may_be_new_thread, MAY_BE_NEW_THREAD),
    ];
    let [pc, sp, fp, extra] = [step.pc, step.sp, step.fp, step.extra].map(encode_saved);
    let flags = flags
        .iter()
        .filter(|(set, _)| *set)
        .map(|(_, bit)| bit)
        .sum();
    let rule = layout::Rule {
        flags,
        pc,
        sp,
        fp,
        extra,
        ..Default::default()
    };
    match step.cfa {
        Cfa::Offset { base, offset } => layout::Rule {
            kind: RULE_OFFSET,
            base: base.0,
            offset,
            ..rule
        },
        Cfa::Plt { offset, threshold } => layout::Rule {
            kind: RULE_PLT,
            base: HOST.sp.0,
            offset,
            scale: threshold.into(),
            ..rule
        },
        Cfa::Scalable {
            base,
            offset,
            below,
            above,
        } => layout::Rule {
            kind: RULE_SCALABLE,
            base: base.0,
            offset,
            scale: below.into(),
            addend: above.into(),
            ..rule
        },
        Cfa::Loaded {
            base,
            offset,
            index,
            addend,
        } => {
            let (index, scale) = index.map_or((0, 0), |(index, scale)| (index.0, scale.into()));
            layout::Rule {
                kind: RULE_LOADED,
                base: base.0,
                offset,
                index,
                scale,
                addend,
                ..rule
            }
        }
    }
}

fn encode_saved(saved: Saved) -> i32 {
    let (how, base, offset) = match saved {
        Saved::Same => return SAVED_SAME,
        Saved::Lost => return SAVED_LOST,
        Saved::At(base, offset) => (SAVED_AT, base, offset),
        Saved::Value(base, offset) => (SAVED_VALUE, base, offset),
    };
    let base = match base {
        Base::Cfa => BASE_CFA,
        Base::Register(register) => register.0,
    };
    offset << 8 | i32::from(base) << 2 | how
}
