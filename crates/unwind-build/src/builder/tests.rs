//! The builder, the encoder and the lookup together, against a search through every function.

use std::cmp::Reverse;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unspool_elf::{FileOffset, Segment, SegmentKind, VirtualAddress};
use unspool_unwind::{Rule, x86_64};

use super::Builder;
use crate::sources::SourceKind;
use crate::table::Table;

/// Where the code lies. The positions in these tests count from there.
const ADDRESS: u64 = 0x40_0000;
const OFFSET: u64 = 0x1_f000;
/// The position of the first boundary between pages.
const FIRST_BOUNDARY: u64 = 0x1000;

#[derive(Clone, Debug)]
struct Function {
    source: SourceKind,
    positions: Range<u64>,
    rows: Vec<Row>,
}

#[derive(Clone, Copy, Debug)]
struct Row {
    /// From the function's start.
    distance: u64,
    /// The frame's size.
    words: i32,
}

impl Function {
    /// One whose frame grows by a word `count` times, once every `spacing` bytes.
    fn pushing(source: SourceKind, positions: Range<u64>, count: u64, spacing: u64) -> Self {
        let row = |index| Row {
            distance: spacing * index,
            words: index as i32 + 1,
        };
        Self {
            source,
            positions,
            rows: (0..count).map(row).collect(),
        }
    }
}

fn source() -> impl Strategy<Value = SourceKind> {
    prop::sample::select(&[SourceKind::Go, SourceKind::EhFrame, SourceKind::SFrame][..])
}

/// Small numbers collide, and multiples of 4 KiB land on page boundaries.
fn position() -> impl Strategy<Value = u64> {
    prop_oneof![0..64u64, (0..80u64).prop_map(|n| n << 12), 0..400_000u64]
}

fn any_function() -> impl Strategy<Value = Function> {
    let row = (position(), 1..5i32).prop_map(|(distance, words)| Row { distance, words });
    let rows = prop::collection::vec(row, 0..8);
    (source(), position(), position(), rows).prop_map(|(source, start, length, rows)| {
        let mut function = Function::pushing(source, start..start + length, 1, 0);
        function.rows.extend(rows);
        function.rows.sort_by_key(|row| row.distance);
        function
    })
}

/// Functions of one short shape, anywhere and across page boundaries, are what folds into runs.
fn short_function() -> impl Strategy<Value = Function> {
    let before_boundary =
        (1..20u64, 0..24u64).prop_map(|(page, before)| (page << 14) + FIRST_BOUNDARY - before);
    let start = prop_oneof![position(), before_boundary];
    (source(), start, 10..40u64, 1..16u64).prop_map(|(source, start, length, pushes)| {
        Function::pushing(source, start..start + length, pushes, 2)
    })
}

fn functions() -> impl Strategy<Value = Vec<Function>> {
    prop::collection::vec(
        prop_oneof![1 => any_function(), 6 => short_function()],
        0..48,
    )
}

fn rule(words: i32) -> Rule {
    Rule::Step(x86_64::at_height(8 * words))
}

fn build(functions: &[Function]) -> Table {
    let code = Segment {
        kind: SegmentKind::Code,
        offset: FileOffset(OFFSET),
        address: VirtualAddress(ADDRESS),
        size: 1 << 30,
        memory_size: 1 << 30,
        alignment: 1,
    };
    let mut builder = Builder::new(&x86_64::ABI, vec![code]);
    for function in functions {
        builder.source = function.source;
        let start = ADDRESS + function.positions.start;
        if builder.function(start..ADDRESS + function.positions.end) {
            for row in &function.rows {
                builder.row(start + row.distance, rule(row.words));
            }
        }
    }
    builder.finish()
}

fn by_table(table: &Table, position: u64) -> Rule {
    *table.rule_at(FileOffset(OFFSET + position))
}

fn by_definition(functions: &[Function], position: u64) -> Rule {
    let winner = functions
        .iter()
        .filter(|each| each.positions.contains(&position))
        .min_by_key(|each| {
            (
                each.source,
                Reverse(each.positions.start),
                each.positions.end,
            )
        });
    let Some(winner) = winner else {
        return Rule::Missing;
    };
    let distance = position - winner.positions.start;
    let row = winner.rows.iter().rfind(|row| row.distance <= distance);
    rule(row.unwrap().words)
}

/// The positions where a rule or a page may start.
fn edges(functions: &[Function]) -> Vec<u64> {
    let mut edges: Vec<_> = (0..14).map(|page| (page << 16) + FIRST_BOUNDARY).collect();
    for function in functions {
        for row in &function.rows {
            edges.push(function.positions.start + row.distance);
        }
        edges.push(function.positions.end);
    }
    edges
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_lookup_equals_a_search_through_every_function(functions in functions()) {
        let table = build(&functions);
        for edge in edges(&functions) {
            for at in edge.saturating_sub(1)..=edge + 1 {
                prop_assert_eq!(by_table(&table, at), by_definition(&functions, at), "{:#x}", at);
            }
        }
        prop_assert_eq!(*table.rule_at(FileOffset(0)), Rule::Missing);
        prop_assert_eq!(*table.rule_at(FileOffset(u64::MAX)), Rule::Missing);
    }

    #[test]
    fn listed_rows_are_exactly_the_changes_of_rule(functions in functions()) {
        let table = build(&functions);
        let mut previous = Rule::Missing;
        for row in table.rows() {
            let at = row.start.0 - OFFSET;
            let before = if at == 0 { Rule::Missing } else { by_definition(&functions, at - 1) };
            prop_assert_eq!(before, previous);
            prop_assert_eq!(by_definition(&functions, at), *row.rule);
            prop_assert_ne!(previous, *row.rule);
            previous = *row.rule;
        }
        prop_assert_eq!(previous, Rule::Missing);
    }
}

#[test]
fn a_prologue_that_recurs_takes_one_row() {
    let functions: Vec<_> = (0..50)
        .map(|index| Function::pushing(SourceKind::EhFrame, index * 64..index * 64 + 60, 8, 2))
        .collect();
    let table = build(&functions);
    assert_eq!(table.rows().count(), 50 * 9);
    // The start of the page, the first function in full, then a run and a gap for each of the
    // others.
    assert_eq!(table.stored_rows(), 1 + 9 + 49 * 2);
}

#[test]
fn rules_past_the_dictionary_are_unsupported_and_never_another_rule() {
    let table = build(&[Function::pushing(SourceKind::EhFrame, 0..70_000, 70_000, 1)]);
    assert_eq!(by_table(&table, 60_000), rule(60_001));
    assert_eq!(by_table(&table, 69_000), Rule::Unsupported);
}

#[test]
fn a_table_from_rules_gives_each_to_its_own_offsets() {
    let table = Table::from_rules(&x86_64::ABI, [(16..20, Rule::Root), (32..33, rule(1))]);
    let rules = [15, 16, 19, 20, 32, 33].map(|offset| *table.rule_at(FileOffset(offset)));
    let none = Rule::Missing;
    assert_eq!(rules, [none, Rule::Root, Rule::Root, none, rule(1), none]);
}
