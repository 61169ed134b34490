//! Decodes one FDE after another, has its instructions run, and adds the function to a builder.

use gimli::{BaseAddresses, Reader, UnwindOffset, UnwindSection};
use rustc_hash::FxHashMap;
use unspool_unwind::{Abi, Rule};

use super::machine::Machine;
use super::state::State;
use super::states::Prelude;
use super::{Bytes, usual};
use crate::builder::Builder;

/// The linker leaves this address in the records of functions that it has discarded.
const DISCARDED: u64 = 0;

pub(super) struct Interpreter<'a, S> {
    section: S,
    bases: BaseAddresses,
    /// The address of the section, if it is `.eh_frame`.
    address: Option<u64>,
    /// Each CIE by its offset; `None` if it is damaged.
    cies: FxHashMap<usize, Option<Prelude<'a>>>,
    machine: Machine,
    /// Bytes of records left to run. Damaged records can overlap, and must not make the work
    /// quadratic.
    budget: usize,
}

impl<'a, S: UnwindSection<Bytes<'a>>> Interpreter<'a, S> {
    pub(super) fn new(section: S, address: Option<u64>, abi: &'static Abi) -> Self {
        let bases = match address {
            Some(address) => BaseAddresses::default().set_eh_frame(address),
            None => BaseAddresses::default(),
        };
        Self {
            budget: 4 * section.section().len(),
            section,
            bases,
            address,
            cies: FxHashMap::default(),
            machine: Machine::new(abi),
        }
    }

    /// Adds the FDEs at `offsets`, and counts the damaged ones. Their rows before the damage stand.
    pub(super) fn add_functions(&mut self, offsets: &[usize], builder: &mut Builder) -> usize {
        let mut damaged = 0;
        for &offset in offsets {
            if self.add_usual(offset, builder).is_none() && self.add_any(offset, builder).is_none()
            {
                damaged += 1;
            }
        }
        damaged
    }

    /// Adds nothing, and gives `None`, unless the whole record is usual and its CIE has been seen.
    fn add_usual(&mut self, offset: usize, builder: &mut Builder) -> Option<()> {
        let mut fde = usual::Fde::read(self.section.section().slice(), self.address?, offset)?;
        let prelude = self.cies.get(&fde.cie)?.as_ref()?;
        if !usual::suits(&prelude.cie) || prelude.cie.is_signal_trampoline() {
            return None;
        }
        self.budget = self.budget.checked_sub(fde.instructions.len())?;
        if builder.wants_rules {
            let next = || fde.instructions.next();
            self.machine
                .run(&fde.addresses, prelude, &self.section, builder, next)
                .ok()?;
        }
        let is_opened = fde.addresses.start != DISCARDED && builder.function(fde.addresses);
        if is_opened && builder.wants_rules {
            self.machine.fill(builder);
        }
        Some(())
    }

    /// `None` if the record is damaged.
    fn add_any(&mut self, offset: usize, builder: &mut Builder) -> Option<()> {
        let partial = self
            .section
            .partial_fde_from_offset(&self.bases, offset.into())
            .ok()?;
        self.budget = self.budget.checked_sub(partial.entry_len())?;
        let cie_offset = UnwindOffset::into(partial.cie_offset());
        let read_cie = || {
            let cie = self
                .section
                .cie_from_offset(&self.bases, cie_offset.into())
                .ok()?;
            self.budget = self.budget.checked_sub(cie.entry_len())?;
            let state = State::initial(&cie, &self.section, &self.bases, builder.abi)?;
            let initial = self.machine.states.intern(state)?;
            Some(Prelude { cie, initial })
        };
        let prelude = self
            .cies
            .entry(cie_offset)
            .or_insert_with(read_cie)
            .as_ref()?;
        let fde = partial.parse(|_, _, _| Ok(prelude.cie.clone())).ok()?;
        let start = fde.initial_address();
        let end = start.checked_add(fde.len())?;
        // A thread in `rt_sigreturn` is stopped just past its trampoline's last instruction.
        let is_trampoline = fde.is_signal_trampoline();
        let covered_end = if is_trampoline {
            end.saturating_add(1)
        } else {
            end
        };
        if start == DISCARDED || !builder.function(start..covered_end) {
            return Some(());
        }

        let mut instructions = fde.instructions(&self.section, &self.bases);
        let next = || instructions.next().ok();
        let outcome = self
            .machine
            .run(&(start..end), prelude, &self.section, builder, next);
        self.machine.fill(builder);
        match outcome {
            Ok(last) => {
                // The extra byte is only for a rule that goes through the kernel's signal frame.
                if is_trampoline && self.machine.states.rule(last) != Rule::Signal {
                    builder.row(end, Rule::Missing);
                }
                Some(())
            }
            Err(distance) => {
                builder.row(start + distance, Rule::Invalid);
                None
            }
        }
    }
}
