//! A table in the form that the kernel walker reads.

use std::sync::Arc;

use bytemuck::cast_slice;
use unspool_unwind::{Abi, Base, Cfa, GoSwitch, HOST, Rule, Saved, Step};
use unspool_unwind_build::Table;

use super::arena::{Arena, Block};
use super::keys::new_keys;
use super::layout::{self, *};
use crate::error::Result;

/// The rows of a table are placed in groups of about this size, so that a table may be larger than
/// a slab, and fills the gaps in the slabs.
const GROUP_BYTES: usize = 128 << 10;

/// A table describes no code beyond this offset in its file.
const KEYS_PER_TABLE: u64 = 1 << 32;

/// A table in the arena. It is freed when this is dropped, so every publication that points to it
/// must be dropped first.
pub struct PlacedTable {
    /// The page index, which says where each page's rows are.
    pages: Block,
    rules: Block,
    steps: Block,
    _rows: Vec<Block>,
    /// That of the file's first byte, in the walker's rule cache.
    key: u64,
    first_page: u32,
    page_count: u32,
    rule_count: u32,
}

impl PlacedTable {
    /// Copies a table for this machine's code to the arena. It may wait for the arena to grow.
    pub fn place(table: &Table, arena: &Arc<Arena>) -> Result<Self> {
        Self::place_for(HOST, table, arena)
    }

    /// Like [`Self::place`], for a table of any architecture.
    pub fn place_for(abi: &Abi, table: &Table, arena: &Arc<Arena>) -> Result<Self> {
        let mut page_index = Vec::new();
        let mut rows = Vec::new();
        for group in groups_of_pages(table) {
            let block = arena.place(&group)?;
            let mut position = block.position();
            for page in group {
                page_index.push(Page {
                    rows: position,
                    count: (page.len() / size_of::<u32>()) as u32,
                });
                position += page.len() as u32;
            }
            rows.push(block);
        }
        let rules: Vec<_> = table.rules().iter().map(|rule| encode(rule, abi)).collect();
        Ok(Self {
            pages: arena.place(&[cast_slice(&page_index)])?,
            rules: arena.place(&[cast_slice(&rules)])?,
            steps: arena.place(&[cast_slice(table.steps())])?,
            _rows: rows,
            key: new_keys(KEYS_PER_TABLE),
            first_page: table.first_page(),
            page_count: page_index.len() as u32,
            rule_count: rules.len() as u32,
        })
    }

    /// Points `mapping`, whose start is at `offset` in the file, to this table.
    pub(super) fn attach(&self, mapping: Mapping, offset: u64) -> Mapping {
        let file_start = mapping.start.wrapping_sub(offset);
        let first_page_offset = u64::from(self.first_page) << Table::PAGE_BITS;
        let length = u64::from(mapping.chunks) * CHUNK as u64;
        let key = if offset.saturating_add(length) <= KEYS_PER_TABLE {
            self.key + offset
        } else {
            new_keys(length)
        };
        Mapping {
            key,
            origin: file_start.wrapping_add(first_page_offset),
            pages: self.pages.position(),
            page_count: self.page_count,
            rules: self.rules.position(),
            rule_count: self.rule_count,
            steps: self.steps.position(),
            ..mapping
        }
    }
}

/// The rows of each page as bytes, in groups that end once they have [`GROUP_BYTES`].
fn groups_of_pages(table: &Table) -> Vec<Vec<&[u8]>> {
    let mut groups = Vec::new();
    let mut group = Vec::new();
    let mut group_bytes = 0;
    for rows in table.pages() {
        group.push(cast_slice::<u32, u8>(rows));
        group_bytes += size_of_val(rows);
        if group_bytes >= GROUP_BYTES {
            groups.push(std::mem::take(&mut group));
            group_bytes = 0;
        }
    }
    if !group.is_empty() {
        groups.push(group);
    }
    groups
}

/// `struct rule` in `bpf/layout.h` says what each field means for each kind.
pub(super) fn encode(rule: &Rule, abi: &Abi) -> layout::Rule {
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
        Rule::Step(step) => encode_step(step, abi),
    }
}

fn encode_step(step: Step, abi: &Abi) -> layout::Rule {
    let mut rule = layout::Rule {
        pc: encode_saved(step.pc),
        sp: encode_saved(step.sp),
        fp: encode_saved(step.fp),
        extra: encode_saved(step.extra),
        ..Default::default()
    };
    if step.keeps_others {
        rule.flags |= KEEPS_OTHERS;
    }
    if step.interrupts_caller {
        rule.flags |= INTERRUPTS_CALLER;
    }
    if step.may_be_new_thread {
        rule.flags |= MAY_BE_NEW_THREAD;
    }
    match step.cfa {
        Cfa::Offset { base, offset } => {
            rule.kind = RULE_OFFSET;
            rule.base = base.0;
            rule.offset = offset;
        }
        Cfa::Plt { offset, threshold } => {
            rule.kind = RULE_PLT;
            rule.base = abi.sp.0;
            rule.offset = offset;
            rule.scale = threshold.into();
        }
        Cfa::Scalable {
            base,
            offset,
            below,
            above,
        } => {
            rule.kind = RULE_SCALABLE;
            rule.base = base.0;
            rule.offset = offset;
            rule.scale = below.into();
            rule.addend = above.into();
        }
        Cfa::Loaded {
            base,
            offset,
            index,
            addend,
        } => {
            rule.kind = RULE_LOADED;
            rule.base = base.0;
            rule.offset = offset;
            rule.addend = addend;
            if let Some((index, scale)) = index {
                rule.index = index.0;
                rule.scale = scale.into();
            }
        }
    }
    rule
}

/// Packs 24 bits of offset, 6 of base register and 2 of kind.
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
