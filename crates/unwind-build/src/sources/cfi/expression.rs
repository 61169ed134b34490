//! Recognises DWARF expressions by evaluating them on symbols, so that any spelling of a known
//! shape is understood. Nothing here allocates, so a signal handler may call it.

use arrayvec::ArrayVec;
use gimli::{Encoding, Expression, Operation};
use unspool_unwind::{Abi, Base, Cfa, Register, Saved};

use super::Bytes;

/// Longer expressions, deeper stacks and sums of more terms are not understood.
const MAX_OPERATIONS: usize = 64;
const MAX_DEPTH: usize = 6;
const MAX_TERMS: usize = 3;

/// The CFA that `expression` computes, if a [`Cfa`] can say it.
pub(super) fn cfa(expression: Expression<Bytes<'_>>, encoding: Encoding, abi: &Abi) -> Option<Cfa> {
    let Sum { terms, constant } = evaluate(expression, encoding, abi, None)?;
    let constant = i32::try_from(constant).ok()?;
    match terms[..] {
        [(Term::Register(base), 1)] => Some(Cfa::Offset {
            base,
            offset: constant,
        }),
        [(Term::Register(base), 1), (Term::VectorLength, granules)]
        | [(Term::VectorLength, granules), (Term::Register(base), 1)] => Some(Cfa::Scalable {
            base,
            offset: constant,
            below: granules.try_into().ok()?,
            above: 0,
        }),
        [(Term::Register(base), 1), (Term::PcAtLeast(threshold), 8)]
        | [(Term::PcAtLeast(threshold), 8), (Term::Register(base), 1)] => (base == abi.sp)
            .then_some(Cfa::Plt {
                offset: constant,
                threshold,
            }),
        [
            (
                Term::Load(Address {
                    base: Base::Register(base),
                    offset,
                    index,
                }),
                1,
            ),
        ] => Some(Cfa::Loaded {
            base,
            offset,
            index,
            addend: constant,
        }),
        _ => None,
    }
}

/// Where a register is, given the expression for its address.
pub(super) fn saved_at(expression: Expression<Bytes<'_>>, encoding: Encoding, abi: &Abi) -> Saved {
    match evaluate(expression, encoding, abi, Some(Term::Cfa)) {
        Some(address) => address.as_address(),
        None => Saved::Lost,
    }
}

/// Where a register is, given the expression for its value.
pub(super) fn saved_value(
    expression: Expression<Bytes<'_>>,
    encoding: Encoding,
    abi: &Abi,
) -> Saved {
    let Some(value) = evaluate(expression, encoding, abi, Some(Term::Cfa)) else {
        return Saved::Lost;
    };
    match &value.terms[..] {
        [(Term::Load(address), 1)] if value.constant == 0 && address.index.is_none() => {
            Saved::at(address.base, address.offset.into())
        }
        _ => value
            .base()
            .map_or(Saved::Lost, |base| Saved::value(base, value.constant)),
    }
}

/// The address `base + offset + VG * granules`, where `VG` is the length of a scalable vector.
pub(super) struct ScalableAddress {
    pub(super) base: Base,
    pub(super) offset: i64,
    pub(super) granules: i64,
}

/// The address that `expression` computes for a saved register, if it has that form.
pub(super) fn scalable_address(
    expression: Expression<Bytes<'_>>,
    encoding: Encoding,
    abi: &Abi,
) -> Option<ScalableAddress> {
    let mut sum = evaluate(expression, encoding, abi, Some(Term::Cfa))?;
    let scaled = sum
        .terms
        .iter()
        .position(|(term, _)| *term == Term::VectorLength);
    let mut granules = 0;
    if let Some(index) = scaled {
        let (_, factor) = sum.terms.remove(index);
        granules = factor;
    }
    Some(ScalableAddress {
        base: sum.base()?,
        offset: sum.constant,
        granules,
    })
}

/// `constant + Σ term * factor`
#[derive(Clone, PartialEq)]
struct Sum {
    terms: ArrayVec<(Term, i64), MAX_TERMS>,
    constant: i64,
}

/// `base + offset + index * scale`
#[derive(Clone, Copy, PartialEq)]
struct Address {
    base: Base,
    offset: i32,
    index: Option<(Register, u8)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Term {
    Register(Register),
    Cfa,
    Pc,
    VectorLength,
    /// `pc % 16`
    PcInStub,
    /// 1 where `pc % 16` has reached this, else 0.
    PcAtLeast(u8),
    Load(Address),
}

impl From<Term> for Sum {
    fn from(term: Term) -> Self {
        Self {
            terms: [(term, 1)].into_iter().collect(),
            constant: 0,
        }
    }
}

impl Sum {
    fn of(constant: i64) -> Self {
        Self {
            terms: ArrayVec::new(),
            constant,
        }
    }

    fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// What the sum counts from, if it is only that and a constant.
    fn base(&self) -> Option<Base> {
        match self.terms[..] {
            [(Term::Register(register), 1)] => Some(Base::Register(register)),
            [(Term::Cfa, 1)] => Some(Base::Cfa),
            _ => None,
        }
    }

