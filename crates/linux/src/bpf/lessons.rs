//! Rules that a runtime has worked out in user space, for its half in the kernel to look up.
//! `bpf/lessons.h` reads them.

use std::sync::Arc;

use unspool_unwind::{HOST, Rule};

use super::arena::{Arena, Block};
use super::layout::{LESSON_SETS, LESSON_WAYS, Lesson};
use super::table::encode;

/// The lessons of one process. A newer one may displace an older.
pub struct Lessons {
    block: Block,
    /// For each set, the keys in its ways, and the way that is written next.
    sets: Vec<([u64; LESSON_WAYS], usize)>,
}

impl Lessons {
    /// The room that they take in the arena.
    pub const BYTES: usize = LESSON_SETS * LESSON_WAYS * size_of::<Lesson>();

    /// `None` if the arena is full.
    pub fn new(arena: &Arc<Arena>) -> Option<Self> {
        Some(Self {
            block: arena.try_place(&[&vec![0; Self::BYTES]])?,
            sets: vec![Default::default(); LESSON_SETS],
        })
    }

    /// Gives the rule for the instruction at `address`, in the code that has `identity`.
    pub fn teach(&mut self, address: u64, identity: u64, rule: &Rule) {
        let key = mix(mix(0, address), identity);
        let rule = encode(rule, HOST);
        let words: [u64; 4] = bytemuck::cast(rule);
        let lesson = Lesson {
            key,
            check: words.into_iter().fold(key, mix),
            rule,
        };
        let set = key as usize % LESSON_SETS;
        let (keys, next_way) = &mut self.sets[set];
        if keys.contains(&key) {
            return;
        }
        let way = std::mem::replace(next_way, (*next_way + 1) % LESSON_WAYS);
        keys[way] = key;
        let offset = (set * LESSON_WAYS + way) * size_of::<Lesson>();
        self.block.write(offset, bytemuck::bytes_of(&lesson));
    }

    pub(super) fn position(&self) -> u32 {
        self.block.position()
    }
}

/// Twin of `mix` in `bpf/seen.h`.
fn mix(sum: u64, word: u64) -> u64 {
    let product = (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}
