//! A file's functions pass through few distinct states. So each state gets a number, and what an
//! instruction does to one is worked out once.

use gimli::{CallFrameInstruction as Op, UnwindSection};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use unspool_unwind::table::RuleId;
use unspool_unwind::{Abi, Rule};

use super::state::State;
use super::{Bytes, Cie};
use crate::builder::Builder;

/// Only a damaged file comes near this. Its further states are taken for damage.
const MAX_STATES: usize = 1 << 20;

/// The cache of transitions has `1 << TRANSITION_BITS` slots.
const TRANSITION_BITS: u32 = 12;
const SHORTHAND_BITS: u32 = 40;
/// An odd number whose product with a word mixes its bits: 2^64 divided by the golden ratio.
const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) type StateId = u32;

/// What an FDE starts from: its CIE, and the state that the CIE's instructions leave.
pub(super) struct Prelude<'a> {
    pub(super) cie: Cie<'a>,
    pub(super) initial: StateId,
}

/// What a builder needs to know of a state.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub(super) rule: RuleId,
    /// See [`State::saves_handler_arguments`].
    pub(super) saves_handler_arguments: bool,
}

#[derive(Clone, Copy)]
struct Transition {
    /// The state before, above the instruction's [`shorthand`].
    key: u64,
    after: StateId,
}

pub(super) struct States {
    abi: &'static Abi,
    all: IndexSet<State, FxBuildHasher>,
    /// For each state, its summary once that has been asked for.
    summaries: Vec<Option<Summary>>,
    /// A direct-mapped cache.
    transitions: Box<[Transition; 1 << TRANSITION_BITS]>,
}

impl States {
    pub(super) fn new(abi: &'static Abi) -> Self {
        let unused = Transition {
            key: u64::MAX,
            after: 0,
        };
        Self {
            abi,
            all: IndexSet::default(),
            summaries: Vec::new(),
            transitions: Box::new([unused; _]),
        }
    }

    /// The number of `state`; `None` once there are too many.
    pub(super) fn intern(&mut self, state: State) -> Option<StateId> {
        if self.all.len() >= MAX_STATES {
            return None;
        }
        let (id, is_new) = self.all.insert_full(state);
        if is_new {
            self.summaries.push(None);
        }
        Some(id as StateId)
    }

    pub(super) fn rule(&self, id: StateId) -> Rule {
        self.all[id as usize].rule(self.abi)
    }

    #[inline]
    pub(super) fn summary(&mut self, id: StateId, builder: &mut Builder) -> Summary {
        let index = id as usize;
        *self.summaries[index].get_or_insert_with(|| Summary {
            rule: builder.intern(self.all[index].rule(self.abi)),
            saves_handler_arguments: self.all[index].saves_handler_arguments(),
        })
    }

    /// The state that `instruction` turns the state `id` into; `None` if it cannot be run.
    #[inline(always)]
    pub(super) fn after<'a>(
        &mut self,
        id: StateId,
        instruction: Op<usize>,
        prelude: &Prelude<'a>,
        section: &impl UnwindSection<Bytes<'a>>,
    ) -> Option<StateId> {
        let Some(shorthand) = shorthand(&instruction) else {
            return self.work_out(id, instruction, prelude, section);
        };
        let key = u64::from(id) << SHORTHAND_BITS | shorthand;
        let slot = (key.wrapping_mul(HASH_FACTOR) >> (64 - TRANSITION_BITS)) as usize;
        if self.transitions[slot].key != key {
            let after = self.work_out(id, instruction, prelude, section)?;
            self.transitions[slot] = Transition { key, after };
        }
        Some(self.transitions[slot].after)
    }

    #[cold]
    fn work_out<'a>(
        &mut self,
        id: StateId,
        instruction: Op<usize>,
        prelude: &Prelude<'a>,
        section: &impl UnwindSection<Bytes<'a>>,
    ) -> Option<StateId> {
        let mut state = self.all[id as usize];
        let initial = &self.all[prelude.initial as usize];
        state.apply(instruction, &prelude.cie, initial, section, self.abi)?;
        self.intern(state)
    }
}

/// An instruction of the kinds that compilers write, as 3 bits of kind, 5 of register and 32 of
/// operand.
#[inline(always)]
fn shorthand(instruction: &Op<usize>) -> Option<u64> {
    let (kind, register, operand) = match *instruction {
        Op::DefCfaOffset { offset } => (0, 0, offset),
        Op::Offset {
            register,
            factored_offset,
        } => (1, register.0, factored_offset),
        Op::DefCfa { register, offset } => (2, register.0, offset),
        Op::DefCfaRegister { register } => (3, register.0, 0),
        Op::Restore { register } => (4, register.0, 0),
        _ => return None,
    };
    if register >= 32 || operand > u32::MAX.into() {
        return None;
    }
    Some(kind << 37 | u64::from(register) << 32 | operand)
}
