//! One row of DWARF's table, reduced to the registers that the walkers recover.

use gimli::{BaseAddresses, CallFrameInstruction as Op, CommonInformationEntry, UnwindSection};
use unspool_unwind::{Abi, Base, Cfa, Register, Rule, Saved, Step};

use super::{Bytes, expression};

const PC: usize = 0;
const FP: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct State {
    /// The offset of the CIE, which has a say in what an instruction does.
    cie: usize,
    /// These two outlive an expression: hand-written code returns from one by naming a register or
    /// an offset alone.
    base: u16,
    offset: i64,
    form: Form,
    /// The return address, then sp, fp and the extra register.
    saved: [Saved; 4],
    /// For each of those, how many times the length of a scalable vector it is saved further below
    /// the CFA.
    granules: [u16; 4],
    /// The register that holds a return address which has not been saved.
    link: Option<Register>,
    /// A bit for each other general register that has a rule.
    others: u32,
    is_root: bool,
    is_signal: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Undefined,
    Offset,
    Expression(Option<Cfa>),
}

impl State {
    /// The state that the instructions of `cie` leave; `None` if they cannot be run.
    pub(super) fn initial<'a>(
        cie: &CommonInformationEntry<Bytes<'a>>,
        section: &impl UnwindSection<Bytes<'a>>,
        bases: &BaseAddresses,
        abi: &Abi,
    ) -> Option<Self> {
        let link = abi
            .general(cie.return_address_register().0)
            .filter(|_| abi.has_link_register);
        let blank = Self {
            cie: cie.offset(),
            base: 0,
            offset: 0,
            form: Form::Undefined,
            saved: [Saved::Same; 4],
            granules: [0; 4],
            link,
            others: 0,
            is_root: false,
            is_signal: cie.is_signal_trampoline(),
        };
        let (mut state, mut instructions) = (blank, cie.instructions(section, bases));
        while let Some(instruction) = instructions.next().ok()? {
            state.apply(instruction, cie, &blank, section, abi)?;
        }
        Some(state)
    }

    /// Runs an instruction that sets a rule; `None` if it cannot be run.
    pub(super) fn apply<'a>(
        &mut self,
        instruction: Op<usize>,
        cie: &CommonInformationEntry<Bytes<'a>>,
        initial: &Self,
        section: &impl UnwindSection<Bytes<'a>>,
        abi: &Abi,
    ) -> Option<()> {
        let scaled = |factored: i64| factored.wrapping_mul(cie.data_alignment_factor());
        let at = |factored: i64| Saved::at(Base::Cfa, scaled(factored));
        let value = |factored: i64| Saved::value(Base::Cfa, scaled(factored));
        let mut granules = 0;
        let (register, saved) = match instruction {
            Op::DefCfa { register, offset } => return self.define(register.0, offset as i64),
            Op::DefCfaSf {
                register,
                factored_offset,
            } => return self.define(register.0, scaled(factored_offset)),
            Op::DefCfaRegister { register } => return self.define(register.0, self.offset),
            Op::DefCfaOffset { offset } => return self.set_offset(offset as i64),
            Op::DefCfaOffsetSf { factored_offset } => {
                return self.set_offset(scaled(factored_offset));
            }
            Op::DefCfaExpression { expression } => {
                self.form = Form::Expression(expression::cfa(
                    expression.get(section).ok()?,
                    cie.encoding(),
                    abi,
                ));
                return Some(());
            }
            // Every return address is stripped of its authentication code, whether it has one or
            // not.
            Op::Nop | Op::ArgsSize { .. } | Op::NegateRaState => return Some(()),

            Op::Undefined { register } => (register, Saved::Lost),
            Op::SameValue { register } => (register, Saved::Same),
            Op::Offset {
                register,
                factored_offset,
            } => (register, at(factored_offset as i64)),
            Op::OffsetExtendedSf {
                register,
                factored_offset,
            } => (register, at(factored_offset)),
            Op::ValOffset {
                register,
                factored_offset,
            } => (register, value(factored_offset as i64)),
            Op::ValOffsetSf {
                register,
                factored_offset,
            } => (register, value(factored_offset)),
            Op::Register {
                dest_register,
                src_register,
            } => {
                let source = abi.general(src_register.0);
                (
                    dest_register,
                    source.map_or(Saved::Lost, |source| {
                        Saved::Value(Base::Register(source), 0)
                    }),
                )
            }
            Op::Expression {
                register,
                expression,
            } => {
                let expression = expression.get(section).ok()?;
                let address = expression::scalable_address(expression, cie.encoding(), abi);
                match address.and_then(|address| self.slot_in_scalable_frame(&address)) {
                    Some((offset, further)) => {
                        granules = further;
                        (register, Saved::at(Base::Cfa, offset))
                    }
                    None => (
                        register,
                        expression::saved_at(expression, cie.encoding(), abi),
                    ),
                }
            }
            Op::ValExpression {
                register,
                expression,
            } => (
                register,
                expression::saved_value(expression.get(section).ok()?, cie.encoding(), abi),
            ),
            Op::Restore { register } => (register, initial.get(column(register, cie, abi))),
            _ => return None,
        };
        match column(register, cie, abi) {
            Column::Tracked(index) => {
                self.saved[index] = saved;
                self.granules[index] = granules;
                if index == PC {
                    self.is_root = matches!(instruction, Op::Undefined { .. })
                        || matches!(instruction, Op::Restore { .. }) && initial.is_root;
                }
            }
            Column::Other(bit) if saved == Saved::Same => self.others &= !bit,
            Column::Other(bit) => self.others |= bit,
        }
        Some(())
    }

    /// Where a register is saved in a frame whose size depends on the vector length: an offset from
    /// the CFA, and granules below that. gcc 12 states the place from the stack pointer, and not
    /// again when that moves.
    fn slot_in_scalable_frame(&self, address: &expression::ScalableAddress) -> Option<(i64, u16)> {
        let (cfa_offset, cfa_granules) = match (address.base, self.form) {
            (Base::Cfa, _) => (0, 0),
            (
                Base::Register(from),
                Form::Expression(Some(Cfa::Scalable {
                    base,
                    offset,
                    below,
                    ..
                })),
            ) if from == base => (i64::from(offset), i64::from(below)),
            _ => return None,
        };
        Some((
            address.offset.checked_sub(cfa_offset)?,
            cfa_granules
                .checked_sub(address.granules)?
                .try_into()
                .ok()?,
        ))
    }

    /// Whether the first two registers are saved. No callee keeps them, but libgcc's unwinder
    /// overwrites those slots to pass an exception to its handler.
    pub(super) fn saves_handler_arguments(&self) -> bool {
        self.others & 0b11 == 0b11
    }

    fn define(&mut self, base: u16, offset: i64) -> Option<()> {
        (self.base, self.form) = (base, Form::Offset);
        self.set_offset(offset)
    }

    fn set_offset(&mut self, offset: i64) -> Option<()> {
        self.offset = offset;
        // That is how gcc says that the scalable part of a frame is gone.
        if let Form::Expression(Some(Cfa::Scalable { base, .. })) = self.form {
            self.base = base.0.into();
            self.form = Form::Offset;
        }
        Some(())
    }

    fn get(&self, column: Column) -> Saved {
        match column {
            Column::Tracked(index) => self.saved[index],
            Column::Other(bit) if self.others & bit == 0 => Saved::Same,
            Column::Other(_) => Saved::Lost,
        }
    }

    pub(super) fn rule(&self, abi: &Abi) -> Rule {
        // Only an explicit `undefined` marks a root. A return address that was never mentioned is
        // an error.
        if self.is_root {
            return Rule::Root;
        }
        let cfa = match self.form {
            Form::Undefined => return Rule::Invalid,
            Form::Offset => (abi.general(self.base).zip(self.offset.try_into().ok()))
                .map(|(base, offset)| Cfa::Offset { base, offset }),
            Form::Expression(cfa) => cfa,
        };
        let Some(cfa) = cfa.and_then(|cfa| self.moved_to_saves(cfa)) else {
            return Rule::Unsupported;
        };
        let is_from_sp = matches!(cfa, Cfa::Plt { .. })
            || self.form == Form::Offset && self.base == abi.sp.0.into();
        let [pc, sp, fp, extra] = self.saved;
        (abi.classify)(Step {
            cfa,
            pc: self
                .link
                .filter(|_| pc == Saved::Same)
                .map_or(pc, |link| Saved::Value(Base::Register(link), 0)),
            sp: if sp == Saved::Same { abi.entry.sp } else { sp },
            fp,
            extra,
            // Frames with a frame pointer save registers without moving the CFA; tracking that
            // would split rows.
            keeps_others: self.others == 0 && is_from_sp,
            interrupts_caller: self.is_signal,
            ..abi.entry
        })
    }

    /// A rule counts the saved registers from one address, so they must have the same scalable area
    /// above them.
    fn moved_to_saves(&self, cfa: Cfa) -> Option<Cfa> {
        let is_saved = |index: usize| matches!(self.saved[index], Saved::At(Base::Cfa, _));
        let above = self.granules[PC].max(self.granules[FP]);
        if is_saved(PC) && is_saved(FP) && self.granules[PC] != self.granules[FP] {
            return None;
        }
        match cfa {
            Cfa::Scalable {
                base,
                offset,
                below,
                ..
            } => Some(Cfa::Scalable {
                base,
                offset,
                below: below.checked_sub(above)?,
                above,
            }),
            _ => (above == 0).then_some(cfa),
        }
    }
}

enum Column {
    Tracked(usize),
    /// The register's bit in [`State::others`], or 0 if it is not a general register.
    Other(u32),
}

fn column(register: gimli::Register, cie: &CommonInformationEntry<Bytes<'_>>, abi: &Abi) -> Column {
    if register == cie.return_address_register() {
        return Column::Tracked(PC);
    }
    let general = abi.general(register.0);
    match [abi.sp, abi.fp, abi.extra]
        .iter()
        .position(|&column| Some(column) == general)
    {
        Some(index) => Column::Tracked(index + 1),
        None => Column::Other(general.map_or(0, |register| 1 << register.0)),
    }
}
