//! What one instruction does to the general registers and to memory, and how that changes a rule.

use unspool_unwind::{Abi, Base, Cfa, Register, Rule, Saved, Step};

use super::Flow;

/// One instruction.
#[derive(Clone, Copy)]
pub(crate) struct Decoded {
    pub(crate) address: u64,
    /// The address of the next one.
    pub(crate) end: u64,
    pub(crate) flow: Flow,
    /// For a call, this includes all that the callee may do.
    pub(crate) effect: Effect,
}

/// A register's value after an instruction, in terms of the registers before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Value {
    /// `register + offset`
    Sum(Register, i32),
    /// `[register + offset]`
    Loaded(Register, i32),
    Unknown,
}

/// `[base + offset] = source`. There is no source where anything but a whole register is stored.
#[derive(Clone, Copy)]
struct Store {
    base: Register,
    offset: i32,
    source: Option<Register>,
}

/// What an instruction changes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effect {
    /// A bit for each register that changes.
    changed: u32,
    /// The new values that can be told.
    values: [Option<(Register, Value)>; 3],
    stores: [Option<Store>; 2],
    /// The instruction has an operand at an offset from the frame pointer.
    pub(crate) addresses_by_fp: bool,
    /// It jumps to the address in this register.
    pub(crate) jump_register: Option<Register>,
}

impl Effect {
    pub(crate) fn set(&mut self, register: Register, value: Value) {
        self.changed |= 1 << register.0;
        if let Some(free) = self.values.iter_mut().find(|place| place.is_none()) {
            *free = Some((register, value));
        }
    }

    /// Gives values that cannot be told to the registers whose bits are set.
    pub(crate) fn destroy(&mut self, registers: u32) {
        self.changed |= registers;
    }

    pub(crate) fn store(&mut self, base: Register, offset: i32, source: Option<Register>) {
        if let Some(free) = self.stores.iter_mut().find(|place| place.is_none()) {
            *free = Some(Store {
                base,
                offset,
                source,
            });
        }
    }

    pub(crate) fn changes(&self, register: Register) -> bool {
        self.changed >> register.0 & 1 != 0
    }

    pub(crate) fn changed_registers(&self) -> impl Iterator<Item = Register> {
        let numbers = self.changed.trailing_zeros()..u32::BITS - self.changed.leading_zeros();
        let registers = numbers.map(|number| Register(number as u8));
        registers.filter(|&register| self.changes(register))
    }

    /// The base, the offset and the source of each store.
    pub(crate) fn stores(&self) -> impl Iterator<Item = (Register, i32, Option<Register>)> {
        let stores = self.stores.into_iter().flatten();
        stores.map(|store| (store.base, store.offset, store.source))
    }

    /// The value of `register` after the instruction.
    pub(crate) fn value(&self, register: Register) -> Value {
        if !self.changes(register) {
            return Value::Sum(register, 0);
        }
        let known = self
            .values
            .iter()
            .flatten()
            .find(|(changed, _)| *changed == register);
        known.map_or(Value::Unknown, |(_, value)| *value)
    }

    /// What a value after the instruction is in terms of the registers before it.
    pub(crate) fn value_before(&self, after: Value) -> Value {
        let (Value::Sum(base, offset) | Value::Loaded(base, offset)) = after else {
            return Value::Unknown;
        };
        match (after, self.value(base)) {
            (Value::Sum(..), Value::Sum(base, added)) => {
                Value::Sum(base, offset.wrapping_add(added))
            }
            (Value::Loaded(..), Value::Sum(base, added)) => {
                Value::Loaded(base, offset.wrapping_add(added))
            }
            (Value::Sum(_, 0), loaded) => loaded,
            _ => Value::Unknown,
        }
    }

    /// The rule before the instruction, given the rule `after` it. `None` if the CFA or the return
    /// address cannot be told there.
    pub(crate) fn rule_before(&self, after: &Step, abi: &Abi) -> Option<Step> {
        let cfa = self.cfa_before(after.cfa)?;
        let before = Step {
            cfa,
            pc: self.saved_before(after.pc, None, cfa),
            fp: self.saved_before(after.fp, Some(abi.fp), cfa),
            extra: self.saved_before(after.extra, Some(abi.extra), cfa),
            keeps_others: false,
            inferred: true,
            ..abi.entry
        };
        // An address that is pushed and then returned to, as in a retpoline, is a jump's target and
        // no caller.
        let is_return_address = matches!(before.pc, Saved::At(..)) || before.pc == abi.entry.pc;
        let is_sound = after.sp == abi.entry.sp && (abi.classify)(before) == Rule::Step(before);
        (is_return_address && is_sound).then_some(before)
    }

