//! Runs instructions on values that are not known, but are told in terms of the registers at the
//! start.

use unspool_unwind::{Base, Cfa, HOST, Register, Registers, Saved, Step};

use crate::instructions::{Effect, Value};

/// Code that stores to more places than this must not make us slow.
const MAX_STORES: usize = 512;

/// An origin plus a constant.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Term {
    origin: Origin,
    offset: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// What this register held at the start.
    Register(Register),
    /// What memory held at the start, at the address with this index in [`Origins::words`].
    Word(u32),
    /// Something that cannot be told. It still serves as a base, as an aligned stack pointer does.
    Other(u32),
}

/// The origins that all paths from one start have come across.
#[derive(Default)]
pub(crate) struct Origins {
    words: Vec<Term>,
    others: u32,
}

/// The state on one path.
#[derive(Clone)]
pub(crate) struct Machine {
    registers: [Term; Registers::COUNT],
    /// Addresses and their values. A store through another base is taken to be to another place.
    stores: Vec<(Term, Term)>,
    has_lost_store: bool,
}

impl Term {
    fn of(origin: Origin) -> Self {
        Self { origin, offset: 0 }
    }

    fn plus(self, amount: i32) -> Self {
        Self {
            offset: self.offset.wrapping_add(amount.into()),
            ..self
        }
    }
}

impl Origins {
    fn other(&mut self) -> Term {
        self.others += 1;
        Term::of(Origin::Other(self.others))
    }

    fn word(&mut self, address: Term) -> Term {
        self.words.push(address);
        Term::of(Origin::Word(self.words.len() as u32 - 1))
    }

    /// The address that a value with `origin` was loaded from.
    fn address_of(&self, origin: Origin) -> Option<Term> {
        match origin {
            Origin::Word(index) => Some(self.words[index as usize]),
            Origin::Register(_) | Origin::Other(_) => None,
        }
    }

    fn as_cfa(&self, value: Term) -> Option<Cfa> {
        let offset = value.offset.try_into().ok()?;
        if let Origin::Register(base) = value.origin {
            return Some(Cfa::Offset { base, offset });
        }
        let address = self.address_of(value.origin)?;
        let Origin::Register(base) = address.origin else {
            return None;
        };
        Some(Cfa::Loaded {
            base,
            offset: address.offset.try_into().ok()?,
            index: None,
            addend: offset,
        })
    }

    fn as_saved(&self, value: Term, cfa: Term) -> Saved {
        if let Origin::Register(register) = value.origin {
            return Saved::value(Base::Register(register), value.offset);
        }
        match self.address_of(value.origin) {
            Some(address) if value.offset == 0 => match address.origin {
                origin if origin == cfa.origin => Saved::at(Base::Cfa, address.offset - cfa.offset),
                Origin::Register(base) => Saved::at(Base::Register(base), address.offset),
                Origin::Word(_) | Origin::Other(_) => Saved::Lost,
            },
            _ => Saved::Lost,
        }
    }
}

impl Machine {
    pub(crate) fn new() -> Self {
        Self {
            registers: std::array::from_fn(|number| {
                Term::of(Origin::Register(Register(number as u8)))
            }),
            stores: Vec::new(),
            has_lost_store: false,
        }
    }

    fn get(&self, register: Register) -> Term {
        self.registers[usize::from(register.0)]
    }

    fn load(&self, address: Term, origins: &mut Origins) -> Term {
        match self.stores.iter().find(|(place, _)| *place == address) {
            Some(&(_, value)) => value,
            None if self.has_lost_store => origins.other(),
            None => origins.word(address),
        }
    }

    fn store(&mut self, address: Term, value: Term) {
        self.stores.retain(|(place, _)| *place != address);
        if self.stores.len() == MAX_STORES {
            self.has_lost_store = true;
        } else {
            self.stores.push((address, value));
        }
    }

    pub(crate) fn run(&mut self, effect: &Effect, origins: &mut Origins) {
        // Code that has aligned its stack and borrowed the frame pointer loads both back before its
        // `leave`, which is more than a rule can follow. But by then it has popped all that it pushed.
        if matches!(effect.value(HOST.sp), Value::Sum(base, _) if base == HOST.fp)
            && let Some(slot) = origins.address_of(self.get(HOST.fp).origin)
            && matches!(slot.origin, Origin::Word(_))
        {
            self.registers[usize::from(HOST.fp.0)] = self.get(HOST.sp);
        }
        let mut after = self.registers;
        for register in effect.changed_registers() {
            after[usize::from(register.0)] = match effect.value(register) {
                Value::Sum(base, offset) => self.get(base).plus(offset),
                Value::Loaded(base, offset) => self.load(self.get(base).plus(offset), origins),
                Value::Unknown => origins.other(),
            };
        }
        for (base, offset, source) in effect.stores() {
            let value = source.map_or_else(|| origins.other(), |source| self.get(source));
            self.store(self.get(base).plus(offset), value);
        }
        self.registers = after;
    }

    /// The rule at the start of the path, if `now` holds at its end. In both, the CFA is the
    /// caller's stack pointer.
    pub(crate) fn rule_at_start(&self, now: &Step, origins: &mut Origins) -> Option<Step> {
        let cfa = match now.cfa {
            Cfa::Offset { base, offset } => self.get(base).plus(offset),
            Cfa::Loaded {
                base,
                offset,
                index: None,
                addend,
            } => self.load(self.get(base).plus(offset), origins).plus(addend),
            _ => return None,
        };
        let pc = self.recover(now.pc, cfa, origins)?;
        let fp = match now.fp {
            Saved::Same => Some(self.get(HOST.fp)),
            saved => self.recover(saved, cfa, origins),
        };
        let fp = match fp {
            Some(fp) if fp == Term::of(Origin::Register(HOST.fp)) => Saved::Same,
            Some(fp) => origins.as_saved(fp, cfa),
            None => Saved::Lost,
        };
        let step = Step {
            cfa: origins.as_cfa(cfa)?,
            pc: origins.as_saved(pc, cfa),
            fp,
            extra: Saved::Lost,
            keeps_others: false,
            ..HOST.entry
        };
        (step.pc != Saved::Lost).then_some(step)
    }

    fn recover(&self, saved: Saved, cfa: Term, origins: &mut Origins) -> Option<Term> {
        let (Saved::At(base, offset) | Saved::Value(base, offset)) = saved else {
            return None;
        };
        let place = match base {
            Base::Cfa => cfa.plus(offset),
            Base::Register(register) => self.get(register).plus(offset),
        };
        match saved {
            Saved::At(..) => Some(self.load(place, origins)),
            _ => Some(place),
        }
    }
}
