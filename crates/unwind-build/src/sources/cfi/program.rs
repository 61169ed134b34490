//! Runs the instructions of one FDE after another, and adds a row wherever the location advances.
//!
//! A file's functions pass through few distinct states, so each state gets a number, and what an
//! instruction does to one is worked out once.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction as Op, CommonInformationEntry, Reader, UnwindSection,
};
use rustc_hash::FxHashMap;
use unspool_unwind::table::RuleId;
use unspool_unwind::{Abi, Rule};

use super::state::State;
use super::{Bytes, usual};
use crate::builder::Builder;

const MAX_REMEMBERED: usize = 256;
const TRANSITION_BITS: u32 = 12;

/// Only a damaged file comes near this. Its further states are taken for damage.
const MAX_STATES: usize = 1 << 20;

type Cie<'a> = CommonInformationEntry<Bytes<'a>>;
type StateId = u32;

pub(super) struct Interpreter<'a, S> {
    section: S,
    bases: BaseAddresses,
    /// The address of the section, if it is `.eh_frame`.
    address: Option<u64>,
    /// Each CIE by its offset, with the state that its instructions leave; `None` if it is damaged.
    cies: FxHashMap<usize, Option<(Cie<'a>, StateId)>>,
    machine: Machine,
    /// Bytes of records left to run. Damaged records can overlap, and must not make the work
    /// quadratic.
    budget: usize,
}

impl<'a, S: UnwindSection<Bytes<'a>>> Interpreter<'a, S> {
    pub(super) fn new(section: S, address: Option<u64>, abi: &'static Abi) -> Self {
        let bases = address
            .into_iter()
            .fold(BaseAddresses::default(), BaseAddresses::set_eh_frame);
        let machine = Machine {
            states: States::new(abi),
            remembered: Vec::new(),
            rows: Vec::new(),
            saves_handler_arguments: false,
        };
        Self {
            budget: 4 * section.section().len(),
            section,
            bases,
            address,
            cies: FxHashMap::default(),
            machine,
        }
    }

    /// Adds the FDE at `offset`; `None` if it is damaged. Its rows before the damage stand.
    pub(super) fn add_function(&mut self, offset: usize, builder: &mut Builder) -> Option<()> {
        self.add_usual(offset, builder)
            .or_else(|| self.add_any(offset, builder))
    }

    /// Adds nothing unless the whole record is usual, and its CIE has been seen.
    fn add_usual(&mut self, offset: usize, builder: &mut Builder) -> Option<()> {
        let usual::Fde {
            cie,
            addresses,
            mut instructions,
        } = usual::Fde::read(self.section.section().slice(), self.address?, offset)?;
        let cie = self
            .cies
            .get(&cie)?
            .as_ref()
            .filter(|(cie, _)| usual::suits(cie) && !cie.is_signal_trampoline())?;
        self.budget = self.budget.checked_sub(instructions.len())?;
        self.machine
            .run(&addresses, cie, &self.section, builder, || {
                instructions.next()
            })
            .ok()?;
        if addresses.start != 0 && builder.function(addresses) {
            self.machine.fill(builder);
        }
        Some(())
    }

    fn add_any(&mut self, offset: usize, builder: &mut Builder) -> Option<()> {
        let Self {
            section,
            bases,
            cies,
            machine,
            budget,
            ..
        } = self;
        let partial = section.partial_fde_from_offset(bases, offset.into()).ok()?;
        *budget = budget.checked_sub(partial.entry_len())?;
        let read_cie = || {
            let cie = section.cie_from_offset(bases, partial.cie_offset()).ok()?;
            *budget = budget.checked_sub(cie.entry_len())?;
            let initial =
                machine
                    .states
                    .intern(State::initial(&cie, section, bases, builder.abi)?)?;
            Some((cie, initial))
        };
        let cie = cies
            .entry(gimli::UnwindOffset::into(partial.cie_offset()))
            .or_insert_with(read_cie)
            .as_ref()?;
        let fde = partial.parse(|_, _, _| Ok(cie.0.clone())).ok()?;
        // The linker leaves address 0 in the records of functions that it discarded.
        let (start, end) = (
            fde.initial_address(),
            fde.initial_address().checked_add(fde.len())?,
        );
        // A thread in `rt_sigreturn` is stopped just past its trampoline's last instruction.
        if start == 0
            || !builder.function(start..end.saturating_add(fde.is_signal_trampoline().into()))
        {
            return Some(());
        }

        let mut instructions = fde.instructions(section, bases);
        let outcome = machine.run(&(start..end), cie, section, builder, || {
            instructions.next().ok()
        });
        machine.fill(builder);
        match outcome {
            Err(at) => builder.row(start + at, Rule::Invalid),
            Ok(last)
                if fde.is_signal_trampoline()
                    && machine.states.all[last as usize].rule(builder.abi) != Rule::Signal =>
            {
                builder.row(end, Rule::Missing);
            }
            Ok(_) => {}
        }
        outcome.ok().map(drop)
    }
}

