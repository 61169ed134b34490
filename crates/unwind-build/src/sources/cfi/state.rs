//! One row of DWARF's table, reduced to the registers that the walkers recover.

use gimli::{BaseAddresses, CallFrameInstruction as Op, UnwindSection};
use unspool_unwind::{Abi, Base, Cfa, Register, Rule, Saved, Step};

use super::expression::{self, ScalableAddress};
use super::{Bytes, Cie};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct State {
    /// The offset of the CIE, on whose factors the effect of an instruction depends.
    cie: usize,
    /// The CFA's register and offset. They outlive an expression, because hand-written code goes
    /// back from one by naming a register or an offset alone.
    base: u16,
    offset: i64,
    form: CfaForm,
    pc: Place,
    sp: Place,
    fp: Place,
    extra: Place,
    /// The register that holds a return address which has not been saved.
    link: Option<Register>,
    /// A bit for each other general register that has a rule.
    others: u32,
    is_root: bool,
    is_signal: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum CfaForm {
    Undefined,
    /// [`State::base`] plus [`State::offset`].
    Offset,
    /// `None` if no [`Cfa`] can say what the expression does.
    Expression(Option<Cfa>),
}

/// Where one of the caller's registers is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    saved: Saved,
    /// How many bytes further below the CFA it is for each granule of a scalable vector.
    granules: u16,
}

impl From<Saved> for Place {
    fn from(saved: Saved) -> Self {
        Self { saved, granules: 0 }
    }
}

/// A column of DWARF's table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Column {
    Pc,
    Sp,
    Fp,
    Extra,
    /// The register's bit in [`State::others`], or 0 if it is not a general register.
    Other(u32),
}

impl Column {
    fn of(register: gimli::Register, cie: &Cie<'_>, abi: &Abi) -> Self {
        if register == cie.return_address_register() {
            return Self::Pc;
        }
        match abi.general(register.0) {
            Some(general) if general == abi.sp => Self::Sp,
            Some(general) if general == abi.fp => Self::Fp,
            Some(general) if general == abi.extra => Self::Extra,
            Some(general) => Self::Other(1 << general.0),
            None => Self::Other(0),
        }
    }
}