    /// A register that is saved at this address.
    fn as_address(&self) -> Saved {
        self.base()
            .map_or(Saved::Lost, |base| Saved::at(base, self.constant))
    }

    fn plus(mut self, other: Self) -> Option<Self> {
        self.constant = self.constant.wrapping_add(other.constant);
        for (term, factor) in other.terms {
            match self.terms.iter_mut().find(|(known, _)| *known == term) {
                Some((_, known)) => *known = known.wrapping_add(factor),
                None => self.terms.try_push((term, factor)).ok()?,
            }
        }
        self.terms.retain(|&mut (_, factor)| factor != 0);
        Some(self)
    }

    fn times(mut self, factor: i64) -> Self {
        self.constant = self.constant.wrapping_mul(factor);
        for (_, known) in &mut self.terms {
            *known = known.wrapping_mul(factor);
        }
        self
    }

    /// The word at this address, if a rule can say that.
    fn load(self) -> Option<Self> {
        let (base, index) = match self.terms[..] {
            [(Term::Register(base), 1), (Term::Register(index), scale)]
            | [(Term::Register(index), scale), (Term::Register(base), 1)] => {
                (Base::Register(base), Some((index, scale.try_into().ok()?)))
            }
            _ => (self.base()?, None),
        };
        let offset = self.constant.try_into().ok()?;
        Some(
            Term::Load(Address {
                base,
                offset,
                index,
            })
            .into(),
        )
    }
}

/// The value of `expression`, whose stack starts with `first`.
fn evaluate(
    expression: Expression<Bytes<'_>>,
    encoding: Encoding,
    abi: &Abi,
    first: Option<Term>,
) -> Option<Sum> {
    let mut stack: ArrayVec<Sum, MAX_DEPTH> = first.map(Sum::from).into_iter().collect();
    let mut operations = expression.operations(encoding);
    for _ in 0..MAX_OPERATIONS {
        let Some(operation) = operations.next().ok()? else {
            return stack.pop();
        };
        let below = |stack: &[Sum], depth: usize| stack.len().checked_sub(depth + 1);
        let result = match operation {
            Operation::Nop => continue,
            Operation::Drop => {
                stack.pop()?;
                continue;
            }
            Operation::Swap => stack.remove(below(&stack, 1)?),
            Operation::Pick { index } => stack[below(&stack, index.into())?].clone(),
            Operation::UnsignedConstant { value } => Sum::of(value as i64),
            Operation::SignedConstant { value } => Sum::of(value),
            Operation::RegisterOffset {
                register, offset, ..
            } => {
                let term = match register.0 {
                    number if number == abi.pc_number => Term::Pc,
                    number if Some(number) == abi.vector_length_number => Term::VectorLength,
                    number => Term::Register(abi.general(number)?),
                };
                Sum::from(term).plus(Sum::of(offset))?
            }
            Operation::PlusConstant { value } => stack.pop()?.plus(Sum::of(value as i64))?,
            Operation::Neg => stack.pop()?.times(-1),
            Operation::Deref {
                size: 8,
                space: false,
                ..
            } => stack.pop()?.load()?,
            binary => {
                let right = stack.pop()?;
                combine(binary, stack.pop()?, right)?
            }
        };
        stack.try_push(result).ok()?;
    }
    None
}

/// The result of an operation that takes two operands.
fn combine(operation: Operation<Bytes<'_>>, left: Sum, right: Sum) -> Option<Sum> {
    let is = |sum: &Sum, term: Term| *sum == term.into();
    let at_least = |threshold: i64| Some(Term::PcAtLeast(threshold.try_into().ok()?).into());
    match (operation, left.as_constant(), right.as_constant()) {
        (Operation::Plus, ..) => left.plus(right),
        (Operation::Minus, ..) => left.plus(right.times(-1)),
        (Operation::Mul, _, Some(factor)) => Some(left.times(factor)),
        (Operation::Mul, Some(factor), _) => Some(right.times(factor)),
        (Operation::Shl, _, Some(bits @ 0..63)) => Some(left.times(1 << bits)),
        (Operation::And, _, Some(15)) | (Operation::Mod, _, Some(16)) if is(&left, Term::Pc) => {
            Some(Term::PcInStub.into())
        }
        (Operation::And, Some(15), _) if is(&right, Term::Pc) => Some(Term::PcInStub.into()),
        (Operation::Ge, _, Some(bound)) if is(&left, Term::PcInStub) => at_least(bound),
        (Operation::Gt, _, Some(bound)) if is(&left, Term::PcInStub) => {
            at_least(bound.checked_add(1)?)
        }
        (Operation::Le, Some(bound), _) if is(&right, Term::PcInStub) => at_least(bound),
        (Operation::Lt, Some(bound), _) if is(&right, Term::PcInStub) => {
            at_least(bound.checked_add(1)?)
        }
        _ => None,
    }
}