    fn cfa_before(&self, after: Cfa) -> Option<Cfa> {
        match after {
            Cfa::Offset { base, offset } => match self.value(base) {
                Value::Sum(base, added) => Some(Cfa::Offset {
                    base,
                    offset: offset.checked_add(added)?,
                }),
                Value::Loaded(base, at) => Some(Cfa::Loaded {
                    base,
                    offset: at,
                    index: None,
                    addend: offset,
                }),
                Value::Unknown => None,
            },
            Cfa::Loaded {
                base,
                offset,
                index: None,
                addend,
            } => {
                let Value::Sum(base, added) = self.value(base) else {
                    return None;
                };
                let offset = offset.checked_add(added)?;
                match self.store_at(base, offset.into()) {
                    Some(store) => Some(Cfa::Offset {
                        base: store.source?,
                        offset: addend,
                    }),
                    None => Some(Cfa::Loaded {
                        base,
                        offset,
                        index: None,
                        addend,
                    }),
                }
            }
            _ => None,
        }
    }

    /// Where the caller's value of the register `own` is before the instruction, where the CFA is
    /// `cfa`.
    fn saved_before(&self, after: Saved, own: Option<Register>, cfa: Cfa) -> Saved {
        let places = Places {
            effect: self,
            own,
            cfa,
        };
        match after {
            Saved::Same => own.map_or(Saved::Lost, |own| places.before_register(own, 0)),
            Saved::Value(Base::Register(register), offset) => {
                places.before_register(register, offset)
            }
            Saved::At(Base::Register(register), offset) => match self.value(register) {
                Value::Sum(base, added) => {
                    places.before_slot(base, i64::from(offset) + i64::from(added))
                }
                _ => Saved::Lost,
            },
            Saved::At(Base::Cfa, offset) => match cfa {
                Cfa::Offset {
                    base,
                    offset: height,
                } => places.before_slot(base, i64::from(height) + i64::from(offset)),
                _ => after,
            },
            Saved::Lost | Saved::Value(Base::Cfa, _) => after,
        }
    }

    fn store_at(&self, base: Register, offset: i64) -> Option<Store> {
        self.stores
            .into_iter()
            .flatten()
            .find(|store| store.base == base && i64::from(store.offset) == offset)
    }
}

/// Traces one of the caller's values back over an instruction.
struct Places<'a> {
    effect: &'a Effect,
    /// The register that the caller has the value in, unless it is the return address.
    own: Option<Register>,
    /// The CFA before the instruction.
    cfa: Cfa,
}

impl Places<'_> {
    /// Where the value was, if it is `register + offset` after the instruction.
    fn before_register(&self, register: Register, offset: i32) -> Saved {
        match self.effect.value(register) {
            Value::Sum(source, added) => {
                self.in_register(source, i64::from(offset) + i64::from(added))
            }
            Value::Loaded(base, at) if offset == 0 => self.in_memory(base, at.into()),
            _ => Saved::Lost,
        }
    }

    /// Where the value was, if it is `[base + offset]` after the instruction.
    fn before_slot(&self, base: Register, offset: i64) -> Saved {
        match self.effect.store_at(base, offset) {
            Some(Store {
                source: Some(source),
                ..
            }) => self.in_register(source, 0),
            Some(_) => Saved::Lost,
            None => self.in_memory(base, offset),
        }
    }

    fn in_register(&self, register: Register, offset: i64) -> Saved {
        if offset == 0 && Some(register) == self.own {
            Saved::Same
        } else {
            Saved::value(Base::Register(register), offset)
        }
    }

    /// A slot counts from the CFA where it can.
    fn in_memory(&self, base: Register, offset: i64) -> Saved {
        match self.cfa {
            Cfa::Offset {
                base: cfa_base,
                offset: height,
            } if cfa_base == base => Saved::at(Base::Cfa, offset - i64::from(height)),
            _ => Saved::at(Base::Register(base), offset),
        }
    }
}

impl Decoded {
    /// Whether the next instruction can follow it, be it after a call has returned.
    pub(crate) fn falls_through(&self) -> bool {
        self.flow.falls_through()
    }

    pub(crate) fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call(_))
    }

    /// Where it jumps to, if it says.
    pub(crate) fn target(&self) -> Option<u64> {
        self.flow.target()
    }
}