impl State {
    /// The state that the instructions of `cie` leave; `None` if they cannot be run.
    pub(super) fn initial<'a>(
        cie: &Cie<'a>,
        section: &impl UnwindSection<Bytes<'a>>,
        bases: &BaseAddresses,
        abi: &Abi,
    ) -> Option<Self> {
        let link = if abi.has_link_register {
            abi.general(cie.return_address_register().0)
        } else {
            None
        };
        let unsaved = Place::from(Saved::Same);
        let blank = Self {
            cie: cie.offset(),
            base: 0,
            offset: 0,
            form: CfaForm::Undefined,
            pc: unsaved,
            sp: unsaved,
            fp: unsaved,
            extra: unsaved,
            link,
            others: 0,
            is_root: false,
            is_signal: cie.is_signal_trampoline(),
        };
        let mut state = blank;
        let mut instructions = cie.instructions(section, bases);
        while let Some(instruction) = instructions.next().ok()? {
            state.apply(instruction, cie, &blank, section, abi)?;
        }
        Some(state)
    }

    /// Runs an instruction that sets a rule; `None` if it cannot be run.
    pub(super) fn apply<'a>(
        &mut self,
        instruction: Op<usize>,
        cie: &Cie<'a>,
        initial: &Self,
        section: &impl UnwindSection<Bytes<'a>>,
        abi: &Abi,
    ) -> Option<()> {
        let scaled = |factored: i64| factored.wrapping_mul(cie.data_alignment_factor());
        match instruction {
            Op::DefCfa { register, offset } => self.define_cfa(register.0, offset as i64),
            Op::DefCfaSf {
                register,
                factored_offset,
            } => self.define_cfa(register.0, scaled(factored_offset)),
            Op::DefCfaRegister { register } => self.define_cfa(register.0, self.offset),
            Op::DefCfaOffset { offset } => self.set_cfa_offset(offset as i64),
            Op::DefCfaOffsetSf { factored_offset } => self.set_cfa_offset(scaled(factored_offset)),
            Op::DefCfaExpression { expression } => {
                let expression = expression.get(section).ok()?;
                self.form = CfaForm::Expression(expression::cfa(expression, cie.encoding(), abi));
            }
            // Every return address is stripped of its authentication code, whether it has one or
            // not.
            Op::Nop | Op::ArgsSize { .. } | Op::NegateRaState => {}
            Op::Undefined { register } => {
                let column = Column::of(register, cie, abi);
                self.set(column, Saved::Lost.into());
                if column == Column::Pc {
                    self.is_root = true;
                }
            }
            Op::Restore { register } => {
                let column = Column::of(register, cie, abi);
                self.set(column, initial.get(column).into());
                if column == Column::Pc {
                    self.is_root = initial.is_root;
                }
            }
            _ => {
                let (register, place) = self.register_rule(instruction, cie, section, abi)?;
                self.set(Column::of(register, cie, abi), place);
            }
        }
        Some(())
    }

    /// The register that `instruction` is about, and where it says that is.
    fn register_rule<'a>(
        &self,
        instruction: Op<usize>,
        cie: &Cie<'a>,
        section: &impl UnwindSection<Bytes<'a>>,
        abi: &Abi,
    ) -> Option<(gimli::Register, Place)> {
        let scaled = |factored: i64| factored.wrapping_mul(cie.data_alignment_factor());
        let at = |factored: i64| Saved::at(Base::Cfa, scaled(factored));
        let value = |factored: i64| Saved::value(Base::Cfa, scaled(factored));
        let (register, saved) = match instruction {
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
            } => match abi.general(src_register.0) {
                Some(source) => (dest_register, Saved::Value(Base::Register(source), 0)),
                None => (dest_register, Saved::Lost),
            },
            Op::Expression {
                register,
                expression,
            } => {
                let expression = expression.get(section).ok()?;
                if let Some(address) = expression::scalable_address(expression, cie.encoding(), abi)
                    && let Some(place) = self.place_in_scalable_frame(&address)
                {
                    return Some((register, place));
                }
                (
                    register,
                    expression::saved_at(expression, cie.encoding(), abi),
                )
            }
            Op::ValExpression {
                register,
                expression,
            } => {
                let expression = expression.get(section).ok()?;
                (
                    register,
                    expression::saved_value(expression, cie.encoding(), abi),
                )
            }
            _ => return None,
        };
        Some((register, saved.into()))
    }

    /// Where a register is saved in a frame whose size depends on the vector length. gcc 12 states
    /// the place from the stack pointer, and not again when that moves, so it is kept from the CFA.
    fn place_in_scalable_frame(&self, address: &ScalableAddress) -> Option<Place> {
        let (cfa_offset, cfa_granules) = match (address.base, self.form) {
            (Base::Cfa, _) => (0, 0),
            (
                Base::Register(from),
                CfaForm::Expression(Some(Cfa::Scalable {
                    base,
                    offset,
                    below,
                    ..
                })),
            ) if from == base => (i64::from(offset), i64::from(below)),
            _ => return None,
        };
        let granules = cfa_granules.checked_sub(address.granules)?;
        Some(Place {
            saved: Saved::at(Base::Cfa, address.offset.checked_sub(cfa_offset)?),
            granules: granules.try_into().ok()?,
        })
    }

    /// Whether the first two registers are saved. No callee keeps them, but libgcc's unwinder
    /// overwrites those slots to pass an exception to its handler.
    pub(super) fn saves_handler_arguments(&self) -> bool {
        self.others & 0b11 == 0b11
    }

    fn define_cfa(&mut self, base: u16, offset: i64) {
        self.base = base;
        self.offset = offset;
        self.form = CfaForm::Offset;
    }

    fn set_cfa_offset(&mut self, offset: i64) {
        self.offset = offset;
        // A new offset alone is how gcc says that the scalable part of a frame is gone.
        if let CfaForm::Expression(Some(Cfa::Scalable { base, .. })) = self.form {
            self.define_cfa(base.0.into(), offset);
        }
    }

    fn get(&self, column: Column) -> Saved {
        match column {
            Column::Pc => self.pc.saved,
            Column::Sp => self.sp.saved,
            Column::Fp => self.fp.saved,
            Column::Extra => self.extra.saved,
            Column::Other(bit) if self.others & bit == 0 => Saved::Same,
            Column::Other(_) => Saved::Lost,
        }
    }

    fn set(&mut self, column: Column, place: Place) {
        match column {
            Column::Pc => {
                self.pc = place;
                self.is_root = false;
            }
            Column::Sp => self.sp = place,
            Column::Fp => self.fp = place,
            Column::Extra => self.extra = place,
            Column::Other(bit) if place.saved == Saved::Same => self.others &= !bit,
            Column::Other(bit) => self.others |= bit,
        }
    }

    pub(super) fn rule(&self, abi: &Abi) -> Rule {
        // Only an explicit `undefined` marks a root. A return address that was never mentioned is
        // an error.
        if self.is_root {
            return Rule::Root;
        }
        let stated_cfa = match self.form {
            CfaForm::Undefined => return Rule::Invalid,
            CfaForm::Offset => self.cfa_by_offset(abi),
            CfaForm::Expression(cfa) => cfa,
        };
        let Some(cfa) = stated_cfa.and_then(|cfa| self.below_scalable_area(cfa)) else {
            return Rule::Unsupported;
        };
        let is_from_sp = matches!(cfa, Cfa::Plt { .. })
            || self.form == CfaForm::Offset && self.base == abi.sp.0.into();
        let pc = match (self.pc.saved, self.link) {
            (Saved::Same, Some(link)) => Saved::Value(Base::Register(link), 0),
            (saved, _) => saved,
        };
        let sp = match self.sp.saved {
            Saved::Same => abi.entry.sp,
            saved => saved,
        };
        (abi.classify)(Step {
            cfa,
            pc,
            sp,
            fp: self.fp.saved,
            extra: self.extra.saved,
            // Frames with a frame pointer save registers without moving the CFA; tracking that
            // would split rows.
            keeps_others: self.others == 0 && is_from_sp,
            interrupts_caller: self.is_signal,
            ..abi.entry
        })
    }

    fn cfa_by_offset(&self, abi: &Abi) -> Option<Cfa> {
        Some(Cfa::Offset {
            base: abi.general(self.base)?,
            offset: self.offset.try_into().ok()?,
        })
    }

    /// Moves `cfa` down past the scalable area that lies above the saved registers, so that they
    /// are at fixed offsets from it. `None` if they do not all have the same area above them.
    fn below_scalable_area(&self, cfa: Cfa) -> Option<Cfa> {
        let is_saved = |place: Place| matches!(place.saved, Saved::At(Base::Cfa, _));
        if is_saved(self.pc) && is_saved(self.fp) && self.pc.granules != self.fp.granules {
            return None;
        }
        let above = self.pc.granules.max(self.fp.granules);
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
