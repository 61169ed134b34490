//! Decides which function gives the rules where several describe the same code.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::function::Function;
use crate::sources::SourceKind;

/// The part of a function that no other function takes from it.
pub(crate) struct Piece {
    pub(crate) offsets: Range<u32>,
    /// The function's index.
    pub(super) function: u32,
}

/// The functions in order of their starts. It is kept between calls of [`Overlaps::settle`], which
/// then has to sort only what has been added.
#[derive(Default)]
pub(super) struct Overlaps {
    order: Vec<Start>,
}

#[derive(Clone, Copy)]
struct Start {
    offset: u32,
    function: u32,
}

/// Of two functions that overlap, the one that compares greater wins: that of the more trusted
/// source, then the one that starts later, then the shorter, then the one that was added first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Precedence {
    source: Reverse<SourceKind>,
    start: u32,
    end: Reverse<u32>,
    function: Reverse<u32>,
}

impl Overlaps {
    /// Cuts `functions` into pieces that do not overlap, in order. A function that loses keeps what
    /// the winner does not cover.
    pub(super) fn settle(&mut self, functions: &[Function]) -> Vec<Piece> {
        let added = (0..).zip(functions).skip(self.order.len());
        self.order.extend(added.map(|(index, function)| Start {
            offset: function.offsets.start,
            function: index,
        }));
        // The stable sort makes use of the runs that are in order already, which are long.
        self.order.sort_by_key(|start| start.offset);

        let mut pieces = Vec::with_capacity(self.order.len());
        // The functions that have started and may not have ended yet.
        let mut open = BinaryHeap::new();
        for (position, start) in self.order.iter().enumerate() {
            let function = &functions[start.function as usize];
            let next_start = self
                .order
                .get(position + 1)
                .map_or(u32::MAX, |next| next.offset);
            if open.is_empty() && function.offsets.end <= next_start {
                pieces.push(Piece {
                    offsets: function.offsets.clone(),
                    function: start.function,
                });
            } else {
                open.push(Precedence {
                    source: Reverse(function.source),
                    start: function.offsets.start,
                    end: Reverse(function.offsets.end),
                    function: Reverse(start.function),
                });
                share_out(start.offset..next_start, &mut open, &mut pieces);
            }
        }
        pieces
    }
}

/// Gives each part of `offsets`, within which no function starts, to the winner among `open`.
fn share_out(offsets: Range<u32>, open: &mut BinaryHeap<Precedence>, pieces: &mut Vec<Piece>) {
    let mut at = offsets.start;
    while at < offsets.end
        && let Some(&winner) = open.peek()
    {
        let Reverse(end) = winner.end;
        if at < end {
            let piece_end = end.min(offsets.end);
            pieces.push(Piece {
                offsets: at..piece_end,
                function: winner.function.0,
            });
            at = piece_end;
        }
        if end <= at {
            open.pop();
        }
    }
}