struct Machine {
    states: States,
    remembered: Vec<StateId>,
    /// Of the last function: `(distance from its start, rule)`.
    rows: Vec<(u32, RuleId)>,
    /// Whether any of its states does.
    saves_handler_arguments: bool,
}

impl Machine {
    /// Describes the builder's open function as the last one that was run.
    #[inline(always)]
    fn fill(&self, builder: &mut Builder) {
        builder.all_rows(&self.rows);
        if self.saves_handler_arguments {
            builder.note_handler_arguments();
        }
    }

    /// Runs one function's instructions. Gives the last state, or the distance at which an
    /// instruction failed.
    #[inline(always)]
    fn run<'a>(
        &mut self,
        addresses: &Range<u64>,
        &(ref cie, initial): &(Cie<'a>, StateId),
        section: &impl UnwindSection<Bytes<'a>>,
        builder: &mut Builder,
        mut instruction: impl FnMut() -> Option<Option<Op<usize>>>,
    ) -> Result<StateId, u64> {
        let Self {
            states,
            remembered,
            rows,
            saves_handler_arguments,
        } = self;
        let (mut state, mut at, length) = (
            initial,
            0,
            (addresses.end - addresses.start).min(u32::MAX.into()),
        );
        remembered.clear();
        rows.clear();
        *saves_handler_arguments = false;
        loop {
            let next = match instruction().ok_or(at)? {
                Some(Op::AdvanceLoc { delta }) => cie
                    .code_alignment_factor()
                    .checked_mul(delta.into())
                    .and_then(|delta| delta.checked_add(at)),
                Some(Op::SetLoc { address }) => address
                    .checked_sub(addresses.start)
                    .filter(|&next| next >= at),
                None => Some(length),
                Some(other) => {
                    match other {
                        Op::Nop | Op::ArgsSize { .. } | Op::NegateRaState => {}
                        Op::RememberState if remembered.len() == MAX_REMEMBERED => return Err(at),
                        Op::RememberState => remembered.push(state),
                        Op::RestoreState => state = remembered.pop().ok_or(at)?,
                        _ => {
                            state = states
                                .after(state, other, cie, initial, section)
                                .ok_or(at)?
                        }
                    }
                    continue;
                }
            };
            if next.ok_or(at)? > at {
                let (rule, saves) = states.summary(state, builder);
                rows.push((at as u32, rule));
                *saves_handler_arguments |= saves;
            }
            at = next.unwrap_or(at);
            if at >= length {
                return Ok(state);
            }
        }
    }
}

struct States {
    abi: &'static Abi,
    all: Vec<State>,
    summaries: Vec<Option<(RuleId, bool)>>,
    ids: FxHashMap<State, StateId>,
    /// A direct-mapped cache, by `state << 40 | shorthand of the instruction`.
    transitions: Box<[(u64, StateId); 1 << TRANSITION_BITS]>,
}

impl States {
    fn new(abi: &'static Abi) -> Self {
        let transitions = Box::new([(u64::MAX, 0); _]);
        Self {
            abi,
            all: Vec::new(),
            summaries: Vec::new(),
            ids: FxHashMap::default(),
            transitions,
        }
    }

    fn intern(&mut self, state: State) -> Option<StateId> {
        (self.all.len() < MAX_STATES).then(|| {
            *self.ids.entry(state).or_insert_with(|| {
                self.all.push(state);
                self.summaries.push(None);
                self.all.len() as StateId - 1
            })
        })
    }

    /// A state's rule, and [`State::saves_handler_arguments`].
    #[inline]
    fn summary(&mut self, id: StateId, builder: &mut Builder) -> (RuleId, bool) {
        *self.summaries[id as usize].get_or_insert_with(|| {
            let state = &self.all[id as usize];
            (
                builder.intern(state.rule(self.abi)),
                state.saves_handler_arguments(),
            )
        })
    }

    #[inline(always)]
    fn after<'a>(
        &mut self,
        id: StateId,
        instruction: Op<usize>,
        cie: &Cie<'a>,
        initial: StateId,
        section: &impl UnwindSection<Bytes<'a>>,
    ) -> Option<StateId> {
        let Some(shorthand) = shorthand(&instruction) else {
            return self.work_out(id, instruction, cie, initial, section);
        };
        let key = u64::from(id) << 40 | shorthand;
        let slot = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TRANSITION_BITS)) as usize;
        if self.transitions[slot].0 != key {
            self.transitions[slot] = (key, self.work_out(id, instruction, cie, initial, section)?);
        }
        Some(self.transitions[slot].1)
    }

    #[cold]
    fn work_out<'a>(
        &mut self,
        id: StateId,
        instruction: Op<usize>,
        cie: &Cie<'a>,
        initial: StateId,
        section: &impl UnwindSection<Bytes<'a>>,
    ) -> Option<StateId> {
        let mut state = self.all[id as usize];
        state.apply(
            instruction,
            cie,
            &self.all[initial as usize],
            section,
            self.abi,
        )?;
        self.intern(state)
    }
}

/// The instructions that compilers write, in 40 bits.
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
    (register < 32 && operand >> 32 == 0).then(|| kind << 37 | u64::from(register) << 32 | operand)
}
